import signal

import pytest

import livingness
from tests.support.helpers import KOREA, KOREA_ZONES


@pytest.fixture(autouse=True)
def restore_sigint_handler():
    """A shell's background job ignores SIGINT, as do its subprocesses. dask-jobqueue replaces the handler."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def korea(tmp_path_factory):
    """The path of a finished store of the sample, with zones. Copy it before modifying it."""
    path = tmp_path_factory.mktemp("korea") / "korea.zarr"
    livingness.run({"input": KOREA, "tiles": {"size": 1024}, "zones": {"path": KOREA_ZONES}, "output": path})
    return path
