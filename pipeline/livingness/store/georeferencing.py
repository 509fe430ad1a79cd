"""The CF and GeoZarr georeferencing of a store's maps."""

from dataclasses import replace
from typing import Any

import numpy as np

from livingness.geo.georeference import Georeference
from livingness.store.arrays import ArraySpec, GroupSpec

_CONVENTIONS = [
    {"uuid": "f17cb550-5864-4468-aeb7-f3180cfb622f", "name": "proj"},
    {"uuid": "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4", "name": "spatial"},
]


def _create_axis_attributes(georef: Georeference) -> dict[str, dict[str, Any]]:
    """Return the CF attributes of the coordinates `x` and `y`."""
    axes = {name: {"axis": name.upper(), "long_name": f"{name} coordinate"} for name in "xy"}
    if georef.crs:
        for axis in georef.projection.cs_to_cf():
            if axis.get("axis") in ("X", "Y"):
                axes[axis["axis"].lower()] = axis
    return axes


def create_map_group(georef: Georeference, arrays: dict[str, ArraySpec], **attrs: Any) -> GroupSpec:
    """Return a group of `arrays` on (y, x), with `attrs` and the georeferencing that CF, GeoZarr and GDAL each read."""
    a, b, c, d, e, f = georef.transform
    crs_attrs: dict[str, Any] = {"GeoTransform": " ".join(repr(float(term)) for term in (c, a, b, f, d, e))}
    geozarr_attrs: dict[str, Any] = {
        "zarr_conventions": _CONVENTIONS if georef.crs else _CONVENTIONS[1:],
        "spatial:dimensions": ["y", "x"],
        "spatial:shape": list(georef.shape),
        "spatial:transform": list(georef.transform),
    }
    link_attrs: dict[str, Any] = {"grid_mapping": "spatial_ref", "coordinates": "spatial_ref"}
    if georef.crs:
        crs_attrs |= georef.projection.to_cf() | {"crs_wkt": georef.crs, "spatial_ref": georef.crs}
        geozarr_attrs["proj:wkt2"] = crs_attrs["crs_wkt"]
        link_attrs["_CRS"] = {"wkt": georef.crs}
    members = {name: replace(array, attrs=array.attrs | link_attrs | geozarr_attrs) for name, array in arrays.items()}
    members["spatial_ref"] = ArraySpec.from_values((), np.int32(0), "coordinate reference system", **crs_attrs)
    if not georef.is_rotated:  # A rotated grid has no one-dimensional coordinates.
        axes = _create_axis_attributes(georef)
        for name, values in zip("xy", georef.get_coordinates(), strict=True):
            members[name] = ArraySpec.from_values((name,), values, **axes[name])
    return GroupSpec(members, geozarr_attrs | attrs)
