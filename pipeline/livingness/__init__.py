"""Exact livingness scores for rasters of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from livingness.accessor import register_accessor
from livingness.errors import InputError, LivingnessError
from livingness.version import __version__

if TYPE_CHECKING:
    from livingness.api import open_input, run, score
    from livingness.job.model import Job
    from livingness.method.scores import Scores
    from livingness.navigation import compare, wayfind
    from livingness.result import Result, open

__all__ = [
    "InputError",
    "Job",
    "LivingnessError",
    "Result",
    "Scores",
    "__version__",
    "compare",
    "open",
    "open_input",
    "run",
    "score",
    "wayfind",
]

_MODULE_BY_NAME = {
    "open": "result",
    "open_input": "api",
    "run": "api",
    "score": "api",
    "wayfind": "navigation",
    "compare": "navigation",
    "Job": "job.model",
    "Scores": "method.scores",
    "Result": "result",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `livingness --help` does not import Numba."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'livingness' has no attribute {name!r}")
    return getattr(import_module(f"livingness.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_accessor()
