"""Real servers on loopback: S3, HTTP, and Dask's scheduler and workers as subprocesses."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import fsspec
import psutil
import pytest

HOST = "127.0.0.1"
KEY, SECRET = "dummy-key-id", "dummy/secret-key"
TIMEOUT_SECONDS = 180


def wait_until(condition, *processes):
    """Poll `condition`, and return its first true value. Fail if one of `processes` exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert all(process.poll() is None for process in processes), "a process exited before the condition was true"
        assert time.monotonic() < deadline, f"the condition was not true within {TIMEOUT_SECONDS} s"
        time.sleep(0.01)
    return value


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def list_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    return []


def list_sockets(process):
    """Return the internet sockets of `process` and its descendants."""
    connections = []
    for member in list_process_tree(process):
        with suppress(psutil.Error):
            connections += member.net_connections()
    return connections


def list_listening_hosts(process):
    return {connection.laddr.ip for connection in list_sockets(process) if connection.status == psutil.CONN_LISTEN}


def kill_process_tree(process):
    if process.poll() is None:
        for member in list_process_tree(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def run_process(arguments, log, **options):
    """Yield a process whose output goes to the file `log`. On exit, kill it and its descendants."""
    with open(log, "a") as file:
        process = subprocess.Popen(list(map(str, arguments)), stdout=file, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        kill_process_tree(process)


def create_s3_environment(endpoint):
    """Return the variables with which no library contacts a metadata address or a public host, or reads real keys."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@contextmanager
def run_s3_server(directory):
    """Run SeaweedFS with its data in `directory`, and yield the environment variables for its clients."""
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    environment = create_s3_environment(f"http://{HOST}:{ports['s3.port']}")
    arguments = [
        *("weed", "-logtostderr", "server", "-s3", f"-dir={directory}", f"-ip={HOST}", f"-ip.bind={HOST}"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.iam=false", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=200", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    settings = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # One volume for a bucket, not seven.
    with ExitStack() as stack:
        stack.callback(_remove_sockets, ports.values())
        server = stack.enter_context(
            run_process(arguments, directory / "weed.log", cwd=directory, env=os.environ | environment | settings)
        )
        fs = create_s3_client(environment["AWS_ENDPOINT_URL"])

        def try_writing():
            with suppress(OSError):
                socket.create_connection((HOST, ports["s3.port"])).close()
                fs.makedirs("tests", exist_ok=True)
                return [fs.pipe_file(f"tests/{name}", b"ready") for name in ("first", "second")]

        wait_until(try_writing, server)
        assert list_listening_hosts(server) == {HOST}
        yield environment


def _remove_sockets(ports):
    for port in ports:
        for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            path.unlink()


def create_s3_client(endpoint):
    return fsspec.filesystem("s3", key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)


_SERVER = pytest.StashKey[dict]()


@pytest.fixture(scope="module")
def s3(tmp_path_factory, pytestconfig):
    """A file system on a running S3 server, which this process and its children reach by s3:// URLs.

    All modules share one server, because a new one accepts no second write for 15 seconds.
    """
    if not shutil.which("weed") and not os.environ.get("CI"):
        pytest.skip("SeaweedFS's weed is not on PATH")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        if _SERVER not in pytestconfig.stash:
            pytestconfig.add_cleanup((stack := ExitStack()).close)
            pytestconfig.stash[_SERVER] = stack.enter_context(run_s3_server(tmp_path_factory.mktemp("seaweed")))
        for name, value in pytestconfig.stash[_SERVER].items():
            patch.setenv(name, value)
        yield create_s3_client(os.environ["AWS_ENDPOINT_URL"])


@pytest.fixture
def prefix(s3):
    """An s3:// URL with no objects under it."""
    return f"s3://tests/{uuid.uuid4().hex}"


class FileServer(ThreadingHTTPServer):
    """Serves the files in `directory` to requests whose query string equals `query`.

    `fault(method, name, start_byte)` may return a status to respond with, or "cut" to disconnect after half the body.
    A 429 response has the header `retry_after`. Unless `has_etag` is set, no header identifies a file's version.
    `ranges` enables range requests, and `sent` counts the body bytes of GET responses.
    """

    def __init__(self, directory):
        super().__init__((HOST, 0), _Handler)
        self.directory, self.query, self.ranges, self.sent = Path(directory), "", True, 0
        self.fault = lambda method, name, start: None
        self.retry_after, self.has_etag, self.authorization = "0", True, None

    def url(self, name):
        return f"http://{HOST}:{self.server_port}/{name}" + (f"?{self.query}" if self.query else "")

    def handle_error(self, request, address):
        """Ignore the error: clients disconnect once they have the headers."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web = self.server
        name, _, query = re.sub(r"^(http://[^/]*)?/", "", self.path).partition("?")  # A proxy is sent the whole URL.
        path = web.directory / unquote(name)
        range_match = web.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        fault = web.fault(self.command, name, int(range_match[1]) if range_match else 0)
        is_denied = query != web.query or web.authorization not in (None, self.headers.get("Authorization"))
        if status := 403 if is_denied else 404 if not path.is_file() else fault != "cut" and fault:
            self.send_response(status)
            if status == 429:
                self.send_header("Retry-After", web.retry_after)
            self.end_headers()
            return
        data = path.read_bytes()[slice(int(range_match[1]), int(range_match[2]) + 1) if range_match else slice(None)]
        self.send_response(206 if range_match else 200)
        self.send_header("Content-Length", str(len(data)))
        if web.has_etag:
            self.send_header("ETag", str(path.stat().st_mtime_ns))
        self.end_headers()
        if self.command == "GET":
            web.sent += len(data)
            self.wfile.write(data[: len(data) // 2] if fault else data)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tmp_path):
    with FileServer(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


class DaskProcesses(ExitStack):
    """`dask scheduler`, and any number of `dask worker`, all logging to one file."""

    def __init__(self, directory, *options):
        """`options` are passed to every process."""
        super().__init__()
        directory.mkdir(exist_ok=True)
        self.directory, self._options = directory, options
        self.file, self.log = directory / "scheduler.json", directory / "dask.log"
        self.scheduler = self._start("scheduler", "--port", 0)

    def _start(self, role, *options, **environment):
        # The modules behind the `dask` command, which would import every other subcommand first.
        arguments = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--scheduler-file", self.file]
        arguments += ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0", *self._options, *options]
        environment = os.environ | {"TMPDIR": str(self.directory)} | environment
        return self.enter_context(run_process(arguments, self.log, env=environment))

    def start_worker(self, *options, **environment):
        return self._start("worker", "--no-nanny", "--nthreads", 1, *options, **environment)

    @property
    def address(self):
        match = wait_until(lambda: self.file.exists() and re.search(r'"address": "(.+?)"', self.file.read_text()))
        return match[1]
