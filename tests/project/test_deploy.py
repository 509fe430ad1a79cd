"""The files in deploy/ agree with the package and with their jobs in configs/."""

import os
import re
import shutil
import signal
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from livingness.job.series import expand_series
from livingness.version import __version__
from tests.support.helpers import ROOT
from tests.support.services import run_process, wait_until

DEPLOY = ROOT / "deploy"


def load_config(name):
    (step,) = expand_series(ROOT / f"configs/{name}.yaml", list)
    return step.job


def test_every_dependency_is_pinned_within_its_range():
    lines = (DEPLOY / "requirements.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pins = dict(line.split("==") for line in lines)
    document = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = document["project"]
    requirements = (
        project["dependencies"] + project["optional-dependencies"]["s3"] + document["build-system"]["requires"]
    )
    for requirement in map(Requirement, requirements):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_image_is_not_root_and_copies_only_what_the_context_holds():
    text = (DEPLOY / "Dockerfile").read_text()
    assert re.findall(r"^USER (.*)", text, re.M) == ["1000"]
    copied = {source for line in re.findall(r"^COPY (.*) \S+$", text, re.M) for source in line.split()}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / source).exists() for source in copied)


def test_compose_publishes_only_the_store_and_only_on_loopback():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    assert {name: each["ports"] for name, each in services.items() if "ports" in each} == {
        "store": ["127.0.0.1:8333:8333"]
    }
    job = load_config("compose")
    assert job.cluster.address in services["worker"]["command"]
    assert f"makedirs('{job.output.path.split('/')[2]}'" in services["bucket"]["command"][-1]


def test_the_kubernetes_job_restarts_and_needs_no_disk():
    manifest, _ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    pod, cluster = manifest["spec"]["job"]["spec"], manifest["spec"]["cluster"]["spec"]
    assert pod["restartPolicy"] == "OnFailure"
    assert pod["containers"][0]["image"].endswith(f":{__version__}")
    assert cluster["scheduler"]["service"]["selector"]["dask.org/cluster-name"] == manifest["metadata"]["name"]
    job = load_config("kubernetes")
    assert job.input.path[0].startswith("s3://") and job.output.path.startswith("s3://")


def test_every_worker_gets_an_explicit_memory_limit():
    from dask_jobqueue.slurm import SLURMJob

    command = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["worker"]["command"]
    assert command[command.index("--memory-limit") + 1] == "${LIVINGNESS_WORKER_MEMORY:-4GiB}"
    manifest, _ = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    (container,) = manifest["spec"]["cluster"]["spec"]["worker"]["spec"]["containers"]
    arguments = container["args"]
    assert arguments[arguments.index("--memory-limit") + 1] == container["resources"]["limits"]["memory"] + "B"
    options = load_config("slurm-jobqueue").cluster.options | {"log_directory": None}
    assert "--memory-limit 2.00GiB" in SLURMJob("tls://127.0.0.1:1", **options).job_script()


def test_the_slurm_jobs_name_the_sample_and_options_that_jobqueue_takes():
    from dask_jobqueue.slurm import SLURMJob

    assert all(os.path.exists(load_config(name).input.path[0]) for name in ("slurm", "slurm-jobqueue"))
    options = load_config("slurm-jobqueue").cluster.options | {"log_directory": None}
    assert "#SBATCH -t 01:00:00" in SLURMJob("tls://127.0.0.1:1", **options).job_script()


@pytest.mark.skipif(not shutil.which("bash") or os.name != "posix", reason="needs bash")
@pytest.mark.parametrize(
    ("sent", "restarts", "requeued"), [("SIGUSR1", 0, True), ("SIGUSR1", 20, False), ("SIGTERM", 0, False)]
)
def test_the_slurm_script_stops_the_run_and_requeues_at_the_time_limit(tmp_path, sent, restarts, requeued):
    mock_commands = {
        "livingness": 'trap "sleep 0.1; exit 130" TERM; echo "$@" > started; while true; do sleep 0.02; done',
        "scontrol": 'echo "$@" > requeued',
    }
    for name, body in mock_commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(restarts), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with run_process(
        ["bash", DEPLOY / "slurm.sbatch", "job.yaml"], tmp_path / "log", cwd=tmp_path, env=slurm
    ) as script:
        wait_until((tmp_path / "started").exists, script)
        script.send_signal(getattr(signal, sent))
        assert script.wait() == 130
    assert (tmp_path / "started").read_text() == "run job.yaml\n"
    assert [path.read_text() for path in tmp_path.glob("requeued")] == ["requeue 7\n"] * requeued
