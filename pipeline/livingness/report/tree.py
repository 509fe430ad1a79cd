"""A radial layout of the tree of decomposable substructures: the root at the origin, and one ring per level."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from livingness.report.substructures import SubstructureRow

OUTER_RING_RADIUS = 270
MIN_NODE_RADIUS, MAX_NODE_RADIUS = 3.8, 16
LABEL_GAP_RADIANS = 0.5
"""The angle reserved at the top for the ring labels."""


class TreeLayout(NamedTuple):
    """Coordinates in SVG user units."""

    nodes: list[dict[str, Any]]
    """Substructure rows, with `x`, `y`, `parent_x`, `parent_y` and `radius` added."""
    ring_radii: list[float]
    half_width: float


def compute_tree_layout(rows: list[SubstructureRow]) -> TreeLayout:
    """Lay out `rows`, which must be sorted by descending LR and include all of their ancestors but the root."""
    children = defaultdict(list)
    for row in rows:
        children[row["parent"]].append(row)
    node_radii = {
        row["id"]: max(MIN_NODE_RADIUS, MAX_NODE_RADIUS * math.sqrt(row["LR"] / rows[0]["LR"])) for row in rows
    }
    level_count = max(row["level"] for row in rows)
    # The first ring has the most nodes, so its radius exceeds the spacing between rings.
    ring_radii = [
        OUTER_RING_RADIUS * (level + level_count / 2) / (1.5 * level_count) for level in range(1, level_count + 1)
    ]
    weights: dict[int, float] = {}  # The relative angle that each subtree needs.
    for row in reversed(rows):  # Children precede their parents, whose LR is higher.
        node_weight = node_radii[row["id"]] / ring_radii[row["level"] - 1]
        weights[row["id"]] = max(node_weight, sum(weights[child["id"]] for child in children[row["id"]]))
    radians_per_weight = (math.tau - LABEL_GAP_RADIANS) / sum(weights[row["id"]] for row in children[0])

    nodes, stack = [], [(0, 0.0, 0.0, math.pi)]
    while stack:
        parent_id, parent_x, parent_y, parent_angle = stack.pop()
        start_angle = parent_angle - radians_per_weight * sum(weights[row["id"]] for row in children[parent_id]) / 2
        for row in children[parent_id]:
            sector_angle, ring_radius = radians_per_weight * weights[row["id"]], ring_radii[row["level"] - 1]
            angle = start_angle + sector_angle / 2
            start_angle += sector_angle
            x, y = round(ring_radius * math.sin(angle), 1), round(-ring_radius * math.cos(angle), 1)
            radius = round(node_radii[row["id"]], 1)
            nodes.append(row | {"x": x, "y": y, "parent_x": parent_x, "parent_y": parent_y, "radius": radius})
            stack.append((row["id"], x, y, angle))
    return TreeLayout(nodes, ring_radii, OUTER_RING_RADIUS + MAX_NODE_RADIUS + 3)
