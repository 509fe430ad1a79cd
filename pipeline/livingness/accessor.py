"""The xarray accessor `.livingness`. It is registered without importing xarray, which takes half a second."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class LivingnessAccessor:
    """`image.livingness`, on a DataArray or a Dataset."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def score(self, **keys: Any) -> Any:
        """Return `livingness.score(image, **keys)`."""
        from livingness.api import score

        return score(self._data, **keys)


def _register(xarray: Any) -> None:
    if not hasattr(xarray.DataArray, "livingness"):  # The package may have been reloaded.
        xarray.register_dataarray_accessor("livingness")(LivingnessAccessor)
        xarray.register_dataset_accessor("livingness")(LivingnessAccessor)


class _XarrayImportHook:
    """A finder that lets the others find xarray, and a loader that registers the accessor once that is imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "xarray":
            return None
        finders = (finder for finder in sys.meta_path if type(finder).__name__ != type(self).__name__)
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec:
            self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


def register_accessor() -> None:
    """Register the accessor now if xarray has been imported, and otherwise when it is."""
    if "xarray" in sys.modules:
        _register(sys.modules["xarray"])
    else:
        sys.meta_path.insert(0, _XarrayImportHook())
