"""Send signals to runs at random moments, resume them, and count the results that differ. That count must be 0.

Every third run writes to a local SeaweedFS server, whose `weed` must be on PATH.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import CLI_PATH, STORE_PATH, measure_cli, write_job_file
from livingness.filesystem.directory import Directory
from livingness.filesystem.lease import LOCK_FILE, OWNER_FILE_PREFIX, WORK_DIRECTORY
from tests.support.services import run_s3_server

POLL_SECONDS = 0.005


class InterruptedJob:
    """The sample job with the output `url`, its uninterrupted result, and the counts of its runs and signals."""

    def __init__(self, name: str, url: str) -> None:
        self.name, self.store, self.work_directory = name, Directory(url), Directory(url) / WORK_DIRECTORY
        zones = {"path": inputs.SAMPLE.with_name("korea_zones.geojson")}
        path = write_job_file({"path": inputs.SAMPLE}, tiles={"size": 300}, zones=zones, output=url)
        self.job_path = path.rename(path.with_name(f"kills-{name}.yaml"))
        self.signals_by_stage: Counter[str] = Counter()
        self.run_count = self.repeated_count = self.differing_count = 0
        self.store.remove("")
        measure_cli("run", self.job_path, "--quiet")
        self.expected_files = self.read_files()
        self.store.remove("")
        process, start_time = self.start_run(), time.perf_counter()
        process.communicate()
        self.run_seconds = time.perf_counter() - start_time

    def read_files(self) -> dict[str, bytes]:
        names = list(self.store.list_file_sizes())
        return dict(zip(names, self.store.map(self.store.read, names), strict=True))

    def get_lease_owner(self) -> str | None:
        if self.store.is_local:
            return next(
                (name for name in self.work_directory.list_entries() if name.startswith(OWNER_FILE_PREFIX)), None
            )
        with suppress(FileNotFoundError):
            return json.loads(self.work_directory.read(LOCK_FILE))["owner"]
        return None

    def start_run(self) -> subprocess.Popen[bytes]:
        """Start a run and wait until it holds the lease. Before that, it has written nothing."""
        previous_owner = self.get_lease_owner()
        process = subprocess.Popen([CLI_PATH, "run", self.job_path], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        while process.poll() is None and self.get_lease_owner() in (None, previous_owner):
            time.sleep(POLL_SECONDS)
        return process

    def interrupt_and_resume(self, rng: random.Random) -> None:
        self.store.remove("")
        signal_count = 0
        for _ in range(rng.choice([1, 1, 2, 4])):
            process = self.start_run()
            time.sleep(rng.uniform(0, self.run_seconds))
            signal_number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
            process.send_signal(signal_number)
            _, stderr = process.communicate()
            if b"Traceback" in stderr or process.returncode not in (0, 130, -signal_number):
                sys.exit(f"{signal_number.name} caused exit status {process.returncode}:\n{stderr.decode()}")
            if self.work_directory.list_entries():
                lines = [line for line in stderr.decode().splitlines() if "/" in line and "://" not in line]
                self.signals_by_stage[lines[-1].partition(":")[0].split(" level")[0] if lines else "Starting"] += 1
                signal_count += 1
        measure_cli("run", self.job_path, "--quiet")
        self.run_count += 1
        self.repeated_count += signal_count > 1
        self.differing_count += self.read_files() != self.expected_files

    def print_counts(self) -> None:
        print(
            f"{self.name}: {self.signals_by_stage.total()} signals to {self.run_count} runs, "
            f"{self.repeated_count} of them interrupted more than once: {self.differing_count} differ"
        )
        print(f"  Signals by current stage: {dict(self.signals_by_stage)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="the minimum number of signals to send")
    parser.add_argument("--seed", type=int, default=0, help="the random seed")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # The children of a background shell job ignore SIGINT.
    rng = random.Random(arguments.seed)
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as directory, run_s3_server(Path(directory)) as environment:
        os.environ.update(environment)
        local, remote = InterruptedJob("local", str(STORE_PATH)), InterruptedJob("s3", "s3://tests/result.zarr")
        while local.signals_by_stage.total() + remote.signals_by_stage.total() < arguments.kills:
            for job in (remote, local, local):
                job.interrupt_and_resume(rng)
    for job in (local, remote):
        job.print_counts()
    sys.exit(bool(local.differing_count + remote.differing_count))


if __name__ == "__main__":
    main()
