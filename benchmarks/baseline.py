"""The baseline: whole-image livingness with OpenCV. It treats all pixels as valid, rounds means and writes nothing.

python -m benchmarks.baseline RASTER
"""

import json
import sys
import time
from collections import defaultdict

import cv2
import numpy as np
import rasterio

MIN_DECOMPOSABLE_AREA = 8


def compute_ht_index(areas: np.ndarray) -> int:
    sizes, head_shares = np.sqrt(areas), []
    while len(sizes) > 1:
        is_in_head = sizes > sizes.mean() * (1 + 1e-12)
        head_shares.append(np.count_nonzero(is_in_head) / len(sizes))
        if sum(head_shares) / len(head_shares) > 0.4 + 1e-12:
            return len(head_shares)
        sizes = sizes[is_in_head]
    return len(head_shares) + 1


def decompose_region(pixels: np.ndarray, mask: np.ndarray | None, level: int, table: dict[int, np.ndarray]) -> None:
    """Add (D, S, LR) of the region `mask`, and of its descendants, to `table`. A `mask` of None is the root."""
    values = pixels if mask is None else pixels[mask]
    figure = pixels > values.mean(dtype=np.float64)
    if mask is not None:
        figure &= mask
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(figure.view(np.uint8), connectivity=4)
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if (hierarchy := compute_ht_index(areas)) >= 3:
        table[level] += (1, len(areas), len(areas) * hierarchy)
        for label in np.flatnonzero(areas >= MIN_DECOMPOSABLE_AREA) + 1:
            left, top, width, height, _ = statistics[label]
            window = (slice(top, top + height), slice(left, left + width))
            decompose_region(pixels[window], labels[window] == label, level + 1, table)


def main() -> None:
    with rasterio.open(sys.argv[1], num_threads="all_cpus") as file:
        pixels = file.read(1)
    table: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
    start_time = time.perf_counter()
    decompose_region(pixels, None, 0, table)
    levels = [table[level].tolist() for level in sorted(table)]
    print(json.dumps({"levels": levels, "score_seconds": time.perf_counter() - start_time}))


if __name__ == "__main__":
    main()
