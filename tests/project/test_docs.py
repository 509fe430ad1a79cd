"""Every example in the docs runs, in order, in a directory like a clone in which the demo has run."""

import re
import shlex
import shutil
import subprocess
import time

import matplotlib
import pytest

import livingness
from livingness.job.model import Job
from livingness.job.validation import iter_keys
from tests.support.helpers import CLI_COMMAND, ROOT, run_cli

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "deploy/README.md"]
BLOCK = re.compile(r'^```(python|sh|yaml title="(.*?)")\n(.*?)^```', re.MULTILINE | re.DOTALL)


def find_examples(page):
    return [
        block for block in BLOCK.findall(page.read_text()) if block[0] != "sh" or "\nlivingness " in f"\n{block[2]}"
    ]


def kill_after_first_step(arguments, directory):
    with subprocess.Popen([*CLI_COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        while len(list(directory.glob("out/study/*.zarr/steps/*/zarr.json"))) < 1 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -9


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    for directory in ("data", "configs"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    monkeypatch.chdir(tmp_path)
    assert livingness.run("configs/korea.yaml").LR == 57059
    namespace = {}
    for kind, title, text in find_examples(page):
        if title:
            (tmp_path / title).write_text(text)
        elif kind == "python":
            exec(compile(text, str(page), "exec"), namespace)
        for line in text.replace("\\\n", "").splitlines() if kind == "sh" else ():
            program, *arguments = shlex.split(line, comments=True) or [""]
            if line.endswith("# stop this one"):
                kill_after_first_step(arguments, tmp_path)
            elif program == "livingness":
                process = run_cli(*arguments)
                assert process.returncode == 0, (line, process.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_job_key_is_documented():
    text = " ".join(page.read_text() for page in PAGES)
    assert [key for key in iter_keys(Job) if not re.search(rf"[`. {{]{key.rpartition('.')[2]}[`:]", text)] == []
