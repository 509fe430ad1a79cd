"""The group `footprint`, which distinguishes the pixels outside a clip or a mosaic's files from nodata."""

from typing import Any

import numpy as np

from livingness.store.arrays import ArraySpec, GroupSpec
from livingness.tiles.grid import Window

FOOTPRINT_GROUP = "footprint"


def create_footprint_groups(shape: tuple[int, int], windows: tuple[Window, ...], clip: Any) -> dict[str, GroupSpec]:
    """Return the group by name, or no group if one of `windows` covers the grid of `shape` and nothing is clipped.

    `windows` are the extents of the input's files, and `clip` is a shapely geometry in (column, row), or None.
    """
    extent = Window(0, 0, *shape)
    overlaps = sorted(set(filter(None, map(extent.intersect, windows))))
    has_clip = clip is not None and not clip.equals(clip.envelope)
    if extent in overlaps and not has_clip:
        return {}
    long_name = "top, left, height and width of each input file, in pixels"
    arrays = {"window": ArraySpec.from_values(("file", "extent"), np.array(overlaps, np.int64), long_name)}
    if has_clip:
        long_name = "well-known binary of the clip, in columns and rows"
        arrays["clip"] = ArraySpec.from_values(("byte",), np.frombuffer(clip.wkb, np.uint8), long_name)
    return {FOOTPRINT_GROUP: GroupSpec(arrays)}
