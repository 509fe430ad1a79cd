"""Cut one of two workers off the network for 30 s during a run, and compare the store with a local run's.

The scheduler with the driver, each worker, and the object store have network namespaces of their own, and each worker
has private temporary directories. This needs root, iproute2, and SeaweedFS's `weed` on PATH.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

import fsspec

import livingness
from benchmarks import inputs
from benchmarks.inputs import BENCH_DIRECTORY, ROOT
from benchmarks.latency import run_cloud_storage
from benchmarks.measure import CLI_PATH, STORE_PATH, measure_run, write_job_file
from livingness.filesystem.directory import Directory
from livingness.store.schema import CHECKSUMS_KEY
from tests.support.services import create_s3_environment, kill_process_tree

ADDRESSES = {"storage": "10.77.0.1", "driver": "10.77.0.2", "worker1": "10.77.0.3", "worker2": "10.77.0.4"}
SCHEDULER_URL = f"tcp://{ADDRESSES['driver']}:8786"
INPUT_URL, OUTPUT_URL = "s3://tests/input.tif", "s3://tests/output.zarr"
CUT_STAGE, CUT_SECONDS = "Splitting level 0", 30
NAMESPACE_PREFIX = f"livingness{os.getpid()}-"


def run_ip(*arguments: str, host: str | None = None) -> None:
    subprocess.run(["ip", *(("-n", NAMESPACE_PREFIX + host) if host else ()), *arguments], check=True)


def create_network(stack: ExitStack) -> None:
    """Connect a namespace for each host to a bridge in a further one. None has a route to this machine's network."""
    for host in ("switch", *ADDRESSES):
        run_ip("netns", "add", NAMESPACE_PREFIX + host)
        stack.callback(run_ip, "netns", "delete", NAMESPACE_PREFIX + host)
        run_ip("link", "set", "lo", "up", host=host)
    run_ip("link", "add", "bridge0", "up", "type", "bridge", host="switch")
    for host, address in ADDRESSES.items():
        run_ip("link", "add", host, "type", "veth", "peer", "eth0", "netns", NAMESPACE_PREFIX + host, host="switch")
        run_ip("link", "set", host, "master", "bridge0", "up", host="switch")
        run_ip("address", "add", f"{address}/24", "dev", "eth0", host=host)
        run_ip("link", "set", "eth0", "up", host=host)


def start_process(stack: ExitStack, host: str, *arguments: Any, **options: Any) -> subprocess.Popen[str]:
    command = ["ip", "netns", "exec", NAMESPACE_PREFIX + host, *map(str, arguments)]
    process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, text=True, **options))
    stack.callback(kill_process_tree, process)
    return process


def serve_storage() -> None:
    """Print the endpoint of a store that holds the input. Compare the output once standard input closes."""
    with run_cloud_storage(ADDRESSES["storage"]) as proxy:
        fsspec.filesystem("s3").put_file(inputs.prepare_continent(), INPUT_URL)
        print(proxy.endpoint, flush=True)
        sys.stdin.read()
        livingness.open(OUTPUT_URL).verify()  # Every chunk matches its checksum, so equal checksums mean equal bytes.
        remote, local = (
            json.loads(Directory(str(url)).read("zarr.json"))["attributes"] for url in (OUTPUT_URL, STORE_PATH)
        )
        sys.exit(any(remote[key] != local[key] for key in (CHECKSUMS_KEY, "scores")))


def run_with_partition() -> None:
    measure_run(inputs.prepare_continent())
    with ExitStack() as stack:
        create_network(stack)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        storage: Any = start_process(stack, "storage", sys.executable, "-m", __spec__.name, "storage", **pipes)
        os.environ.update(create_s3_environment(storage.stdout.readline().strip()))
        for host in ("driver", "worker1", "worker2"):
            role = ("dask_scheduler",) if host == "driver" else ("dask_worker", SCHEDULER_URL, "--nthreads", 1)
            # `ip netns exec` gives each process a mount namespace, in which this hides the driver's files.
            hide_files = 'mount -t tmpfs none "$0" && TMPDIR="$0" exec "$@"'
            dask = (sys.executable, "-m", f"distributed.cli.{role[0]}", *role[1:], "--host", ADDRESSES[host])
            options = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
            start_process(
                stack, host, "sh", "-c", hide_files, BENCH_DIRECTORY, *dask, *options, stderr=subprocess.DEVNULL
            )
        time.sleep(10)  # Both workers should have joined when the first stage is divided among them.
        job_path = write_job_file(INPUT_URL, output=OUTPUT_URL, cluster={"address": SCHEDULER_URL, "timeout": 120})
        start_time, was_cut = time.perf_counter(), False
        driver: Any = start_process(
            stack, "driver", CLI_PATH, "run", job_path, "--json", stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        for line in driver.stderr:
            print(f"{time.perf_counter() - start_time:5.1f} s  {line}", end="", file=sys.stderr)
            if line.startswith(CUT_STAGE) and not was_cut:
                was_cut = True
                time.sleep(1)
                run_ip("link", "set", "worker2", "nomaster", host="switch")  # Packets are lost without an error.
                time.sleep(CUT_SECONDS)
                run_ip("link", "set", "worker2", "master", "bridge0", host="switch")
        if driver.wait() or not was_cut:
            sys.exit(f"The run ended with exit status {driver.returncode}")
        seconds, result = time.perf_counter() - start_time, json.load(driver.stdout)
        storage.stdin.close()
        if storage.wait():
            sys.exit("The store differs from the local run's")
        print(f"LR {result['LR']:,} after {seconds:.0f} s. The store equals the local run's.")


if __name__ == "__main__":
    serve_storage() if sys.argv[1:] == ["storage"] else run_with_partition()
