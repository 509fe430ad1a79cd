"""A loopback proxy that delays each HTTP request, as a cloud's object store does, and counts the requests."""

import asyncio
import multiprocessing
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

HOST = "127.0.0.1"
CLOUD_LATENCY_SECONDS = 0.03
BUFFER_BYTES = 1 << 20
_REQUEST_PREFIXES = (b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")


class Proxy(NamedTuple):
    endpoint: str
    request_counter: Any
    """Its `value` is the number of requests so far."""


@contextmanager
def run_latency_proxy(target_port: int, delay_seconds: float, host: str = HOST) -> Iterator[Proxy]:
    """Run the proxy on `host` for the loopback server on `target_port`, in a process of its own."""
    context = multiprocessing.get_context("spawn")
    with socket.create_server((host, 0), backlog=1024) as listener:
        proxy = Proxy(f"http://{host}:{listener.getsockname()[1]}", context.RawValue("q"))
        process = context.Process(target=_serve, args=(listener, target_port, delay_seconds, proxy.request_counter))
        process.start()
        try:
            yield proxy
        finally:
            process.kill()


@contextmanager
def run_cloud_storage(host: str = HOST) -> Iterator[Proxy]:
    """Run SeaweedFS, whose `weed` must be on PATH, behind the proxy. This process's S3 clients then use the proxy."""
    from benchmarks.inputs import BENCH_DIRECTORY
    from tests.support.services import create_s3_environment, run_s3_server

    BENCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BENCH_DIRECTORY) as directory, run_s3_server(Path(directory)) as environment:
        port = int(environment["AWS_ENDPOINT_URL"].rpartition(":")[2])
        with (
            run_latency_proxy(port, CLOUD_LATENCY_SECONDS, host) as proxy,
            mock.patch.dict(os.environ, create_s3_environment(proxy.endpoint)),
        ):
            yield proxy


def _serve(listener: socket.socket, target_port: int, delay_seconds: float, request_counter: Any) -> None:
    async def relay(source: asyncio.StreamReader, target: asyncio.StreamWriter, is_upstream: bool) -> None:
        with suppress(OSError):
            while data := await source.read(BUFFER_BYTES):
                if is_upstream and data.startswith(_REQUEST_PREFIXES):
                    request_counter.value += 1
                    await asyncio.sleep(delay_seconds)
                target.write(data)
                await target.drain()
        target.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        target_reader, target_writer = await asyncio.open_connection(HOST, target_port, limit=BUFFER_BYTES)
        await asyncio.gather(relay(reader, target_writer, True), relay(target_reader, writer, False))

    async def accept_connections() -> None:
        await (await asyncio.start_server(connect, sock=listener, limit=BUFFER_BYTES)).serve_forever()

    asyncio.run(accept_connections())
