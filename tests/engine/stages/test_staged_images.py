"""Any window of a staged image has the values and the valid pixels that were packed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livingness.engine.checkpoints import LocalCheckpointStore, get_checkpoint_name
from livingness.engine.stages.staged_images import ImageParts, StagedImage, pack_parts
from livingness.tiles.blocks import BlockGrid
from livingness.tiles.grid import Window


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from([(1, 1), (150, 170), (3, 70_000)]),
    st.sampled_from(["u1", "f4"]),
    st.sampled_from([0, 0.02, 1]),
    st.sampled_from([0.9, 1]),
)
def test_window_matches_the_packed_image(seed, shape, dtype, nonzero_fraction, valid_fraction):
    rng, checkpoints = np.random.default_rng(seed), LocalCheckpointStore()
    image = (rng.integers(1, 200, shape) * (rng.random(shape) < nonzero_fraction)).astype(dtype)
    valid = rng.random(shape) < valid_fraction
    windows, parts = (
        BlockGrid.from_block_shape(shape, [int(rng.integers(side // 4 + 1, 2 * side + 1)) for side in shape])
        for _ in range(2)
    )
    for block in range(windows.block_count):
        window = windows.get_window(block)
        payload = ImageParts(pack_parts(image[window.slices], valid[window.slices], window, parts))
        checkpoints.save(get_checkpoint_name("image", block), None, payload)
    top, left = (int(rng.integers(side)) for side in shape)
    window = Window(top, left, int(rng.integers(shape[0] - top)) + 1, int(rng.integers(shape[1] - left)) + 1)
    values = np.full(window.shape, 255, dtype)
    read_valid = StagedImage(checkpoints, "image", 0, windows, parts).read(window, values)
    np.testing.assert_array_equal(True if read_valid is None else read_valid, valid[window.slices])
    np.testing.assert_array_equal(values, (image * valid)[window.slices])


@pytest.mark.parametrize("width", [200, 70_000])
def test_zeros_and_invalid_pixels_are_omitted(width):
    image = np.zeros((4, width), "f4")
    image[0], image[2, -3:] = np.nan, 5
    grid = BlockGrid.from_block_shape(image.shape, image.shape)
    (part,) = pack_parts(image, np.isfinite(image), grid.get_window(0), grid)
    assert part.values.tolist() == [5, 5, 5]
