"""The public functions for plans: `wayfind` and `compare`."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import xxhash

from livingness import interrupts
from livingness.analyses import wayfinding
from livingness.analyses.agents import AgentOptions
from livingness.analyses.lattice import Lattice, fill_lattice
from livingness.analyses.progress import ProgressCallback, ignore_progress
from livingness.analyses.wayfinding import Wayfinding
from livingness.engine.driver import run_plans
from livingness.engine.plan import Plan
from livingness.errors import InputError, redact_url
from livingness.filesystem.directory import Directory
from livingness.filesystem.downloads import use_local_copies
from livingness.filesystem.urls import get_canonical_url, is_url
from livingness.geo.georeference import Georeference
from livingness.job.memory_objects import MemoryObject
from livingness.job.model import Input, Job
from livingness.job.paths import make_paths_absolute
from livingness.job.series import Step
from livingness.job.validation import validate_model
from livingness.sources import plans
from livingness.sources.mosaic import Mosaic
from livingness.sources.raster import open_files
from livingness.store.reader import Store, read_root_document

if TYPE_CHECKING:
    import pandas

    from livingness.sources.arrays import ArrayReader

FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
GRID_CELL_SIZE = 16
"""In lattice steps. The default cell of a job would cover most plans whole."""
_DEFAULTS = AgentOptions()


@interrupts.limit_shutdown_time()
@use_local_copies()
def wayfind(
    plan: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    spacing: float | None = None,
    at: Sequence[float] | None = None,
    layer: str | Sequence[str] | None = None,
    id: int | None = None,
    journeys: int = _DEFAULTS.journeys,
    generations: int = _DEFAULTS.generations,
    trail: bool = True,
    inheritance: bool = True,
    seed: int = 0,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Wayfinding:
    """Analyse the visibility in a plan, let agents learn to cross it, and write a store.

    Parameters
    ----------
    plan : str or path-like
        A vector file of walls, an image whose dark pixels are walls, or a store, with `id`.
    output : str or path-like
        The store to write. Running again on the same plan and lattice replaces only its group `wayfind`.
    spacing : float, optional
        The distance between lattice points, in the plan's units. For an image or a mask, by default one pixel.
    at : sequence of float, optional
        The x and y of a position in the open space. Only a substructure needs none.
    layer : str or sequence of str, optional
        The layers of a vector file that hold the walls.
    id : int, optional
        The substructure whose mask is the open space.
    journeys, generations : int
        The number of random journeys, and of generations on each. From 1 to 1,000.
    trail, inheritance : bool
        Turn one off for a control experiment.
    seed : int
        Non-negative random seed. The same arguments give the same result.
    overwrite : bool
        Replace a store of another plan or job.
    progress : callable, optional
        Called with a stage's title, the amount done and the total.

    Raises
    ------
    InputError
        If the plan cannot be read, the fill leaks, a limit is exceeded, or `output` may not be written.
    """
    options = AgentOptions(int(journeys), int(generations), bool(trail), bool(inheritance), int(seed))
    options.validate()
    if spacing is not None and not 0 < spacing < math.inf:
        raise InputError(f"spacing: it should be a positive number, but is {spacing}.")
    if at is not None and (np.shape(at) != (2,) or not np.isfinite(at).all()):
        raise InputError(f"at: give an x and a y, not {at!r}.")
    paths = make_paths_absolute({"input": plan, "output": output})
    if f"{get_canonical_url(paths['input'])}/".startswith(f"{get_canonical_url(paths['output'])}/"):
        raise InputError(f"output: {redact_url(paths['output'])} is the plan, or holds it. Choose another path.")
    layers = [layer] if isinstance(layer, str) else list(layer or ())
    lattice = _load_lattice(paths["input"], spacing, None if at is None else (at[0], at[1]), layers, id)
    job = validate_model(Job, paths | {"output": {"path": paths["output"], "cell": GRID_CELL_SIZE}})
    store = _score_clearance(lattice, job, overwrite)
    return wayfinding.analyze_plan(store, lattice, options, progress)


def _load_lattice(
    path: str, spacing: float | None, at: tuple[float, float] | None, layers: list[str], substructure_id: int | None
) -> Lattice:
    name, is_image = redact_url(path), plans.is_image_path(path)
    if not is_url(path) and not os.path.exists(path):
        raise InputError(f"plan: {name} does not exist.")
    if layers and (is_image or substructure_id is not None):
        raise InputError(f"layer: {name} is not a vector file, so it has no layers.")
    if substructure_id is not None:
        is_open, georef = _read_substructure_mask(path, substructure_id)
        at = at or _find_interior_position(is_open, georef)
        walls = plans.trace_walls(name, is_open, georef, at)
    elif not is_url(path) and read_root_document(Directory(path)):
        raise InputError(f"{name} is a store. Choose the substructure to analyse with --id.")
    elif at is None:
        raise InputError("at: give the x and y of a position in the open space, as --at X Y.")
    elif is_image:
        walls = plans.trace_walls(name, *plans.read_open_pixels(path), at)
    elif spacing is None:
        raise InputError("spacing: give the distance between lattice points in the plan's units, as --spacing S.")
    else:
        walls = plans.read_vector_walls(path, name, layers)
    grid = walls.georef
    if spacing is not None:
        y_step = -spacing if grid.has_position else spacing  # The y of a picture increases downwards.
        grid = replace(grid, transform=(spacing, 0, -spacing / 2, 0, y_step, -y_step / 2), stored_coordinates=None)
    return fill_lattice(name, walls.segments, grid, at)


def _read_substructure_mask(path: str, substructure_id: int) -> tuple[np.ndarray, Georeference]:
    """Return the mask with a border of one pixel, and its grid."""
    from livingness.query.datasets import create_substructure_mask
    from livingness.query.substructures import read_rows

    store = Store(Directory(path))
    mask = create_substructure_mask(store, substructure_id)
    if mask.size > plans.MAX_IMAGE_PIXELS:
        raise InputError(f"id: {substructure_id} spans more than {plans.MAX_IMAGE_PIXELS:,} pixels, the limit.")
    top, left = (bound.item() for bound in read_rows(store, np.array([substructure_id]), "row_min", "col_min").values())
    is_open = np.pad(mask.to_numpy(), 1)
    return is_open, store.georef.crop(top - 1, left - 1, *is_open.shape)


def _find_interior_position(is_open: np.ndarray, georef: Georeference) -> tuple[float, float]:
    from scipy.ndimage import distance_transform_cdt

    x, y = georef.to_xy(*np.unravel_index(distance_transform_cdt(is_open).argmax(), is_open.shape))
    return float(x), float(y)


def _score_clearance(lattice: Lattice, job: Job, overwrite: bool) -> Store:
    """Run `job` on the map of distances to the nearest wall, in which rooms are the substructures."""
    clearance = lattice.create_map(lattice.compute_clearance().astype(np.float32))
    raster = open_files(validate_model(Input, {"path": MemoryObject(clearance), "nodata": []}))
    # The job names the plan, not the array. The digest keeps a store of another plan from counting as finished.
    digest = xxhash.xxh3_128_hexdigest(lattice.walls.tobytes() + lattice.points.tobytes())
    reader = replace(cast("ArrayReader", raster.first_band.reader), description=[digest])
    band = replace(raster.first_band, georef=lattice.georef, reader=reader)
    plan = Plan.from_step(Step(job), replace(raster, mosaic=Mosaic.from_bands([band])))
    return run_plans([plan], overwrite=overwrite)


def compare(
    *stores: str | os.PathLike[str], figure: str | os.PathLike[str] | None = None, overwrite: bool = False
) -> pandas.DataFrame:
    """Return the measures of plans that `wayfind` has analysed, one row for each, indexed by the store's name.

    Parameters
    ----------
    *stores : str or path-like
        From 2 to 8 outputs of `wayfind`.
    figure : str or path-like, optional
        A .png, .svg or .pdf file in which to draw the plans side by side.
    overwrite : bool
        Replace `figure` if it exists.

    Raises
    ------
    InputError
        If a store is not an output of `wayfind`, or `figure` may not be written.
    """
    import pandas

    from livingness.query.job_paths import get_file_name

    if not 2 <= len(stores) <= 8:
        raise InputError(f"A comparison takes from 2 to 8 stores, not {len(stores)}.")
    results = [wayfinding.read_wayfinding(Store(Directory(os.fspath(store)))) for store in stores]
    names = [get_file_name(os.fspath(store)).removesuffix(".zarr") for store in stores]
    if len(set(names)) < len(names):
        names = [redact_url(os.fspath(store)) for store in stores]
    if figure is not None:
        _write_comparison(Path(figure).expanduser(), names, results, overwrite)
    rows = [result.to_dict() for result in results]
    return pandas.DataFrame(rows, pandas.Index(names, name="plan")).astype({"LR": "Int64"})


def _write_comparison(path: Path, names: list[str], results: list[Wayfinding], overwrite: bool) -> None:
    from livingness.analyses.wayfinding_outputs import draw_comparison
    from livingness.filesystem.atomic_write import stage_target
    from livingness.query.protected_files import validate_replaceable
    from livingness.rendering.charts import create_chart

    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise InputError(f"figure: end {path} in one of {', '.join(FIGURE_SUFFIXES)}.")
    for result in results[1:]:
        validate_replaceable(result.store, path, ())
    with (
        stage_target(path, overwrite, partial(validate_replaceable, results[0].store)) as staged_path,
        create_chart(5 * len(results), 13) as figure,
    ):
        draw_comparison(figure, names, results)
        figure.savefig(staged_path, dpi=120, bbox_inches="tight")
