"""What importing the package loads and changes. Each test uses a new interpreter."""

import subprocess
import sys

import pytest

IMPORT_ALL_MODULES = """
import importlib, pkgutil, livingness
for module in pkgutil.walk_packages(livingness.__path__, "livingness."):
    importlib.import_module(module.name)
"""
PRINT_DEPENDENCIES = """
import sys
print(*(name for name in sys.modules if name.partition(".")[0] != "livingness"))
"""
# The dependencies are imported first, because the changes that they make are not this package's.
PRINT_CHANGED_STATE = f"""
import atexit, contextlib, gc, importlib, logging, os, signal, sys, threading, warnings
for name in sys.argv[1:]:
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
import dask, fsspec, matplotlib, numpy, rasterio.env, zarr

def get_global_state():
    loggers = {{"root": logging.root}} | logging.root.manager.loggerDict
    return {{
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "loggers": {{
            name: (logger.level, list(logger.handlers), list(logger.filters), logger.propagate)
            for name, logger in loggers.items()
            if isinstance(logger, logging.Logger)
            and (logger.level or logger.handlers or logger.filters or not logger.propagate)
        }},
        "signal handlers": [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)],
        "hooks": (sys.excepthook, sys.unraisablehook, atexit._ncallbacks()),
        "interpreter": (gc.isenabled(), gc.get_threshold(), sys.getswitchinterval(), sys.getrecursionlimit()),
        "threads": threading.enumerate(),
        "numpy": (numpy.geterr(), numpy.get_printoptions()),
        "dask": repr(dask.config.config),
        "fsspec": (repr(fsspec.config.conf), dict(fsspec.registry)),
        "matplotlib": repr(matplotlib.rcParams),
        "gdal": (rasterio.env.hasenv(), rasterio.env.get_gdal_config("GDAL_CACHEMAX")),
        "zarr": repr(zarr.config.config),
    }}

before = get_global_state()
{IMPORT_ALL_MODULES}
after = get_global_state()
print({{name: (value, after[name]) for name, value in before.items() if after[name] != value}})
"""
PRINT_LARGE_LIBRARIES_AT_EXIT = """
import atexit, sys
atexit.register(lambda: print("loaded:", *sorted({"numba", "pandas"} & set(sys.modules))))
"""


def run_python(program, *arguments):
    process = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
def test_importing_every_module_changes_no_global_state():
    dependencies = run_python(IMPORT_ALL_MODULES + PRINT_DEPENDENCIES).split()
    assert run_python(PRINT_CHANGED_STATE, *dependencies) == "{}\n"


def test_help_imports_neither_numba_nor_pandas():
    output = run_python(PRINT_LARGE_LIBRARIES_AT_EXIT + "from livingness.cli import main; main()", "--help")
    assert output.splitlines()[-1] == "loaded:"


def test_opening_a_result_imports_neither_numba_nor_pandas(korea):
    output = run_python(
        PRINT_LARGE_LIBRARIES_AT_EXIT + "import livingness; print(livingness.open(sys.argv[1]).LR)", korea
    )
    assert output == "57059\nloaded:\n"
