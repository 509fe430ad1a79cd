"""Measure time and memory by raster size, the time of each stage, and the overhead of a tile."""

import math
import shutil
import sys
import time

from benchmarks import inputs
from benchmarks.measure import (
    STORE_PATH,
    measure_baseline,
    measure_implementation,
    measure_median,
    measure_run,
    measure_score,
    parse_benchmark_names,
    print_header,
    print_row,
    validate_equal_levels,
)

SHAPES = [(2160, 3720), (4320, 7440), inputs.COUNTRY_SHAPE, (17280, 29760), inputs.CONTINENT_SHAPE, inputs.GLOBE_SHAPE]
SMALL_TILES = {"size": 320}


def plot_size_scaling() -> None:
    """Plot time and peak memory against raster size, and print the path of the plot."""
    curves: dict[str, list[tuple[float, float, float]]] = {"baseline": [], "run": [], "score": []}
    for shape in SHAPES:
        path = inputs.mirror_raster(inputs.prepare_country(), shape)
        measurements = {"run": measure_median(measure_run, path), "score": measure_median(measure_score, path)}
        if shape != inputs.GLOBE_SHAPE:  # The baseline would need over 30 GiB.
            measurements["baseline"] = measure_baseline(path)
        validate_equal_levels(*measurements.values())
        for name, measurement in measurements.items():
            curves[name].append((math.prod(shape) / 1e6, measurement.seconds, measurement.peak_gib))

    from matplotlib.figure import Figure

    figure = Figure((9, 3.4), layout="constrained")
    for axes, column, label in zip(figure.subplots(1, 2), (1, 2), ("Seconds", "Peak memory, GiB"), strict=True):
        for name, points in curves.items():
            axes.loglog([point[0] for point in points], [point[column] for point in points], "o-", label=name)
        axes.set(xlabel="Megapixels", ylabel=label)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(plot_path := inputs.BENCH_DIRECTORY / "scaling.png", dpi=100)
    print(plot_path)


def measure_stages() -> None:
    paths = (inputs.prepare_country(), inputs.prepare_continent(), inputs.prepare_noisy())
    runs = [measure_median(measure_implementation, "stages", path) for path in paths]
    decodes = [measure_median(measure_implementation, "decode", path) for path in paths]
    print_header("Seconds", "Country", "Continent", "Noisy")
    for title in runs[0].json:
        print_row(title, *(f"{run.json[title]:.2f}" for run in runs))
    print_row("Startup and shutdown", *(f"{run.seconds - sum(run.json.values()):.2f}" for run in runs))
    print_row("Total", *(f"{run.seconds:.2f}" for run in runs))
    print_row("Decoding only", *(f"{decode.seconds:.2f}" for decode in decodes))


def measure_tile_overhead() -> None:
    """Run the continent in 10,044 tiles, on threads and on a `distributed` cluster whose scheduler is in the driver."""
    path = inputs.prepare_continent()
    print_header("10,044 tiles", "Wall time", "CPU time")
    threaded_run = measure_run(path, tiles=SMALL_TILES)
    print_row("Threads", threaded_run, f"{threaded_run.cpu_seconds:.1f} s")

    import distributed
    import psutil

    import livingness
    from livingness.engine.executors.cluster import LOCAL_CLUSTER_OPTIONS

    shutil.rmtree(STORE_PATH)
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOCAL_CLUSTER_OPTIONS) as cluster,
        cluster.get_client() as client,
    ):
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        result = livingness.run({"input": path, "tiles": SMALL_TILES, "output": STORE_PATH}, client)
        wall_seconds, driver_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        worker_seconds = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    if threaded_run.json["LR"] != result.LR:
        sys.exit(f"LR is {result.LR} on the cluster, but {threaded_run.json['LR']} on threads")
    cpu_times = f"driver and scheduler {driver_seconds:.1f} s, workers {worker_seconds:.1f} s"
    print_row("Two workers", f"{wall_seconds:.1f} s", cpu_times)


BENCHMARKS = {
    "sizes": plot_size_scaling,
    "stages": measure_stages,
    "tiles": measure_tile_overhead,
}

if __name__ == "__main__":
    for name in parse_benchmark_names(__doc__, BENCHMARKS):
        BENCHMARKS[name]()
