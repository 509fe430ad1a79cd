"""Measure the report, the exports and the analyses as whole processes, on the stores of the country and continent."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import STORE_PATH, measure_cli, measure_run, print_header, print_row

EXPORT_SUFFIXES = {
    "substructures": ("gpkg", "parquet", "shp", "geojson", "csv"),
    "centroids": ("gpkg",),
    "tree": ("gexf",),
    "depth": ("tif", "png"),
    "label": ("tif",),
    "levels": ("pdf",),
}
EXPORT_DIRECTORY = inputs.BENCH_DIRECTORY / "exports"


def measure_file_command(command: str, suffix: str, *options: str) -> str:
    """Return the time, the peak memory and the output size of a command that writes a file with `suffix`."""
    shutil.rmtree(EXPORT_DIRECTORY, ignore_errors=True)
    EXPORT_DIRECTORY.mkdir()
    measurement = measure_cli(command, STORE_PATH, EXPORT_DIRECTORY / f"output.{suffix}", *options)
    return f"{measurement}, {sum(path.stat().st_size for path in EXPORT_DIRECTORY.iterdir()) / 1e6:,.1f} MB"


def measure_commands(raster: Path) -> Iterator[tuple[str, object]]:
    measure_run(raster)
    yield "`report`", measure_file_command("report", "html")
    for content, suffixes in EXPORT_SUFFIXES.items():
        for suffix in suffixes:
            yield f"`export`, {content}, `.{suffix}`", measure_file_command("export", suffix, "--what", content)
    yield "`upwrite`", measure_cli("upwrite", STORE_PATH)
    yield "`similar`", measure_cli("similar", STORE_PATH, "--id", find_highest_scoring_id())
    yield "`skeleton`, 2,000 nodes", measure_cli("skeleton", STORE_PATH, "--nodes", 2000)


def find_highest_scoring_id() -> int:
    import zarr

    return int(zarr.open_array(STORE_PATH / "substructures/LR")[:].argmax()) + 1


def main() -> None:
    dict(measure_commands(inputs.SAMPLE))  # Fill the compile cache.
    measure_cli("corridors", STORE_PATH)
    print(f"`corridors` on the sample: {measure_cli('corridors', STORE_PATH)}\n")
    country_results = dict(measure_commands(inputs.prepare_country()))
    print_header("Command", "Country", "Continent")
    for title, continent_result in measure_commands(inputs.prepare_continent()):
        print_row(title, country_results[title], continent_result)


if __name__ == "__main__":
    main()
