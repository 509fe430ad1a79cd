"""Column reads of the substructure table, in which row `id - 1` describes substructure `id`."""

from collections.abc import Iterator

import numpy as np

from livingness.store.arrays import TABLE_CHUNK_ROWS
from livingness.store.reader import Store


def read_rows(store: Store, ids: np.ndarray, *names: str) -> dict[str, np.ndarray]:
    """Return the columns `names` at `ids`. Every chunk between the smallest and the largest id is read."""
    min_id, max_id = (int(ids.min()), int(ids.max())) if len(ids) else (1, 0)
    columns = store.read_columns("substructures", *names, rows=slice(min_id - 1, max_id))
    return {name: values[ids - min_id] for name, values in columns.items()}


def read_label_lookup(store: Store, name: str) -> np.ndarray:
    """Return the column `name` as a lookup table indexed by label. Label 0, the root, maps to 0."""
    return np.insert(store.read_columns("substructures", name)[name], 0, 0)


def iter_table_chunks(store: Store, *names: str) -> Iterator[dict[str, np.ndarray]]:
    """Yield the columns `names` of each chunk of the table."""
    for start in range(0, store.scores.S or 0, TABLE_CHUNK_ROWS):
        yield store.read_columns("substructures", *names, rows=slice(start, start + TABLE_CHUNK_ROWS))


def split_ids_by_chunk(ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the ascending `ids` in one batch for each table chunk.

    Empty `ids` yield one empty batch, from which a consumer still gets the schema.
    """
    yield from np.split(ids, np.flatnonzero(np.diff((ids - 1) // TABLE_CHUNK_ROWS)) + 1)
