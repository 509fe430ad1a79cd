"""Property test: every tiling of every image gives the result of the whole-image reference."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.helpers import make_test_image
from tests.support.reference_checks import assert_matches_reference

MIN_TILE_SIZE = 8


@st.composite
def generate_images(draw):
    """Draw a multi-level float32 image, with or without ties, and a validity mask or None."""
    seed = draw(st.integers(0, 2**32 - 1))
    image = make_test_image(seed, draw(st.tuples(st.integers(40, 100), st.integers(40, 100))))
    if step := draw(st.sampled_from([0, 0, 0.125])):
        image = np.round(image / step) * step
    image += draw(st.sampled_from([0, -0.3, 5]))
    invalid_fraction = draw(st.sampled_from([0, 0.05]))
    return image, np.random.default_rng(seed).random(image.shape) > invalid_fraction if invalid_fraction else None


@pytest.mark.parametrize("connectivity", [4, 8])
@pytest.mark.parametrize("figure", ["light", "dark"])
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(
    masked_image=generate_images(),
    tile_sizes=st.tuples(st.integers(MIN_TILE_SIZE, 13), st.integers(14, 200)),
    size=st.sampled_from(["sqrt_area", "area"]),
    breaks=st.sampled_from(["average", "each"]),
)
def test_any_tiling_matches_the_reference(figure, connectivity, masked_image, tile_sizes, size, breaks):
    image, valid = masked_image
    image = -image if figure == "dark" else image
    method = {"figure": figure, "connectivity": connectivity, "size": size, "breaks": breaks}
    scores = assert_matches_reference(image, tile_sizes, valid, **method)
    assume(scores["S"] > 0)  # Only images with substructures count toward `max_examples`.
