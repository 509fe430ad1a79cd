"""A direct implementation of the method on a whole image, with exact fractions. It shares no code with the package."""

from fractions import Fraction

import numpy as np
from scipy import ndimage


def compute_ht_index(areas, size="sqrt_area", breaks="average"):
    sizes = np.sqrt(np.array(areas, float)) if size == "sqrt_area" else np.array(areas, float)
    shares = []
    while len(sizes) > 1:
        head = sizes[sizes > sizes.mean() * (1 + 1e-12)]
        share = Fraction(len(head), len(sizes))
        if breaks == "each" and (share > Fraction(2, 5) or share == 0):
            break
        if breaks == "average" and (sum(shares) + share) / (len(shares) + 1) > Fraction(2, 5):
            break
        shares.append(share)
        sizes = head
    return len(shares) + 1


class Region:
    def __init__(self, image, rows, cols, parent, figure, connectivity, threshold=None, **ht_options):
        self.rows, self.cols, self.parent = rows, cols, parent
        self.level = parent.level + 1 if parent else 0
        distinct, index, counts = np.unique(image[rows, cols], return_inverse=True, return_counts=True)
        fractions = [Fraction(value) for value in distinct.tolist()]
        self.total = sum(value * count for value, count in zip(fractions, counts.tolist(), strict=True))
        mean = self.total / len(rows) if threshold is None else Fraction(threshold)
        is_figure = np.array([(value > mean) == (figure == "light") for value in fractions])[index]
        top, left = rows.min(), cols.min()
        mask = np.zeros((rows.max() - top + 1, cols.max() - left + 1), bool)
        mask[rows[is_figure] - top, cols[is_figure] - left] = True
        labels, self.children = ndimage.label(mask, np.ones((3, 3)) if connectivity == 8 else None)
        parts = list(ndimage.value_indices(labels, ignore_value=0).values())
        self.hierarchy = compute_ht_index([len(part[0]) for part in parts], **ht_options)
        self.decomposable = self.hierarchy >= 3
        self.substructures = [
            Region(image, part_rows + top, part_cols + left, self, figure, connectivity, **ht_options)
            for part_rows, part_cols in (parts if self.decomposable else ())
        ]

    def list_descendants(self):
        return [region for child in self.substructures for region in (child, *child.list_descendants())]

    def compute_small_share(self, level=None):
        """Return the share of LR, or of one level's part of it, from substructures of at most 4 pixels."""
        regions = [region for region in self.list_descendants() if level in (None, region.level)]
        small_LR = sum(region.parent.hierarchy for region in regions if len(region.rows) <= 4)
        return small_LR / sum(region.parent.hierarchy for region in regions) if regions else None

    def compute_scores(self):
        descendants = self.list_descendants()
        parents = [region for region in (self, *descendants) if region.decomposable]
        depth = max((region.level - self.level for region in descendants), default=0)
        return {
            "S": len(descendants),
            "D": len(parents),
            "I": depth,
            "LR": sum(region.children * region.hierarchy for region in parents),
            "V": len(parents) * depth,
            "L": self.children * self.hierarchy,
        }


class Reference:
    def __init__(self, image, valid=None, figure="light", connectivity=4, root_threshold=None, **ht_options):
        self.valid = np.isfinite(image) & (True if valid is None else valid)
        self.root = Region(image, *np.nonzero(self.valid), None, figure, connectivity, root_threshold, **ht_options)
        self.scores = self.root.compute_scores()
        self.regions = sorted(self.root.list_descendants(), key=lambda r: (r.rows[0], r.cols[0], r.level))
        self.root.id = 0
        self.label = np.zeros(image.shape, np.uint32)
        self.depth = np.where(self.valid, 0, 255).astype(np.uint8)
        for region_id, region in enumerate(self.regions, 1):
            region.id = self.label[region.rows, region.cols] = region_id
            self.depth[region.rows, region.cols] = region.level

    def compute_levels(self):
        """Return D, S and LR by level."""
        rows = np.zeros((self.scores["I"], 3), int)
        for region in (self.root, *self.regions):
            if region.decomposable:
                rows[region.level] += (1, region.children, region.children * region.hierarchy)
        return rows.tolist()

    def compute_table(self):
        rows = [_create_row(region) for region in self.regions]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]} if rows else {}

    def compute_shares(self, get_zone_index, count):
        """Return S, D and LR for each of `count` zones. `get_zone_index(row, col)` may return None."""
        shares = np.zeros((3, count), int)
        for region in self.regions:
            center = [(2 * int(axis.sum()) + len(axis)) // (2 * len(axis)) for axis in (region.rows, region.cols)]
            if (zone_index := get_zone_index(*center)) is not None:
                shares[:, zone_index] += (1, region.decomposable, region.parent.hierarchy)
        return shares


def compute_stability(image, masks, is_partial, shift, **method):
    """Return the stability columns of each of `masks`, as one dict for each."""
    offsets = [(row, col) for row in range(-shift, shift + 1) for col in range(-shift, shift + 1)]
    members = [[ndimage.shift(mask, offset, order=0) & np.isfinite(image) for offset in offsets] for mask in masks]
    table = [
        [Reference(image, each, **method).scores["LR"] if each.any() else None for each in zone] for zone in members
    ]
    ranked_table = [zone for zone, is_left_out in zip(table, is_partial, strict=True) if not is_left_out]
    rows = []
    for zone, is_left_out in zip(table, is_partial, strict=True):
        values = [LR for LR in zone if LR is not None]
        ranks = [
            1 + sum((other[index] or 0) > LR for other in ranked_table)
            for index, LR in enumerate(zone)
            if LR is not None and not is_left_out
        ]
        rows.append(
            {
                "LR_mean": sum(values) / len(values) if values else None,
                "LR_low": min(values, default=None),
                "LR_high": max(values, default=None),
                "scored_share": sum(LR > 0 for LR in values) / len(values) if values else None,
                "rank_low": min(ranks, default=None),
                "rank_high": max(ranks, default=None),
            }
        )
    return rows


def _create_row(region):
    rows, cols, own_scores = region.rows, region.cols, region.compute_scores()
    return {
        "id": region.id,
        "parent": region.parent.id,
        "level": region.level,
        "area": len(rows),
        "light_sum": float(region.total),
        "light_mean": float(region.total / len(rows)),
        "row": rows.mean(),
        "col": cols.mean(),
        "row_min": rows.min(),
        "row_max": rows.max(),
        "col_min": cols.min(),
        "col_max": cols.max(),
        "first_col": cols[0],
        "var_row": rows.var(),
        "var_col": cols.var(),
        "cov_row_col": ((rows - rows.mean()) * (cols - cols.mean())).mean(),
        "children": region.children,
        "hierarchy": region.hierarchy,
        "decomposable": region.decomposable,
        "small_share": region.compute_small_share() if region.decomposable else np.nan,
        "share_LR": region.parent.hierarchy,
        **{name: own_scores[name] for name in ("S", "D", "I", "LR")},
    }
