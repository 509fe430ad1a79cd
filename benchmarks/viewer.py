"""Measure `livingness view` on the continent: the first map in Chromium, tile latency at each zoom, and memory.

Give a store's path to measure a copy of that store instead. It must have no pyramid yet.
"""

import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from benchmarks import inputs
from benchmarks.measure import CLI_PATH, STORE_PATH, measure_cli, measure_run, print_header, print_row

FIRST_MAP_TARGET_SECONDS, TILE_TARGET_SECONDS, MEMORY_TARGET_GIB = 3, 0.1, 1
TILES_PER_ZOOM = 60
CLICK_COUNT = 10
LAYERS = ("levels", "source", "grid")
CHROMIUM_ARGUMENTS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def run_viewer(store: Path | str, peaks_gib: list[float]) -> Iterator[str]:
    """Yield the URL of a new viewer process. When it has stopped, append its peak memory to `peaks_gib`."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [CLI_PATH, "view", store, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.send_signal(signal.SIGTERM)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            peaks_gib.append(usage.ru_maxrss / 2**20)


def fetch(url: str) -> bytes:
    with urllib.request.urlopen(url) as response:
        return response.read()


def measure_request(url: str) -> float:
    start_time = time.perf_counter()
    fetch(url)
    return time.perf_counter() - start_time


def measure_tiles(url: str, layer: str, zoom: int, shape: tuple[float, float]) -> float:
    """Return the 95th percentile of the latency of random tiles, in seconds. The server does not cache tiles."""
    row_count, column_count = (math.ceil(length * 2**zoom / 256) for length in shape)
    generator = random.Random(f"{layer} {zoom}")
    tiles = [(generator.randrange(column_count), generator.randrange(row_count)) for _ in range(TILES_PER_ZOOM)]
    return np.quantile([measure_request(f"{url}tiles/{layer}/{zoom}/{x}/{y}.png") for x, y in tiles], 0.95)


def measure_clicks(url: str, shape: tuple[float, float]) -> list[float]:
    """Return the seconds for the chain and the largest outline at each of `CLICK_COUNT` random lit pixels."""
    generator, durations = random.Random(0), []
    while len(durations) < CLICK_COUNT:
        row, col = (generator.uniform(0, length - 1) for length in shape)
        start_time = time.perf_counter()
        if chain := json.loads(fetch(f"{url}api/pixel?row={row}&col={col}&resolution=1&overlays="))["chain"]:
            (top, left), (bottom, right) = chain[0]["bounds"]
            fetch(f"{url}api/outline?id={chain[0]['id']}&view={top},{left},{bottom},{right},{(right - left) / 1000}")
            durations.append(time.perf_counter() - start_time)
    return durations


def measure_session(browser: Browser, store: Path) -> dict[str, str]:
    """Start the viewer, open it in `browser`, request tiles at every zoom, and return the figures by title."""
    page, peaks_gib = browser.new_page(viewport={"width": 1280, "height": 800}), []
    start_time = time.perf_counter()
    with run_viewer(store, peaks_gib) as url:
        figures = {"URL printed": f"{time.perf_counter() - start_time:.2f} s"}
        page.goto(url, wait_until="commit")
        page.wait_for_function("() => document.body?.classList.contains('has-map')")
        seconds = time.perf_counter() - start_time
        figures["First map"] = f"{seconds:.2f} s ({seconds / FIRST_MAP_TARGET_SECONDS:.2f})"
        page.wait_for_function("() => document.body.classList.contains('ready')")
        figures["Levels, legend and borders"] = f"{time.perf_counter() - start_time:.2f} s"
        page.close()
        shape = tuple(value + 0.5 for value in json.loads(fetch(f"{url}api/step"))["bounds"][1])
        zooms = range(-math.ceil(math.log2(max(shape) / 256)), 1)
        for layer in LAYERS:
            seconds, zoom = max((measure_tiles(url, layer, zoom, shape), zoom) for zoom in zooms)
            text = f"{seconds * 1000:.0f} ms at 1:{2**-zoom} ({seconds / TILE_TARGET_SECONDS:.2f})"
            figures[f"Tile of `{layer}`, 95th percentile at the slowest zoom"] = text
        durations = measure_clicks(url, shape)
        figures["Click and level-1 outline: median, slowest"] = f"{np.median(durations):.2f} s, {max(durations):.2f} s"
    return figures | {"Peak memory of the server": f"{peaks_gib[0]:.2f} GiB ({peaks_gib[0] / MEMORY_TARGET_GIB:.2f})"}


def warm_up(browser: Browser) -> None:
    """Fill the compile cache, and load the browser's libraries, with a store of the sample."""
    with tempfile.TemporaryDirectory() as directory:
        job_path, store = Path(directory, "job.json"), Path(directory, "sample.zarr")
        job_path.write_text(json.dumps({"input": str(inputs.SAMPLE), "output": str(store)}))
        measure_cli("run", job_path, "--quiet")
        with run_viewer(store, []) as url, browser.new_page() as page:
            page.goto(f"{url}#id=1")
            page.wait_for_selector("path.outline", state="attached")


def main() -> None:
    if len(sys.argv) > 1:
        source = Path(sys.argv[1])
    else:
        measure_run(inputs.prepare_continent())
        source = STORE_PATH
    copy = source.with_name(f"viewed-{source.name}")  # Beside the store, so that it finds the same input.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS)
        warm_up(browser)
        shutil.copytree(source, copy, copy_function=os.link)
        try:
            first_use, later_use = measure_session(browser, copy), measure_session(browser, copy)
        finally:
            shutil.rmtree(copy)
    print_header("Measure (ratio to its target)", "First use", "With the pyramid")
    for title, text in first_use.items():
        print_row(title, text, later_use[title])


if __name__ == "__main__":
    main()
