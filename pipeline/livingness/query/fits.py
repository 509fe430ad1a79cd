"""The power laws that the analysis `fit` has stored, and their curves on a rank-size plot."""

from typing import Any

import numpy as np
import pandas

from livingness.store.reader import Store

FIT_GROUP = "fit"
CURVE_POINT_COUNT = 32


def read_step_fits(store: Store) -> pandas.DataFrame:
    """Return the fits of the single result `store`. `zone` is missing for the whole raster."""
    columns: dict[str, Any] = store.read_columns(FIT_GROUP)
    columns["zone"] = pandas.array([zone or None for zone in columns["zone"].tolist()], "str")
    return pandas.DataFrame(columns).astype({"xmin": "Int64", "tail_count": "Int64"})


def find_level_fit(store: Store, level: int) -> dict[str, Any] | None:
    """Return the whole raster's fit at `level`, or None if `store` has none. Level 1 is the root's children."""
    if not store.has_group(FIT_GROUP):
        return None
    fits = read_step_fits(store)
    rows = fits[fits["zone"].isna() & (fits["level"] == level) & fits["alpha"].notna()].to_dict("records")
    return rows[0] if rows else None


def compute_fit_curve(fit: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the ranks and the areas of the row `fit`, from its `xmin` to rank 1."""
    from scipy.special import zeta

    alpha, xmin, tail_count = fit["alpha"], fit["xmin"], fit["tail_count"]
    max_area = ((alpha - 1) * zeta(alpha, xmin) / tail_count) ** (1 / (1 - alpha)) + 0.5
    areas = np.geomspace(xmin, max_area, CURVE_POINT_COUNT)
    return tail_count * zeta(alpha, areas) / zeta(alpha, xmin), areas
