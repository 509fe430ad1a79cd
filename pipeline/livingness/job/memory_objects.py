"""Arrays and geometries that a Python caller gives in place of a job's paths."""

from collections.abc import Mapping
from typing import Any, Self

_GEOMETRY_PACKAGES = ("shapely", "geopandas")


class MemoryObject(str):
    """Stands for `value` where a job has a path. Its text, such as `<DataArray>`, is what a store records."""

    value: Any
    token: str | None = None
    """Caches `sources.tokens.get_token`."""

    def __new__(cls, value: Any) -> Self:
        name = "polygons" if isinstance(value, list | tuple) else type(value).__name__
        instance = super().__new__(cls, f"<{name}>")
        instance.value = value
        return instance

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryObject, (self.value,)

    @property
    def is_geometry(self) -> bool:
        return _is_geometry(self.value)


def _is_geometry(value: Any) -> bool:
    """Return whether `value` is a shapely or GeoPandas object, or a sequence of those. Neither library is imported."""
    if isinstance(value, list | tuple) or (type(value).__name__ == "ndarray" and value.shape and value.dtype == object):
        return len(value) > 0 and all(map(_is_geometry, value))
    return any(base.__module__.partition(".")[0] in _GEOMETRY_PACKAGES for base in type(value).__mro__)


def wrap_object(value: Any) -> Any:
    """Return an array or a geometry as a `MemoryObject`, and any other value unchanged."""
    is_array = hasattr(value, "dims") or len(getattr(value, "shape", ())) >= 2
    return MemoryObject(value) if is_array or _is_geometry(value) else value


def wrap_nested_objects(value: Any) -> Any:
    """Apply `wrap_object` to `value` and to everything in its dicts and lists."""
    value = wrap_object(value)
    if isinstance(value, Mapping):
        return {key: item if key == "cluster" else wrap_nested_objects(item) for key, item in value.items()}
    return [*map(wrap_nested_objects, value)] if isinstance(value, list | tuple) else value
