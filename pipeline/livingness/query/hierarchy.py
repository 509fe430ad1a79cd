"""Ancestor and descendant queries on the tree of substructures. A parent's id is smaller than its children's."""

import numpy as np

from livingness.errors import InputError
from livingness.jit.decorators import kernel
from livingness.query.substructures import read_label_lookup
from livingness.store.reader import Store


def find_selected_ancestors(parents: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return, for each label, its nearest ancestor among `ids`, counting the label itself.

    Parameters
    ----------
    parents
        The parent id of each label: `read_label_lookup(store, "parent")`.
    ids
        The selected substructure ids, in any order.

    Returns
    -------
    A uint32 array indexed by label: the ancestor's 1-based index in `ids`, or 0 if it has none.
    """
    indices = np.zeros(len(parents), np.uint32)
    indices[ids] = np.arange(1, len(ids) + 1)
    _propagate_to_descendants(parents, indices)
    return indices


@kernel
def _propagate_to_descendants(parents: np.ndarray, indices: np.ndarray) -> None:
    """Replace each 0 in `indices` by the parent's value. Invariant: all entries below `label` are final."""
    for label in range(1, len(parents)):
        if indices[label] == 0:
            indices[label] = indices[parents[label]]


def find_selected_ancestor_ids(store: Store, ids: np.ndarray) -> np.ndarray:
    """Return, for each label, the id of its nearest ancestor among `ids`, counting the label itself, or 0."""
    return np.insert(ids, 0, 0)[find_selected_ancestors(read_label_lookup(store, "parent"), ids)]


def find_subtree_mask(store: Store, ids: int | np.ndarray) -> np.ndarray:
    """Return a boolean array indexed by label, which is True for one or several `ids` and all their descendants."""
    return find_selected_ancestors(read_label_lookup(store, "parent"), np.atleast_1d(ids)) > 0


def read_ancestor_ids(store: Store, substructure_id: int) -> np.ndarray:
    """Return the uint32 ids on the path from level 1 down to `substructure_id`, inclusive. It is empty for id 0."""
    parents = store.open_array("substructures", "parent")
    path = []
    while substructure_id:
        path.append(substructure_id)
        substructure_id = np.asarray(parents[substructure_id - 1]).item()
    return np.array(path[::-1], np.uint32)


def find_ids_at_pixel(store: Store, row: float, col: float) -> np.ndarray:
    """Return the ids of the substructures that contain the pixel nearest to (`row`, `col`), from level 1 down.

    Raises InputError if the position is outside the raster.
    """
    height, width = store.georef.shape
    if not (-0.5 <= row < height - 0.5 and -0.5 <= col < width - 0.5):
        raise InputError(
            f"The position is off the raster: at row {row:.0f} and column {col:.0f} of {height} x {width}. "
            "Longitude comes before latitude."
        )
    label = np.asarray(store.open_array("pixels", "label")[int(row + 0.5), int(col + 0.5)]).item()
    return read_ancestor_ids(store, label)
