"""Count the corridors in blurred noise, which is the baseline that a corridor's strength must exceed."""

import numpy as np
from scipy.ndimage import gaussian_filter

import livingness
from benchmarks.measure import print_header, print_row
from livingness.analyses.corridors import NOISE_STRENGTH

SEED_COUNT = 10
BLURS = (1 / 3, 1 / 2, 2 / 3, 1, 4 / 3)
"""Standard deviations of the blur, in radii."""


def count_lines(radius: int, blur: float) -> str:
    """Return the mean number of lines in a square of 100 radii a side: all, and those that reach the baseline."""
    counts = []
    for seed in range(SEED_COUNT):
        noise = gaussian_filter(np.random.default_rng(seed).normal(size=(100 * radius,) * 2), blur * radius)
        if (result := livingness.score(noise.astype(np.float32), detail=True)).S:
            strengths = result.corridors(radius=radius, min_strength=0)["strength"]
            counts.append((len(strengths), (strengths >= NOISE_STRENGTH).sum()))
    return "{:.0f} → {:.1f}".format(*np.mean(counts, axis=0)) if counts else "not decomposable"


def main() -> None:
    print_header("Radius", *(f"Blur {blur:.2f}" for blur in BLURS))
    for radius in (3, 6, 12):
        print_row(radius, *(count_lines(radius, blur) for blur in BLURS))


if __name__ == "__main__":
    main()
