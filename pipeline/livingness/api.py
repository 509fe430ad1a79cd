"""The public functions that read an input: `score`, `run` and `open_input`."""

from __future__ import annotations

import inspect
import itertools
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np

from livingness import interrupts
from livingness.concurrency import map_concurrently
from livingness.engine.driver import run_plans, score_raster
from livingness.engine.executors.threads import get_thread_count
from livingness.engine.identity import compute_fingerprint
from livingness.engine.plan import Plan, create_plans
from livingness.engine.stage_runner import ProgressCallback, ignore_progress
from livingness.engine.stages.array_staging import get_active_client
from livingness.errors import InputError, LivingnessError
from livingness.filesystem.directory import Directory
from livingness.filesystem.downloads import use_local_copies
from livingness.filesystem.identity import check_unchanged, get_file_status, map_files
from livingness.job.memory_objects import MemoryObject, wrap_nested_objects, wrap_object
from livingness.job.model import DEFAULT_TILE_SIZE, Input, InputOptions, Job, Method, Tiles
from livingness.job.paths import make_paths_absolute
from livingness.job.series import JobLike, Step, expand_series
from livingness.job.validation import refuse_unknown_keys, validate_model
from livingness.method.scores import Scores
from livingness.result import Result
from livingness.sources.raster import Raster, list_input_dates, open_files
from livingness.sources.selector import TimeAxisError

if TYPE_CHECKING:
    import geopandas
    import shapely
    import xarray
    from distributed import Client

type Array = np.ndarray | xarray.DataArray
type Geometries = geopandas.GeoDataFrame | geopandas.GeoSeries | shapely.Geometry | Sequence[shapely.Geometry]
type PolygonSource = str | os.PathLike[str] | Geometries | Mapping[str, Any]

ARRAY_TILE_SIZE = 2560
"""Default for arrays. They need no decoding, so page faults in a larger tile's buffers would double the time."""


class _ScoringOptions(NamedTuple):
    input: Input
    method: Method
    tile_size: int


def _reject_unknown_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` raise an `InputError` that suggests a keyword, instead of `TypeError`, for an unknown one."""
    parameter_names = inspect.signature(function).parameters
    job_keys = [name for name in parameter_names if name not in ("data", "progress")]

    @wraps(function)
    def call_function(*arguments: P.args, **keywords: P.kwargs) -> R:
        refuse_unknown_keys([name for name in keywords if name not in parameter_names], job_keys)
        return function(*arguments, **keywords)

    return call_function


@contextmanager
def _rename_tile_size_key() -> Iterator[None]:
    """Make an error that names the job key `tiles.size` name the keyword of `score` instead."""
    try:
        yield
    except LivingnessError as error:
        error.args = (str(error).replace("tiles.size", "tile_size"),)
        raise


@overload
def score(
    data: Any,
    *,
    detail: Literal[False] = False,
    figure: Literal["light", "dark"] = "light",
    connectivity: Literal[4, 8] = 4,
    size: Literal["sqrt_area", "area"] = "sqrt_area",
    breaks: Literal["average", "each"] = "average",
    root_threshold: float | None = None,
    member: str | None = None,
    variable: str | None = None,
    band: int | None = None,
    time: str | None = None,
    product: str | None = None,
    nodata: float | Sequence[float] | None = None,
    crs: str | None = None,
    mask: Mapping[str, Any] | Array | None = None,
    composite: Literal["median", "mean"] | Mapping[str, Any] | None = None,
    truncate: bool = False,
    floor: float | None = None,
    cap: float | None = None,
    bbox: Sequence[float] | None = None,
    clip: PolygonSource | None = None,
    exclude: PolygonSource | Sequence[PolygonSource] | None = None,
    zones: Mapping[str, Any] | Geometries | None = None,
    stability: Mapping[str, Any] | None = None,
    tile_size: int | None = None,
    workers: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Scores: ...
@overload
def score(
    data: Any,
    *,
    detail: Literal[True],
    figure: Literal["light", "dark"] = "light",
    connectivity: Literal[4, 8] = 4,
    size: Literal["sqrt_area", "area"] = "sqrt_area",
    breaks: Literal["average", "each"] = "average",
    root_threshold: float | None = None,
    member: str | None = None,
    variable: str | None = None,
    band: int | None = None,
    time: str | None = None,
    product: str | None = None,
    nodata: float | Sequence[float] | None = None,
    crs: str | None = None,
    mask: Mapping[str, Any] | Array | None = None,
    composite: Literal["median", "mean"] | Mapping[str, Any] | None = None,
    truncate: bool = False,
    floor: float | None = None,
    cap: float | None = None,
    bbox: Sequence[float] | None = None,
    clip: PolygonSource | None = None,
    exclude: PolygonSource | Sequence[PolygonSource] | None = None,
    zones: Mapping[str, Any] | Geometries | None = None,
    stability: Mapping[str, Any] | None = None,
    tile_size: int | None = None,
    workers: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Result: ...
@_reject_unknown_keywords
@_rename_tile_size_key()
@interrupts.limit_shutdown_time()
@use_local_copies()
def score(
    data: Any,
    *,
    detail: bool = False,
    figure: Literal["light", "dark"] = "light",
    connectivity: Literal[4, 8] = 4,
    size: Literal["sqrt_area", "area"] = "sqrt_area",
    breaks: Literal["average", "each"] = "average",
    root_threshold: float | None = None,
    member: str | None = None,
    variable: str | None = None,
    band: int | None = None,
    time: str | None = None,
    product: str | None = None,
    nodata: float | Sequence[float] | None = None,
    crs: str | None = None,
    mask: Mapping[str, Any] | Array | None = None,
    composite: Literal["median", "mean"] | Mapping[str, Any] | None = None,
    truncate: bool = False,
    floor: float | None = None,
    cap: float | None = None,
    bbox: Sequence[float] | None = None,
    clip: PolygonSource | None = None,
    exclude: PolygonSource | Sequence[PolygonSource] | None = None,
    zones: Mapping[str, Any] | Geometries | None = None,
    stability: Mapping[str, Any] | None = None,
    tile_size: int | None = None,
    workers: int | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Scores | Result:
    """Score a raster, leaving nothing on disk.

    The parameters from `figure` to `exclude` are a job's `method` and `input` keys.

    Parameters
    ----------
    data : numpy.ndarray, xarray.DataArray, str, path-like or list of them
        An array, in which NaN or masked pixels are invalid; or a path, glob or URL, or a list of those, as one mosaic.
        A Dask array is computed on the active `distributed` client, if any, and is segmented in this process.
    detail : bool
        Return a whole `Result`, held in memory, instead of `Scores`. For a cube of dates, it is a series.
    figure : {"light", "dark"}
        The figure is the pixels above a region's mean, or the others.
    connectivity : {4, 8}
        The number of neighbors that a pixel connects to.
    size : {"sqrt_area", "area"}
        The size of a child in head/tail breaks.
    breaks : {"average", "each"}
        Head/tail breaks 2.0 or 1.0.
    root_threshold : float, optional
        A physical value that replaces the mean of the root, and of each zone's root.
    member : str, optional
        A name or glob within a .zip, .tar or .tgz archive.
    variable : str, optional
        The short name of an HDF5, NetCDF or Zarr variable.
    band : int, optional
        Counted from 1.
    time : str, optional
        A date on the time axis, such as "2016-01".
    product : {"vnl", "viirs-monthly", "black-marble", "dmsp"}, optional
        A preset of archive member, variable and fill values.
    nodata : float or sequence of float, optional
        Stored values that are invalid, in addition to the file's own. An empty list declares that there are none.
    crs : str, optional
        For an input that has no CRS or a wrong one, such as "EPSG:4326".
    mask : dict or array, optional
        Keep the pixels at which a second raster passes a test, such as `{"path": "cf_cvg.tif", "min": 1}`, or at which
        a boolean array is true.
    composite : {"median", "mean"} or dict, optional
        Reduce each pixel's valid values over all files and dates, as in `{"statistic": "mean", "min_count": 3}`.
    truncate : bool
        Drop the fraction of each physical value.
    floor : float, optional
        Physical values below this become 0.
    cap : float, optional
        Physical values above this become this.
    bbox : sequence of float, optional
        West, south, east and north, in degrees.
    clip : str, path-like, GeoDataFrame, shapely geometry or dict, optional
        Polygons outside which pixels are invalid. A shapely geometry is in degrees of longitude and latitude.
    exclude : as `clip`, or a list of those, optional
        Polygons inside which pixels are invalid. They do not make a zone partial.
    zones : dict, GeoDataFrame or shapely geometries, optional
        A job's `zones` section, such as `{"cell": 144}`, or its polygons. It requires `detail=True`.
    stability : dict, optional
        A job's `stability` section, such as `{"shift": 2}`. It requires `zones`.
    tile_size : int, optional
        Pixels along a tile's side: by default 4096, or 2560 for an array. It does not affect results.
    workers : int, optional
        Number of threads. By default, one per core.
    progress : callable, optional
        Called with a stage's title, its finished task count and its total task count.

    Returns
    -------
    Scores or Result

    Raises
    ------
    InputError
        If a keyword is unknown or invalid, or `data` cannot be read or is modified while it is read.
    """
    arguments = locals()
    keys = {name: arguments[name] for name in InputOptions.model_fields | Method.model_fields}
    if workers is not None and workers < 1:
        raise InputError(f"workers: it should be at least 1, but is {workers}.")
    options = _validate_scoring_options(data, tile_size, **keys)
    if not detail:
        if zones is not None:
            raise InputError("zones: scoring zones takes detail=True.")
        if stability is not None:
            raise InputError("stability: it takes zones and detail=True.")
        try:
            raster = open_files(options.input)
        except TimeAxisError as error:
            if isinstance(options.input.path[0], MemoryObject):
                raise InputError(f"{error} Or score each with detail=True.") from None
            raise
        with _check_files_unchanged(raster):
            return score_raster(raster, options.method, options.tile_size, workers, progress)

    directory = Directory(f"memory://livingness-{uuid.uuid4().hex}")
    job = {
        "input": options.input.model_dump(exclude_none=True),
        "method": options.method,
        "zones": zones,
        "stability": stability,
        "tiles": {"size": options.tile_size},
        "output": directory.url,
        "cluster": {"workers": workers},
    }
    try:
        store = run_plans([*map(Plan.from_step, expand_series(job, list_input_dates))], progress=progress)
    except BaseException:
        directory.remove("")
        raise
    weakref.finalize(store, directory.remove, "")
    for step in store.steps.values():
        vars(step)["series_store"] = store  # A step's files must live as long as the step does.
    return Result(store)


@_rename_tile_size_key()
@interrupts.limit_shutdown_time()
@use_local_copies()
def score_rasters(
    paths: list[str],
    workers: int | None = None,
    progress: ProgressCallback = ignore_progress,
    optional_paths: Container[str] = (),
    **keys: Any,
) -> list[Scores | InputError]:
    """Score each of `paths` separately, with the `keys` of `score`, and return the scores in input order.

    For one of `optional_paths` that cannot be scored, the error is returned instead of being raised.
    Rasters of one tile are scored concurrently. Larger ones use every thread, so they are scored one at a time.
    """
    multi_tile_lock = threading.Lock()
    done_counter = itertools.count(1)

    def score_path(path: str) -> Scores | InputError:
        check_interrupt()
        options = _validate_scoring_options(path, **keys)
        try:
            raster = open_files(options.input)
            is_large = max(raster.georef.shape) > options.tile_size
            with multi_tile_lock if is_large else nullcontext(), _check_files_unchanged(raster):
                return score_raster(raster, options.method, options.tile_size, workers, lambda *_: check_interrupt())
        except InputError as error:
            if path not in optional_paths:
                raise
            return error
        finally:
            progress("Scoring", next(done_counter), len(paths))

    from livingness.sources.gdal_dataset import configure_gdal

    # `check_interrupt` also stops a raster that is in progress, between two of its tasks.
    with interrupts.defer_interrupts() as check_interrupt, configure_gdal():
        return map_concurrently(score_path, paths, get_thread_count(workers, paths))


@contextmanager
def _check_files_unchanged(raster: Raster) -> Iterator[None]:
    """Raise `InputChangedError` on exit if a file of `raster` was modified, instead of any error that this caused."""
    statuses = map_files(get_file_status, raster.files)
    try:
        yield
    except LivingnessError:
        check_unchanged(statuses)
        raise
    check_unchanged(statuses)


def _validate_scoring_options(data: Any, tile_size: int | None = None, **keys: Any) -> _ScoringOptions:
    """Validate `data`, `tile_size` and `keys`, which mix method and input keys."""
    method = validate_model(Method, {name: keys.pop(name) for name in Method.model_fields if name in keys})
    options = _validate_input(data, keys)
    if tile_size is None:
        is_array = isinstance(options.path[0], MemoryObject) and not options.composite
        tile_size = ARRAY_TILE_SIZE if is_array else DEFAULT_TILE_SIZE
    return _ScoringOptions(options, method, validate_model(Tiles, {"size": tile_size}, "tile_size").size)


def _validate_input(data: Any, keys: Mapping[str, Any]) -> Input:
    """Return the `input` section of `data` and `keys`. Anything but paths and arrays is converted to an array."""
    sources = [*map(wrap_object, data if isinstance(data, list | tuple) else [data])]
    if not (sources and all(isinstance(source, str | os.PathLike) for source in sources)):
        sources = [MemoryObject(data if hasattr(data, "shape") else np.asanyarray(data))]
    given_keys = {name: value for name, value in keys.items() if value is not None}
    return validate_model(Input, make_paths_absolute(wrap_nested_objects(given_keys | {"path": sources})))


@_reject_unknown_keywords
def open_input(
    path: Any,
    *,
    member: str | None = None,
    variable: str | None = None,
    band: int | None = None,
    time: str | None = None,
    product: str | None = None,
    nodata: float | Sequence[float] | None = None,
    crs: str | None = None,
    mask: Mapping[str, Any] | Array | None = None,
    composite: Literal["median", "mean"] | Mapping[str, Any] | None = None,
    truncate: bool = False,
    floor: float | None = None,
    cap: float | None = None,
    bbox: Sequence[float] | None = None,
    clip: PolygonSource | None = None,
    exclude: PolygonSource | Sequence[PolygonSource] | None = None,
) -> xarray.DataArray:
    """Return the raster that a job with these `input` keys scores: placed, masked, composited and limited.

    The keywords are those of `score`. Only metadata is read until the array is computed.

    Parameters
    ----------
    path : str, path-like, array, list of them, or dict
        What `score` takes as `data`, or a job's whole `input` section.

    Returns
    -------
    xarray.DataArray
        A Dask-backed (y, x) array of physical values, with NaN for an invalid pixel, and with the raster's CRS.

    Raises
    ------
    InputError
        If a keyword is unknown or invalid, or `path` cannot be opened.
    """
    arguments = locals()
    from livingness.sources.lazy_raster import create_dataarray

    keys = {name: arguments[name] for name in InputOptions.model_fields}
    if isinstance(path, dict):
        keys = path | {name: value for name, value in keys.items() if value is not None and value is not False}
        path = keys.pop("path", "")
    plan = Plan.from_step(Step(validate_model(Job, {"input": _validate_input(path, keys), "output": "."})))
    return create_dataarray(plan.raster, compute_fingerprint(plan.identity, plan.identity["resolved"]))


@interrupts.limit_shutdown_time()
@use_local_copies()
def run(
    job: JobLike, client: Client | None = None, *, overwrite: bool = False, progress: ProgressCallback = ignore_progress
) -> Result:
    """Run or resume a job, and return its stored result.

    Parameters
    ----------
    job : str, path-like, dict or Job
        The path of a YAML file, or its contents. In a dict, arrays and geometries may replace paths.
    client : distributed.Client, optional
        Used instead of the job's `cluster`, and left running. If the input is an array and the job has no `cluster`,
        the default is the active client, if there is one.
    overwrite : bool
        Discard the store's results and checkpoints, once the input has been checked.
    progress : callable, optional
        Called with a stage's title, its finished task count and its total task count.

    Raises
    ------
    InputError
        If the job, or a file that it names, is invalid.
    LivingnessError
        If the run fails for another reason. Running the job again resumes it.
    """
    plans = create_plans(job)
    first_job = plans[0].step.job
    if client is None and isinstance(first_job.input.path[0], MemoryObject) and not first_job.cluster.model_fields_set:
        client = get_active_client()
    return Result(run_plans(plans, overwrite=overwrite, client=client, progress=progress))
