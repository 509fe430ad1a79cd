"""The kernels of a composite: each pixel's median or mean over a stack of images."""

from functools import cache

import numpy as np

from livingness.jit.decorators import kernel
from livingness.sources.nodata import ValidMask

SORTED_PIXEL_COUNT = 128
"""The number of pixels whose values are sorted together, in the processor's cache."""


@kernel
def insert_image(
    values: np.ndarray,
    valid: ValidMask,
    scale: float,
    offset: float,
    is_summed: bool,
    layer: np.ndarray,
    counts: np.ndarray,
    start: int,
    stride: int,
) -> None:
    """Add the physical `values` to `layer`, or store them with infinity for an invalid one, and count the valid ones.

    `layer` and `counts` are flat images with rows of `stride` pixels, in which `values[0, 0]` is at `start`.
    """
    for row in range(np.uint64(values.shape[0])):
        first = np.uint64(start + np.int64(row) * stride)
        for col in range(np.uint64(values.shape[1])):
            is_valid = True if valid is None else valid[row, col]
            value = np.float64(values[row, col]) * scale + offset
            if is_summed:
                layer[first + col] += value if is_valid else 0.0
            else:
                layer[first + col] = value if is_valid else np.inf
            counts[first + col] += is_valid


def compute_medians(
    layers: np.ndarray, counts: np.ndarray, out: np.ndarray, scale: float = 1.0, offset: float = 0.0
) -> None:
    """Write to `out[i]` the median of the `counts[i]` finite values of `layers[:, i]`. The others are infinity.

    The median is of the physical values, `value * scale + offset`.
    """
    bits, middle = layers.view(f"i{layers.itemsize}"), np.empty(2, layers.dtype)
    lanes, network = np.zeros((len(layers), SORTED_PIXEL_COUNT), bits.dtype), _create_sorting_network(len(layers))
    magnitude_mask = bits.dtype.type(np.iinfo(bits.dtype).max)
    _select_medians(bits, counts, network, magnitude_mask, lanes, middle.view(bits.dtype), middle, scale, offset, out)


@cache
def _create_sorting_network(size: int) -> np.ndarray:
    """Return the index pairs that Batcher's merge exchange compares, in order, to sort `size` values."""
    pairs = []
    top_bit = 1 << max(size - 1, 1).bit_length() - 1
    bit = top_bit
    while bit:
        merge_bit, expected, distance = top_bit, 0, bit
        while distance:
            pairs += [(index, index + distance) for index in range(size - distance) if index & bit == expected]
            merge_bit, expected, distance = merge_bit // 2, bit, merge_bit - bit
        bit //= 2
    return np.array(pairs, np.uint32).reshape(-1, 2)


@kernel
def _select_medians(
    layers: np.ndarray,
    counts: np.ndarray,
    network: np.ndarray,
    magnitude_mask: np.integer,
    lanes: np.ndarray,
    middle_bits: np.ndarray,
    middle_values: np.ndarray,
    scale: float,
    offset: float,
    out: np.ndarray,
) -> None:
    """A network compares the same two layers for every pixel, so it runs on SIMD vectors, without a branch.

    `layers` are the bits of floats, as integers. Inverting the magnitude of a negative one makes both orders equal, and
    integers are exchanged four times as fast. `middle_bits` and `middle_values` are two views of one pair of floats.

    Invariant: after the network, `lanes[k, i]` is the k-th smallest key of pixel `start + i`.
    """
    for start in range(0, len(out), SORTED_PIXEL_COUNT):
        first_pixel, pixel_count = np.uint64(start), np.uint64(min(SORTED_PIXEL_COUNT, len(out) - start))
        for layer in range(len(layers)):
            source, keys = layers[layer], lanes[layer]
            for lane in range(pixel_count):
                bits = source[first_pixel + lane]
                keys[lane] = bits ^ (magnitude_mask if bits < 0 else 0)
        for pair in range(len(network)):
            lower, upper = lanes[network[pair, 0]], lanes[network[pair, 1]]
            for lane in range(np.uint64(len(lower))):
                first, second = lower[lane], upper[lane]
                lower[lane], upper[lane] = min(first, second), max(first, second)
        for lane in range(pixel_count):
            count = np.int64(counts[first_pixel + lane])
            for side in range(2):
                key = lanes[np.uint64((count - 1 + side) // 2 if count else 0), lane]
                middle_bits[side] = key ^ (magnitude_mask if key < 0 else 0)
            below, above = np.float64(middle_values[0]) * scale + offset, np.float64(middle_values[1]) * scale + offset
            out[first_pixel + lane] = (below + above) / 2
