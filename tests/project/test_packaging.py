"""The package as users get it, run outside the checkout. Its dependencies are this environment's."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.helpers import KOREA, ROOT, write_job

pytestmark = pytest.mark.slow


def run_pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


@pytest.fixture
def source(tmp_path):
    directory = tmp_path / "source"
    shutil.copytree(ROOT / "pipeline", directory / "pipeline", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    return directory


def run_installed(site, *arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(site)} | environment
    options = {"cwd": site.parent, "env": environment, "check": True, "capture_output": True, "text": True}
    module_path = subprocess.run(
        [sys.executable, "-c", "import livingness; print(livingness.__file__)"], **options
    ).stdout
    assert module_path.startswith(str(site))
    return subprocess.run([site / "bin/livingness", *map(str, arguments)], **options).stdout


def test_a_wheel_runs_a_job_where_no_compile_cache_can_be_written(source, tmp_path):
    run_pip("wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    site = tmp_path / "site"
    run_pip("install", "--no-deps", "--no-compile", "--target", site, *tmp_path.glob("*.whl"))
    for package in site.glob("livingness/**/__init__.py"):
        package.with_name("__pycache__").touch()  # A file in place of the directory stops even root.
    unwritable_environment = {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull, "NUMBA_CACHE_DIR": ""}
    result = run_installed(site, "run", write_job(tmp_path, input=KOREA), "--json", **unwritable_environment)
    assert json.loads(result)["LR"] == 57059
    assert not list(site.rglob("*.nbi"))
    unpacked = {path.relative_to(site) for path in site.glob("livingness/**/*.*")}
    assert unpacked == {path.relative_to(source / "pipeline") for path in source.glob("pipeline/**/*.*")}


def test_it_installs_from_a_git_url(source, tmp_path, korea):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run([*git, *arguments], check=True)
    run_pip("install", "--no-deps", "--no-compile", "--target", tmp_path / "site", f"git+{source.as_uri()}")
    assert run_installed(tmp_path / "site", "show", korea).startswith("LR 57059")
