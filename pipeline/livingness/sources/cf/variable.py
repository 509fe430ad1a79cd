"""A CF variable with its context, and the role of each of its dimensions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import xarray

Role = Literal["x", "y", "time", "band"]
_NAME_PATTERNS: dict[Role, str] = {
    "x": r"x|xc|nx|xdim|x_dim|r?lon|long|longitudes?|cols?|columns?|easting|west_east",
    "y": r"y|yc|ny|ydim|y_dim|r?lat|latitudes?|rows?|northing|south_north",
    "time": r"t|time|valid_time|date|day|month|year",
    "band": r"bands?|channels?",
}
_ATTRIBUTE_PATTERNS: dict[Role, dict[str, str]] = {
    "x": {"axis": "x", "standard_name": r"(grid_)?longitude|projection_x_.*", "units": r"degrees?_?e(ast)?"},
    "y": {"axis": "y", "standard_name": r"(grid_)?latitude|projection_y_.*", "units": r"degrees?_?n(orth)?"},
    "time": {"axis": "t", "standard_name": "time", "units": r"\w+ since .*"},
}


@dataclass(frozen=True)
class CfVariable:
    """`data` is lazy, with its attributes undecoded unless it comes from a decoded DataArray."""

    data: xarray.Variable
    siblings: Mapping[str, xarray.Variable] = field(default_factory=dict)
    """By name, the coordinates and other variables of its group and of that group's ancestors."""
    group_attrs: Mapping[str, Any] = field(default_factory=dict)
    """The attributes of those groups, the nearest taking precedence."""

    def get_attribute(self, name: str) -> Any:
        """Return an attribute of the variable, wherever xarray has put it, else of its group, else None."""
        sources: tuple[Mapping[Any, Any], ...] = (self.data.attrs, self.data.encoding, self.group_attrs)
        return next((source[name] for source in sources if name in source), None)

    @property
    def has_anonymous_dims(self) -> bool:
        """Whether it is a plain HDF5 dataset, whose dimension names the NetCDF library has generated."""
        return all(str(dim).startswith("phony_dim_") for dim in self.data.dims)


class Axis(NamedTuple):
    dim: str
    size: int
    role: Role | None
    coordinate: xarray.Variable | None


class Axes(NamedTuple):
    y: Axis
    x: Axis
    others: list[Axis]


def get_role(name: str, variable: xarray.Variable | None) -> Role | None:
    """Return the role of a dimension or coordinate, by the type and attributes of `variable`, else by `name`."""
    if variable is not None:
        if is_decoded_time(variable):
            return "time"
        for role, patterns in _ATTRIBUTE_PATTERNS.items():
            if any(re.fullmatch(patterns[key], str(variable.attrs.get(key)).strip().lower()) for key in patterns):
                return role
    return next((role for role, pattern in _NAME_PATTERNS.items() if re.fullmatch(pattern, name.lower())), None)


def is_decoded_time(variable: xarray.Variable) -> bool:
    """Return whether `variable` holds datetime64 or cftime values."""
    if variable.dtype.kind == "O" and variable.size:
        return hasattr(variable.values.flat[0], "timetuple")
    return variable.dtype.kind == "M"


def find_axes(variable: CfVariable) -> Axes:
    """Return the axes of a variable of two or more dimensions. Without evidence, y and x are the last two."""
    axes = [_describe_axis(variable, str(dim), size) for dim, size in variable.data.sizes.items()]
    declared_dims = list(variable.get_attribute("spatial:dimensions") or ())
    spatial: dict[str, Axis] = {}
    for role, declared_dim in zip("yx", declared_dims if len(declared_dims) == 2 else (None, None), strict=True):
        matches = [axis for axis in axes if axis.role == role]
        if matches := matches or [axis for axis in axes if axis.role is None and axis.dim == declared_dim]:
            spatial[role] = matches[-1]
    for role in ("x", "y"):
        if role not in spatial:
            unassigned = [axis for axis in axes if axis.dim not in {each.dim for each in spatial.values()}]
            spatial[role] = max(reversed(unassigned), key=lambda axis: (axis.role is None, axis.size > 1))
    y, x = spatial["y"], spatial["x"]
    others = [axis for axis in axes if axis.dim not in (y.dim, x.dim)]
    return Axes(*(_match_anonymous_coordinates(variable, y, x) if variable.has_anonymous_dims else (y, x)), others)


def _describe_axis(variable: CfVariable, dim: str, size: int) -> Axis:
    """The coordinate is the variable named after `dim`, unless an auxiliary one says more, as `lat(y)` does."""
    if variable.has_anonymous_dims:
        return Axis(dim, size, None, None)
    candidates = {name: each for name, each in variable.siblings.items() if each.dims == (dim,) and each.size == size}
    own = candidates.get(dim)
    if own is None or get_role(dim, own) in (None, "band"):
        for name, auxiliary in candidates.items():
            role = get_role(name, auxiliary)
            if role == "time" or (own is None and role in ("x", "y")):
                return Axis(dim, size, role, auxiliary)
    return Axis(dim, size, get_role(dim, own), own)


def _match_anonymous_coordinates(variable: CfVariable, y: Axis, x: Axis) -> tuple[Axis, Axis]:
    """HDF5 files often hold `lat` and `lon` datasets that are not attached to a dimension. Match them by length."""
    by_role = {get_role(name, each): each for name, each in variable.siblings.items() if each.ndim == 1}
    if "y" in by_role and "x" in by_role:
        for row_axis, col_axis in ((y, x), (x, y)):
            if (row_axis.size, col_axis.size) == (by_role["y"].size, by_role["x"].size):
                return row_axis._replace(coordinate=by_role["y"]), col_axis._replace(coordinate=by_role["x"])
    return y, x
