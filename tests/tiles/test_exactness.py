"""Results equal the whole-image reference for any tile size and worker count."""

from collections import Counter

import numpy as np
import pytest

import livingness
from livingness.engine.stages import pixel_cache
from livingness.sources.raster import Raster
from tests.support.helpers import make_test_image
from tests.support.reference import Reference
from tests.support.reference_checks import assert_matches_reference

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", ">f4", "?"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_exact_at_the_ends_of_its_range(dtype):
    dtype, base_image = np.dtype(dtype), make_test_image(1, (60, 70))
    quantized = np.round(base_image / base_image.max() * 100).astype(int)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        images = [[info.max - 100 + step for step in range(101)], [info.min + step for step in range(101)]]
        images = [np.array(values, dtype)[quantized] for values in images]
    else:
        images = [(base_image > 0.3 if dtype.kind == "b" else base_image - 0.2).astype(dtype)]
    for image in images:
        assert assert_matches_reference(image, [16])["S"] > 0


def make_sparse_noise(shape, seed=0):
    """Return an image with enough small children of unequal areas for its root to be decomposable."""
    return np.where(np.random.default_rng(seed).random(shape) < 0.12, 9.0, 0.0)


def make_spiral(side):
    image, row, col, step = np.zeros((side, side)), 0, 0, (0, 1)
    for length in (side - 1, *np.repeat(np.arange(side - 1, 0, -2), 2)):
        for _ in range(length):
            image[row, col] = 1
            row, col = row + step[0], col + step[1]
        step = (step[1], -step[0])
    return image


def make_comb(side):
    image = np.zeros((side, side))
    image[::2, 2:] = image[:, -1] = 1
    return image


def make_diagonals(side):
    rows, cols = np.indices((side, side))
    return (((rows - cols) % 16 == 0) | ((rows + cols) % 32 == 15)).astype(float)


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize(
    "make_shape", [make_spiral, make_comb, make_diagonals, lambda side: make_diagonals(side)[::-1], np.tri]
)
def test_regions_that_cross_seams_repeatedly_are_merged(make_shape, connectivity):
    figure = make_shape(48) * (9 + make_test_image(3, (48, 48)) + make_sparse_noise((48, 48), 1))
    image = np.vstack([figure, np.zeros((1, 48)), make_sparse_noise((24, 48))])
    for variant in (image, image.T):
        assert assert_matches_reference(variant, [8, 16], connectivity=connectivity)["S"] > 0


@pytest.mark.parametrize("corner", [(7, 8, 8, 7), (7, 7, 8, 8)])
def test_diagonal_pixels_connect_across_a_corner_of_empty_tiles(corner):
    image = make_sparse_noise((32, 32))
    image[:16, :16] = np.nan
    image[corner[:2]] = image[corner[2:]] = 9
    assert assert_matches_reference(image, [8], connectivity=8)["S"] > 0


def test_region_that_intersects_every_tile_matches_the_reference():
    image = np.where(make_sparse_noise((70, 70)) > 0, 50, make_test_image(4, (70, 70)) ** 3)
    image[::9, ::9], image[1::9, ::9], image[::9, 1::9], image[2::9, 1::9], image[1::9, 2::9] = 50, 50, 50, 50, 50
    image[10:13, 20], image[10:13, 23], image[9, 21:23], image[13, 21:23] = 50, 50, 50, 50
    expected = Reference(image, figure="dark")
    assert max(len(region.rows) for region in expected.regions) > image.size / 2
    assert_matches_reference(image, [8, 23], figure="dark")


@pytest.mark.parametrize("figure", ["light", "dark"])
def test_plateaus_and_values_equal_to_the_mean_match_the_reference(figure):
    rng = np.random.default_rng(5)
    image = rng.permutation(np.repeat([0.25, 0.5, 0.75], [900, 1800, 900])).reshape(60, 60)
    assert_matches_reference(image, [9], figure=figure)
    assert_matches_reference(np.minimum(np.round(make_test_image(5) * 4), 3) * 0.1, [13], figure=figure)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_ill_conditioned_sums_are_exact(dtype):
    base_image, info = make_test_image(6, (50, 60)), np.finfo(dtype)
    quantized = np.round(base_image * 3).astype(dtype)
    assert assert_matches_reference(1 + quantized * info.eps, [8, 64])["S"] > 0
    assert assert_matches_reference(quantized * info.smallest_subnormal, [11])["S"] > 0
    wide_range_image = (base_image * 1e-30).astype(dtype)
    wide_range_image[3, 3], wide_range_image[40, 50] = 1e30, -1e30
    assert assert_matches_reference(wide_range_image, [8, 64])["S"] > 0


@pytest.mark.parametrize("shape", [(33, 33), (17, 49), (1, 400), (400, 1), (2, 200), (1, 1)])
def test_partial_tiles_and_single_rows_or_columns_match_the_reference(shape):
    assert_matches_reference(np.random.default_rng(7).exponential(size=shape) ** 2, [8, 16])


def test_empty_tiles_and_infinities_match_the_reference():
    image = make_test_image(8)
    image[:40, :50], image[60, 60], image[61, 70] = np.nan, np.inf, -np.inf
    assert assert_matches_reference(image, [10, 32])["S"] > 0


def test_a_root_that_is_not_decomposable_has_only_l():
    image = np.zeros((20, 20))
    image[2:12, 2:12] = image[15, 15] = 1
    assert assert_matches_reference(image, [8]) == {"S": 0, "D": 0, "I": 0, "LR": 0, "V": 0, "L": 2}
    result = livingness.score(image)
    assert (result.status, result.children, result.hierarchy, result.head_share) == ("not_decomposable", 2, 1, 0.5)
    assert result.mean == 101 / 400


@pytest.mark.parametrize("figure", ["light", "dark"])
@pytest.mark.parametrize("max_fraction", [0, 0.5])
def test_tiles_that_are_not_cached_are_decoded_again(monkeypatch, figure, max_fraction):
    monkeypatch.setattr(pixel_cache, "ALWAYS_CACHED_PIXELS", 0)
    monkeypatch.setattr(pixel_cache, "MAX_CACHED_FRACTION", max_fraction)
    image = make_test_image(9) + 1
    image[30:35, 10:90] = np.nan
    assert assert_matches_reference(image * (1 if figure == "light" else -1), [9, 32], figure=figure)["I"] > 1


@pytest.mark.parametrize(("background", "decode_count"), [(0, 2), (-0.5, 3)])
def test_thinning_saves_a_decode_unless_the_background_mean_is_negative(monkeypatch, background, decode_count):
    monkeypatch.setattr(pixel_cache, "ALWAYS_CACHED_PIXELS", 0)
    base_image = make_test_image(9, (96, 96))
    image = (base_image - np.quantile(base_image, 0.85)).clip(0) + np.float32(background)
    image[:20] = -40
    for slices in (np.s_[2:8:2, 2:44:2], np.s_[10:14, 50:54], np.s_[10:14, 60:64], np.s_[2:7, 70:75]):
        image[slices] = -1  # These children make the root decomposable.
    read_counts, read = Counter(), Raster.read

    def count_read(raster, window, *arguments):
        read_counts[window] += 1
        return read(raster, window, *arguments)

    monkeypatch.setattr(Raster, "read", count_read)
    livingness.score(image, nodata=[], tile_size=48)
    assert list(read_counts.values()) == [decode_count] * 4
    assert assert_matches_reference(image, [48, 31])["I"] > 1


def test_one_tile_can_span_many_batches_blocks_and_table_chunks(monkeypatch):
    monkeypatch.setattr("livingness.method.recursion.REGION_BATCH_SIZE", 3)
    monkeypatch.setattr("livingness.engine.stages.gather.BLOCK_ENTRY_COUNT", 7)
    for module in ("store.arrays", "engine.stages.numbering", "engine.stages.write_table"):
        monkeypatch.setattr(f"livingness.{module}.TABLE_CHUNK_ROWS", 28)
    assert assert_matches_reference(make_test_image(9), [40, 200])["S"] > 3 * 28
