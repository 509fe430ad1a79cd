"""Benchmark inputs in the forms in which producers distribute night lights."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import rasterio

from benchmarks import inputs
from benchmarks.inputs import BENCH_DIRECTORY, mirror_raster, write_if_missing

GLOBE_WIDTH_SHAPE = (8192, inputs.GLOBE_SHAPE[1])
UNCOMPRESSED_LAYOUT = {"blockysize": 1}
TILE_ROWS, TILE_COLUMNS, TILE_SIDE = 8, 20, 2400
FIELDS_GROUP = "HDFEOS/GRIDS/VNP_Grid_DNB/Data Fields"


def gzip_file(path: Path, level: int = 1) -> Path:
    target = path.with_suffix(".tif.gz")

    def write_file() -> None:
        with path.open("rb") as source_file, gzip.open(target.with_suffix(".part"), "wb", level) as target_file:
            shutil.copyfileobj(source_file, target_file, 1 << 20)
        target.with_suffix(".part").rename(target)

    return write_if_missing(target, write_file)


def prepare_vnl() -> Path:
    """Return a band of the globe's width as EOG distributes its annual VNL: with one-row strips, and gzipped."""
    return gzip_file(mirror_raster(inputs.prepare_country(), GLOBE_WIDTH_SHAPE, "vnl", layout=UNCOMPRESSED_LAYOUT), 6)


def prepare_black_marble() -> Path:
    """Return the glob of 160 VNP46A2 tiles: copies of real ones, or else of a look-alike, at each position."""
    directory = BENCH_DIRECTORY / "black-marble"

    def write_files() -> None:
        import h5py

        real_directory = inputs.find_test_data("night/vnp46a2_tiles")
        sources = sorted(real_directory.glob("*.h5")) if real_directory else [_write_black_marble_look_alike()]
        (temporary_directory := directory.with_suffix(".part")).mkdir(exist_ok=True)
        for index, (row, col) in enumerate(np.ndindex(TILE_ROWS, TILE_COLUMNS)):
            path = temporary_directory / f"VNP46A2.A2022290.h{col + 10:02}v{row + 2:02}.001.2022298115842.h5"
            shutil.copyfile(sources[index % len(sources)], path)
            west, north = 10.0 * (col + 10) - 180, 90 - 10.0 * (row + 2)
            bounds = {"West": west, "North": north, "East": west + 10, "South": north - 10}
            with h5py.File(path, "r+") as file:
                file.attrs.update({f"{side}BoundingCoord": [value] for side, value in bounds.items()})
                file.attrs["LocalGranuleID"] = np.bytes_(path.name)
                file.attrs["HorizontalTileNumber"] = np.bytes_(f"{col + 10:02}")
                file.attrs["VerticalTileNumber"] = np.bytes_(f"{row + 2:02}")
        temporary_directory.rename(directory)

    return write_if_missing(directory, write_files) / "*.h5"


def _write_black_marble_look_alike() -> Path:
    import h5py

    with rasterio.open(inputs.SAMPLE) as source:
        radiance = np.pad(source.read(1), (0, TILE_SIDE), "symmetric")[:TILE_SIDE, :TILE_SIDE]
    layout = {"chunks": (100, TILE_SIDE), "compression": "gzip"}
    with h5py.File(path := BENCH_DIRECTORY / "black-marble-source.h5", "w") as file:
        fields = file.create_group(FIELDS_GROUP)
        stored = (radiance * 10).clip(0, 29000).astype("u2")
        lights = fields.create_dataset("Gap_Filled_DNB_BRDF-Corrected_NTL", data=stored, **layout)
        lights.attrs.update({"scale_factor": [0.1], "_FillValue": np.array([65535], "u2")})
        fields.create_dataset("Mandatory_Quality_Flag", data=(stored % 50 == 49).astype("u1") * 2, **layout)
    return path
