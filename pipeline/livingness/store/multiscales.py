"""The pyramid of `pixels/depth`, in version 0.1 of the Zarr multiscales convention.

Its levels are the groups `pyramid/FACTOR`. They are not below `pixels`, where xarray would require them to share its
coordinates. The convention's attributes are therefore on the root, and are derived from the levels that it lists.
"""

import re
from typing import Any

from livingness.store.metadata import Document, get_members

PYRAMID_GROUP = "pyramid"
MULTISCALES_KEYS = ("multiscales", "zarr_conventions", "spatial:dimensions")
"""The root attributes that describe the pyramid. They are not part of the result's digest."""
RESAMPLING_METHOD = "histogram_matching"
_CONVENTIONS = [
    {"uuid": "d35379db-88df-4056-af3a-620245f8e347", "name": "multiscales"},
    {"uuid": "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4", "name": "spatial"},
]
_LEVEL_ARRAY = re.compile(rf"{PYRAMID_GROUP}/(\d+)/depth")


def get_level_path(factor: int) -> str:
    """Return the path of the group whose cells have a side of `factor` pixels."""
    return "pixels" if factor == 1 else f"{PYRAMID_GROUP}/{factor}"


def update_multiscales(root: Document) -> Document:
    """Return the document `root` with the attributes that describe its pyramid levels, if it has any."""
    members = get_members(root)
    attrs = {key: value for key, value in root["attributes"].items() if key not in MULTISCALES_KEYS}
    factors = sorted(int(match[1]) for match in map(_LEVEL_ARRAY.fullmatch, members) if match)
    if not (factors and "pixels" in members):
        return root | {"attributes": attrs}

    def describe_level(factor: int) -> dict[str, Any]:
        level_attrs = members[get_level_path(factor)]["attributes"]
        return {
            "asset": get_level_path(factor),
            **({"derived_from": "pixels"} if factor > 1 else {}),
            "transform": {"scale": [float(factor)] * 2, "translation": [0.0, 0.0]},
            **{key: level_attrs[key] for key in ("spatial:shape", "spatial:transform")},
        }

    multiscales = {
        "layout": [describe_level(factor) for factor in (1, *factors)],
        "resampling_method": RESAMPLING_METHOD,
    }
    attrs |= {"zarr_conventions": _CONVENTIONS, "multiscales": multiscales, "spatial:dimensions": ["y", "x"]}
    return root | {"attributes": attrs}
