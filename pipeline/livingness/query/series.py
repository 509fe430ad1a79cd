"""Properties of the steps of a series: display titles and changes of pixel size."""

from collections import Counter

import numpy as np

from livingness.query.job_paths import strip_directories
from livingness.store.reader import Store

PIXEL_SIZE_RTOL = 1e-4
"""The files of one product round the same pixel size differently."""


def get_step_titles(series: Store) -> dict[str, str]:
    """Return a title for each step label: the step's key values, without directories. Duplicates are numbered."""
    keys = series.get_group_attrs("series")["keys"]
    titles = {
        label: ", ".join(str(strip_directories(values[key])) for key in keys)
        for label, values in series.step_keys.items()
    }
    counts = Counter(titles.values())
    return {
        label: title if counts[title] == 1 else f"{title} ({number})"
        for number, (label, title) in enumerate(titles.items(), 1)
    }


def find_pixel_size_changes(series: Store) -> np.ndarray:
    """Return the indices of the steps whose pixel width or height differs from that of the previous step.

    Scores depend on the pixel size, so they are not comparable across such a step.
    """
    a, b, _, d, e, _ = np.array([step.georef.transform for step in series.steps.values()]).T
    sizes = np.hypot([a, b], [d, e])
    return np.flatnonzero(~np.isclose(sizes[:, 1:], sizes[:, :-1], rtol=PIXEL_SIZE_RTOL, atol=0).all(axis=0)) + 1
