"""Compare one run with `stability: {shift: 2}` with 25 runs on moved zones: their time, memory and results.

The zones are the countries on the China raster, from `LIVINGNESS_TEST_DATA`, or else the sample's.
"""

import sys
from itertools import product
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import measure_run, print_header, print_row

SHIFT = 2
MIN_SPEEDUP, MAX_PEAK_GIB = 2, 2


def write_moved_zones(zones: dict[str, str], raster: Path, row: int, col: int) -> dict[str, str]:
    """Return a `zones` section with the polygons of `zones`, moved by `row` and `col` pixels of `raster`."""
    path = inputs.BENCH_DIRECTORY / f"{Path(zones['path']).stem}{row:+}{col:+}.gpkg"

    def write_file() -> None:
        import geopandas
        import rasterio

        with rasterio.open(raster) as file:
            frame, transform = geopandas.read_file(zones["path"], columns=[zones["id"]]), file.transform
        frame.set_geometry(frame.translate(col * transform.a, row * transform.e)).to_file(path)

    return zones | {"path": str(inputs.write_if_missing(path, write_file))}


def main() -> None:
    raster = inputs.find_test_data("night/viirs_china_2025.tif")
    zones = {"path": str(inputs.find_test_data("zones/ne_50m_admin_0_countries.geojson")), "id": "ADM0_A3"}
    if not raster:
        raster, zones = inputs.SAMPLE, {"path": str(inputs.SAMPLE.with_name("korea_zones.geojson")), "id": "name"}
    measure_run(inputs.SAMPLE, zones=zones, stability={"shift": 1})  # Fill the compile cache.
    combined = measure_run(raster, zones=zones, stability={"shift": SHIFT})
    offsets = product(range(-SHIFT, SHIFT + 1), repeat=2)
    separate = [measure_run(raster, zones=write_moved_zones(zones, raster, *offset)) for offset in offsets]

    LR_by_offset = [{zone["zone"]: zone["LR"] for zone in run.json["zones"]} for run in separate]
    ranked_zones = [zone for zone in combined.json["zones"] if zone["rank"]]
    for zone in ranked_zones:
        values = [table[zone["zone"]] for table in LR_by_offset]
        if (zone["LR_low"], zone["LR_high"], zone["LR_mean"]) != (min(values), max(values), sum(values) / len(values)):
            sys.exit(f"{zone['zone']}: the separate runs have LR {values}, but the combined run has {zone}")

    seconds = sum(run.seconds for run in separate)
    print_header(raster.name, "Time", "Peak memory")
    print_row(f"`stability: {{shift: {SHIFT}}}`", f"{combined.seconds:.1f} s", f"{combined.peak_gib:.2f} GiB")
    print_row(f"{len(separate)} runs", f"{seconds:.1f} s", f"{max(run.peak_gib for run in separate):.2f} GiB")
    print(f"\n{seconds / combined.seconds:.1f} times as fast, with equal ranges for {len(ranked_zones)} ranked zones.")
    if seconds < MIN_SPEEDUP * combined.seconds or combined.peak_gib > MAX_PEAK_GIB:
        sys.exit(f"The target is {MIN_SPEEDUP} times as fast, in {MAX_PEAK_GIB} GiB.")


if __name__ == "__main__":
    main()
