"""Array stages: copy a caller's arrays to checkpoints, so that no later task needs them or their Dask graphs.

Dask computes each chunk once, whatever the tiles are, and a cluster is sent no array that is in the driver's memory.
"""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from livingness.engine.checkpoints import CheckpointStore
from livingness.engine.context import EmptySummary, TaskBatch, TaskContext, TaskResult, create_task_error
from livingness.engine.executors.base import CollectCallback, StepSlot
from livingness.engine.executors.threads import ThreadExecutor, get_thread_count
from livingness.engine.stage_runner import StageRunner
from livingness.engine.stages.staged_images import ImageParts, StagedImage, pack_parts
from livingness.errors import LivingnessError
from livingness.interrupts import defer_interrupts
from livingness.sources.arrays import ArrayReader, Decoder
from livingness.sources.mosaic import exclude_nonfinite
from livingness.tiles.blocks import BlockGrid
from livingness.tiles.grid import Window

if TYPE_CHECKING:
    from distributed import Client

CHUNK_STAGE_NAME, COPY_STAGE_NAME = "chunk", "array"
WINDOW_PIXELS, MAX_WINDOW_SIDE = 1 << 22, 4096
"""Smaller chunks are merged up to this area, and longer ones are split."""
MAX_WINDOW_REDUCTION = 32
PART_SHAPE = (256, 512)


class ArrayWindow(NamedTuple):
    """Block `block` of `windows`, on the array of `reader`. It is never sent to a worker."""

    reader: ArrayReader
    dtype: np.dtype
    windows: BlockGrid
    parts: BlockGrid
    block: int

    def create_packer(self) -> Callable[[np.ndarray], ImageParts]:
        """Return the function that turns this window's values into its payload. It holds no array."""
        window = self.windows.get_window(self.block)
        return partial(_pack_window, self.reader.decode, self.dtype, window, self.parts.crop(window))


def _pack_window(decode: Decoder, dtype: np.dtype, window: Window, parts: BlockGrid, values: np.ndarray) -> ImageParts:
    stored = np.empty(window.shape, dtype)
    return ImageParts(pack_parts(stored, exclude_nonfinite(stored, decode(values, stored)), window, parts))


def get_active_client() -> Client | None:
    """Return the `distributed` client that Dask would compute on, if there is one."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].Client.current()
    return None


def run_array_staging(runner: StageRunner) -> None:
    """Copy each Dask array of the raster and, for a cluster, each other array. Their readers then read the copies."""
    context, extent = runner.context, Window(0, 0, *runner.context.raster.georef.shape)
    arguments: dict[str, dict[int, ArrayWindow]] = {CHUNK_STAGE_NAME: {}, COPY_STAGE_NAME: {}}
    copies: dict[ArrayReader, StagedImage] = {}
    task_counts = dict.fromkeys(arguments, 0)
    for band, band_window in context.raster.band_windows:
        reader, overlap = band.reader, band_window.intersect(extent)
        if not (isinstance(reader, ArrayReader) and overlap and (reader.is_dask or runner.executor.client)):
            continue
        stage_name = CHUNK_STAGE_NAME if reader.is_dask else COPY_STAGE_NAME
        if reader not in copies:
            parts = BlockGrid.from_block_shape(band.georef.shape, PART_SHAPE)
            chunks = (
                BlockGrid(*([0, *accumulate(each)] for each in reader.pixels.chunks[-2:])) if reader.is_dask else parts
            )
            # While one date's window is merged, its chunks keep all their other dates in memory.
            area = WINDOW_PIXELS // min(reader.dates_per_chunk, MAX_WINDOW_REDUCTION)
            windows = chunks.merge_blocks(area).split_blocks(MAX_WINDOW_SIDE)
            copies[reader] = StagedImage(context.checkpoints, stage_name, task_counts[stage_name], windows, parts)
            task_counts[stage_name] += windows.block_count
        copy = copies[reader]
        for block in copy.windows.find_blocks(overlap.relative_to(band_window)):
            arguments[stage_name][copy.first_task + block] = ArrayWindow(
                reader, band.dtype, copy.windows, copy.parts, block
            )
    if chunk_arguments := arguments[CHUNK_STAGE_NAME]:
        executor = _GraphExecutor(runner.executor.client, runner.executor.worker_count)
        runner.run(
            "Computing the array", CHUNK_STAGE_NAME, copy_window, EmptySummary, chunk_arguments, executor=executor
        )
    if copy_arguments := arguments[COPY_STAGE_NAME]:
        with closing(ThreadExecutor(get_thread_count(None, ()))) as threads:
            runner.run(
                "Copying the array", COPY_STAGE_NAME, copy_window, EmptySummary, copy_arguments, executor=threads
            )
    for array_reader, copy in copies.items():
        array_reader.staged_copy = copy


def copy_window(context: TaskContext, arguments: ArrayWindow) -> TaskResult[EmptySummary]:
    values = arguments.reader.pixels[(..., *arguments.windows.get_window(arguments.block).slices)]
    return TaskResult(EmptySummary(), arguments.create_packer()(values))


def _save_window(
    pack: Callable[[np.ndarray], ImageParts], checkpoints: CheckpointStore | None, name: str, values: np.ndarray
) -> ImageParts | None:
    """Save the checkpoint `name` of `values`. A worker without `checkpoints` returns its payload to the driver."""
    if checkpoints is None:
        return pack(values)
    checkpoints.save(name, EmptySummary(), pack(values))
    return None


@dataclass(frozen=True)
class _GraphExecutor:
    """Does the work of `copy_window` in tasks that it appends to the arrays' graph. `client` is that of the run."""

    client: Client | None
    worker_count: int

    def select_threads(self, slot: StepSlot) -> list[str]:
        return []  # Dask assigns the tasks.

    def run(self, context: TaskContext, batches: list[TaskBatch], collect: CollectCallback) -> None:
        from dask.task_spec import Task, TaskRef

        windows = {call.checkpoint_name: call.arguments for batch in batches for call in batch.calls}
        graph, input_keys = _create_graph(windows)
        client = (
            _find_owning_client({window.reader for window in windows.values()}) or self.client or get_active_client()
        )
        checkpoints = context.checkpoints if client is self.client else None
        token = uuid.uuid4().hex
        names = {(f"livingness-{token}", index): name for index, name in enumerate(windows)}
        for key, name in names.items():
            save = partial(_save_window, windows[name].create_packer(), checkpoints, name)
            graph[key] = Task(key, save, TaskRef(input_keys[name]))

        def finish_task(key: Any, payload: ImageParts | None, *_: Any) -> None:
            if key in names:
                if payload:
                    context.checkpoints.save(names[key], EmptySummary(), payload)
                collect({names[key]: EmptySummary()})

        if client:
            _compute_on_cluster(client, graph, list(names), finish_task)
        else:
            _compute_on_threads(self.worker_count, graph, list(names), finish_task)


def _create_graph(windows: dict[str, ArrayWindow]) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Return one graph that computes all `windows`, and the key of each by name."""
    import dask.array
    from dask.highlevelgraph import HighLevelGraph

    arrays, keys = {}, {}
    for name, (reader, _, grid, _, block) in windows.items():
        if reader not in arrays:
            chunks = [tuple(np.diff(edges).tolist()) for edges in (grid.row_edges, grid.col_edges)]
            arrays[reader] = reader.pixels.rechunk((*reader.pixels.shape[:-2], *chunks), method="tasks")
        keys[name] = (arrays[reader].name, *map(int, np.unravel_index(block, arrays[reader].numblocks)))
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays.values()))
    return dict(dask.array.optimize(graph, list(keys.values()))), keys


def _find_owning_client(readers: set[ArrayReader]) -> Client | None:
    """Return the client of the cluster that holds the chunks of a persisted array, if `readers` read any."""
    if "distributed" not in sys.modules:
        return None
    from distributed import futures_of

    layers = {name: layer for reader in readers for name, layer in reader.pixels.dask.layers.items()}
    futures = futures_of([dict(layer) for layer in layers.values() if layer.is_materialized()])
    return futures[0].client if futures else None


def _compute_on_threads(
    thread_count: int, graph: dict[Any, Any], keys: list[Any], finish_task: Callable[..., None]
) -> None:
    import dask.threaded

    def raise_task_error(error: BaseException, traceback: Any = None) -> None:
        raise _describe_error(error) from error

    with defer_interrupts() as check_interrupt, ThreadPoolExecutor(thread_count) as pool:
        callbacks = [(None, None, lambda *_: check_interrupt(), finish_task, None)]  # `pretask` and `posttask`.
        dask.threaded.get(graph, keys, pool=pool, callbacks=callbacks, raise_exception=raise_task_error)


def _compute_on_cluster(
    client: Client, graph: dict[Any, Any], keys: list[Any], finish_task: Callable[..., None]
) -> None:
    from distributed import as_completed

    futures = {future.key: future for future in client.get(graph, keys, sync=False)}
    try:
        for future in as_completed(futures.values(), loop=client.loop):
            try:
                payload = future.result()
            except Exception as error:
                raise _describe_error(error) from error
            finish_task(future.key, payload)
            futures.pop(future.key).release()
    finally:
        with suppress(Exception):  # The scheduler may have gone, and the first error is more useful.
            client.cancel(list(futures.values()))


def _describe_error(error: BaseException) -> BaseException:
    is_described = isinstance(error, LivingnessError) or not isinstance(error, Exception)
    return error if is_described else create_task_error("Computing the Dask array", error)
