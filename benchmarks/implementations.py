"""Programs that the benchmarks time as whole processes. Each prints one JSON object.

python -m benchmarks.implementations array|cc3d|decode|dask-image|stages RASTER
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import rasterio

DECODE_WINDOW_SIDE = 2048


def score_array(path: str) -> dict[str, Any]:
    """Time `livingness.score` on an array. Kernel loading is timed separately: the baseline excludes imports."""
    import livingness

    with rasterio.open(path) as file:
        pixels = file.read(1)
    start_time = time.perf_counter()
    livingness.score(pixels[:5000, :64])
    loaded_time = time.perf_counter()
    scores = livingness.score(pixels)
    timings = {"score_seconds": time.perf_counter() - loaded_time, "load_seconds": loaded_time - start_time}
    return scores.to_dict() | timings


def decode_blocks(path: str) -> dict[str, Any]:
    """Decode every block once, on all cores, and discard it. This is the lower bound on the time of a run."""

    def decode_rows(top: int) -> None:
        with rasterio.open(path) as file:
            for left in range(0, file.width, DECODE_WINDOW_SIDE):
                file.read(1, window=((top, top + DECODE_WINDOW_SIDE), (left, left + DECODE_WINDOW_SIDE)))

    core_count = len(os.sched_getaffinity(0))
    with rasterio.Env(GDAL_CACHEMAX=64 << 20), rasterio.open(path) as file, ThreadPoolExecutor(core_count) as pool:
        return {"task_count": len(list(pool.map(decode_rows, range(0, file.height, DECODE_WINDOW_SIDE))))}


def label_first_level(path: str) -> dict[str, Any]:
    """Label the root's children with dask-image, and write the labels to Zarr."""
    import dask.array
    import dask_image.ndmeasure
    import rioxarray

    pixels = rioxarray.open_rasterio(path, chunks=4096, lock=False).data[0]  # type: ignore[union-attr]
    labels, label_count = dask_image.ndmeasure.label(pixels > pixels.mean(dtype="f8").compute())
    with tempfile.TemporaryDirectory() as directory:
        write_task = dask.array.to_zarr(labels, f"{directory}/labels.zarr", compute=False)
        _, child_count = dask.compute(write_task, label_count)
    return {"children": int(child_count)}


def label_with_cc3d(path: str) -> dict[str, Any]:
    """Label the root's children with cc3d and count their pixels, in memory. Nothing is written."""
    import cc3d

    with rasterio.open(path, num_threads="all_cpus") as file:
        pixels = file.read(1)
    labels = cc3d.connected_components(pixels > pixels.mean(dtype="f8"), connectivity=4, binary_image=True)
    return {"children": len(cc3d.statistics(labels, no_slice_conversion=True)["voxel_counts"]) - 1}


def time_stages(path: str) -> dict[str, Any]:
    """Return the seconds between the first and the last progress callback of each stage of a run."""
    import livingness

    timestamps: dict[str, list[float]] = {}

    def record_progress(title: str, done_count: int, task_count: int) -> None:
        timestamps.setdefault(title.partition(" level")[0], []).append(time.perf_counter())

    with tempfile.TemporaryDirectory() as directory:
        livingness.run({"input": path, "output": directory}, progress=record_progress)
    return {title: times[-1] - times[0] for title, times in timestamps.items()}


IMPLEMENTATIONS = {
    "array": score_array,
    "cc3d": label_with_cc3d,
    "decode": decode_blocks,
    "dask-image": label_first_level,
    "stages": time_stages,
}

if __name__ == "__main__":
    print(json.dumps(IMPLEMENTATIONS[sys.argv[1]](sys.argv[2])))
