"""Input, checkpoints and output on emulators of Google Cloud Storage and Azure Blob Storage, on loopback."""

import base64
import shutil
import socket
import sys
from contextlib import suppress

import fsspec
import pytest

import livingness
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import StoreInUseError
from tests.support.helpers import assert_stores_equal, make_test_image, write_raster
from tests.support.services import HOST, find_free_ports, run_process, wait_until

pytestmark = pytest.mark.slow


class Interrupt(BaseException):
    pass


def configure_gcs(port, patch):
    """Return the emulator's command, after setting the options with which gcsfs looks for no real credentials."""
    patch.setenv("STORAGE_EMULATOR_HOST", f"http://{HOST}:{port}")
    patch.setenv("GCE_METADATA_HOST", f"{HOST}:{port}")
    patch.setenv("NO_GCE_CHECK", "true")
    patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # The emulator has no gRPC control API.
    patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    pytest.importorskip("gcsfs")
    pytest.importorskip("gcp_storage_emulator")
    return [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", HOST, "--port", port, "--in-memory"]


def configure_azure(port, patch):
    pytest.importorskip("adlfs")
    if not shutil.which("azurite-blob"):
        pytest.skip("Azurite's azurite-blob is not on PATH")
    key = base64.b64encode(b"dummy-account-key").decode()
    endpoint = f"DefaultEndpointsProtocol=http;BlobEndpoint=http://{HOST}:{port}/dummy"
    patch.setenv("AZURITE_ACCOUNTS", f"dummy:{key}")
    patch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"{endpoint};AccountName=dummy;AccountKey={key}")
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    return ["azurite-blob", "--blobHost", HOST, "--blobPort", port, *options]


@pytest.fixture(params=["gs", "az"])
def bucket(request, tmp_path, monkeypatch):
    (port,) = find_free_ports(1)
    command = {"gs": configure_gcs, "az": configure_azure}[request.param](port, monkeypatch)

    def is_listening():
        with suppress(OSError), socket.create_connection((HOST, port)):
            return True

    with run_process(command, tmp_path / "emulator.log", cwd=tmp_path) as emulator:
        wait_until(is_listening, emulator)
        fsspec.filesystem(request.param).mkdir("tests")
        yield f"{request.param}://tests"


def test_run_resumes_overwrites_and_matches_the_local_store(bucket, tmp_path, caplog):
    path = write_raster(tmp_path / "lights.tif", make_test_image(5, (128, 160)))
    Directory(bucket).write("input/lights.tif", path.read_bytes())
    job = {"input": f"{bucket}/input/*.tif", "tiles": {"size": 96}, "output": f"{bucket}/out.zarr"}

    def interrupt_gathering(title, done_count, task_count):
        if title == "Gathering":
            with pytest.raises(StoreInUseError):
                livingness.run(job)
            raise Interrupt

    with pytest.raises(Interrupt):
        livingness.run(job, progress=interrupt_gathering)
    with caplog.at_level("INFO", "livingness"):
        livingness.run(job)
        assert "Resumed: reused" in caplog.text
        livingness.run(job)
        assert "is finished: nothing to compute" in caplog.text
    for sections in ({}, {"method": {"connectivity": 8}, "output": {"path": job["output"], "pixels": False}}):
        if sections:
            livingness.run(job | sections, overwrite=True)
        local_output = {"path": tmp_path / "local.zarr", "pixels": not sections}
        livingness.run(job | sections | {"input": path, "output": local_output}, overwrite=True)
        assert livingness.open(job["output"]).verify().ok
        assert_stores_equal(job["output"], local_output["path"])
        remote_names = Directory(job["output"]).list_file_sizes().keys()
        assert remote_names == Directory(str(local_output["path"])).list_file_sizes().keys()
