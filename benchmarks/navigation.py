"""Measure `wayfind`, its agents' controls, the ant colony and `route`. It needs LIVINGNESS_TEST_DATA."""

import shutil
import sys
import time
from pathlib import Path

import numpy as np

import livingness
from benchmarks import inputs
from benchmarks.measure import (
    STORE_PATH,
    Measurement,
    measure_cli,
    measure_median,
    measure_run,
    parse_benchmark_names,
    print_header,
    print_row,
)
from livingness.analyses.ant_colony import solve_tour

PLAN_STORE_PATH = inputs.BENCH_DIRECTORY / "plan.zarr"
GALLERY_START = (3.01, 6.7)
OPTIMAL_LENGTHS = {"d198": 15780, "lin318": 42029}


def require_test_data(name: str) -> Path:
    return inputs.find_test_data(name) or sys.exit(f"Set LIVINGNESS_TEST_DATA to a directory that has {name}.")


def measure_wayfind(spacing: float) -> Measurement:
    shutil.rmtree(PLAN_STORE_PATH, ignore_errors=True)
    options = ("--spacing", spacing, "--at", *GALLERY_START, "--json")
    return measure_cli("wayfind", require_test_data("plans/gallery_lines.mif"), PLAN_STORE_PATH, *options)


def benchmark_visibility() -> None:
    print_header("Points", "`wayfind`", "Arrivals")
    for measurement in (measure_median(measure_wayfind, 0.04), measure_wayfind(0.0116)):
        print_row(f"{measurement.json['point_count']:,}", measurement, f"{measurement.json['arrival_rate']:.0%}")


def benchmark_agents() -> None:
    """Print the mean and the range of arrival rates over ten seeds."""

    def format_rates(rates: np.ndarray) -> str:
        return f"{rates.mean():.0%} ({100 * rates.min():.0f} to {100 * rates.max():.0f})"

    plans = {
        "Gallery": (require_test_data("plans/gallery_lines.mif"), 0.04, GALLERY_START),
        "Ward": (inputs.ROOT / "data/plans/ward.dxf", 0.5, (20, 12)),
        "Maze": (inputs.ROOT / "data/plans/maze.dxf", 0.5, (20, 12)),
    }
    print_header("Plan", "Agents", "No trail", "No inheritance", "Random walk")
    for name, (path, spacing, at) in plans.items():
        rates = np.empty((4, 10))
        for row, control in enumerate(({}, {"trail": False}, {"inheritance": False})):
            for seed in range(10):
                output = f"memory://{name}.zarr"
                result = livingness.wayfind(path, output, spacing=spacing, at=at, seed=seed, **control)
                rates[row, seed], rates[3, seed] = result.arrival_rate, result.random_walk_rate
        print_row(name, *map(format_rates, rates))


def benchmark_tours() -> None:
    print_header("Instance", "Trails", "Mean gap", "Slowest run")
    solve_tour(np.ones((5, 5)))  # Load the kernels.
    for name, optimum in OPTIMAL_LENGTHS.items():
        lines = require_test_data(f"tours/{name}.tsp").read_text().partition("NODE_COORD_SECTION")[2].splitlines()
        points = np.loadtxt(lines, comments="EOF")[:, 1:]
        distances = np.floor(np.linalg.norm(points[:, None] - points, axis=2) + 0.5)
        for trails in (True, False):
            lengths, seconds = [], []
            for seed in range(5):
                start_time = time.perf_counter()
                order = solve_tour(distances, seed, trails=trails)
                seconds.append(time.perf_counter() - start_time)
                lengths.append(distances[order, np.roll(order, 1)].sum())
            print_row(name, "on" if trails else "off", f"{np.mean(lengths) / optimum - 1:.2%}", f"{max(seconds):.1f} s")


def benchmark_route() -> None:
    print_header("Store", "Stops", "`route`", "Cell")
    for name, raster, counts in (("Sample", inputs.SAMPLE, [20]), ("Country", inputs.prepare_country(), [10, 100])):
        measure_run(raster)
        for count in counts:
            measurement = measure_cli("route", STORE_PATH, "--count", count, "--json")
            print_row(name, count, measurement, measurement.json["cell"])


BENCHMARKS = {
    "visibility": benchmark_visibility,
    "agents": benchmark_agents,
    "tours": benchmark_tours,
    "route": benchmark_route,
}


def main() -> None:
    for name in parse_benchmark_names(__doc__, BENCHMARKS):
        BENCHMARKS[name]()
        print()


if __name__ == "__main__":
    main()
