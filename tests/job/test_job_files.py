import json

import jsonschema
import pytest
import yaml

from livingness import InputError, Job
from livingness.job.paths import describe_job
from livingness.job.series import expand_series
from tests.support.helpers import ROOT

MINIMAL_JOB = "input: {path: a.tif}\noutput: {path: out.zarr}\n"
CONFIGS = sorted((ROOT / "configs").glob("*.yaml"))


def load_steps(directory, text, encoding="utf-8"):
    (directory / "job.yaml").write_bytes(text.encode(encoding))
    return expand_series(directory / "job.yaml", list_dates=lambda _: ["2020-01-01", "2020-02-01"])


def test_paths_are_relative_to_the_job_file(tmp_path):
    text = "input: {path: [a.tif, 's3://b/c.tif'], clip: ../c.gpkg, mask: {path: m.tif, min: 1}}\noutput: out.zarr"
    job = load_steps(tmp_path, text)[0].job
    assert job.input.path == [str(tmp_path / "a.tif"), "s3://b/c.tif"]
    assert (job.input.clip.path, job.input.mask.path) == (str(tmp_path.parent / "c.gpkg"), [str(tmp_path / "m.tif")])
    assert job.output.path == str(tmp_path / "out.zarr")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_is_the_same_job(tmp_path, encoding):
    assert load_steps(tmp_path, MINIMAL_JOB.replace("\n", "\r\n"), encoding) == load_steps(tmp_path, MINIMAL_JOB)


def test_scalars_are_parsed_by_the_model_and_not_by_yaml(tmp_path):
    text = """
input: {path: "{month}.tif", cap: 5e3, nodata: 18446744073709551615}
method: {figure: Dark, connectivity: "8"}
zones: {path: z.gpkg, id: NO}
series: {month: [01, 08, 010, 12]}
tiles:
output: {path: out.zarr, pixels: no}
cluster: {class: dask_jobqueue.SLURMCluster, options: {cores: 4, nanny: false}}
"""
    steps = load_steps(tmp_path, text)
    job = steps[0].job
    assert (job.input.cap, job.input.nodata, job.zones.id, job.output.pixels) == (5000, [2**64 - 1], "NO", False)
    assert (job.method.figure, job.method.connectivity) == ("dark", 8)
    assert job.cluster.options == {"cores": 4, "nanny": False}
    assert [step.job.input.path[0].rpartition("/")[2] for step in steps] == ["01.tif", "08.tif", "010.tif", "12.tif"]
    assert [dict(step.keys)["month"] for step in steps] == ["01", "08", "010", 12]


@pytest.mark.parametrize("floor", ['floor: "{floor}"', "floor: {floor}", ""])
def test_a_series_fills_a_placeholder_or_sets_its_key(tmp_path, floor):
    text = f"input:\n  path: a.tif\n  {floor}\nseries: {{floor: [0, 0.5], figure: [light, dark]}}\noutput: o"
    actual = [(step.label, step.job.input.floor, step.job.method.figure) for step in load_steps(tmp_path, text)]
    assert actual == [
        ("0_light", 0, "light"),
        ("0_dark", 0, "dark"),
        ("0.5_light", 0.5, "light"),
        ("0.5_dark", 0.5, "dark"),
    ]


def test_a_label_is_one_directory_name(tmp_path):
    steps = load_steps(tmp_path, 'input: "{x}.tif"\noutput: o\nseries: {x: ["../up", "..", "zarr.json", "a b"]}')
    assert [step.label for step in steps] == ["-.-up", "--", "zarr-json", "a-b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL_JOB + "methd: {}", r"unknown key methd\. Did you mean method\?"),
        (MINIMAL_JOB + "method: {figur: dark}", r"method\.figur\. Did you mean method\.figure\?"),
        (MINIMAL_JOB + "floor: 1", r"Did you mean input\.floor\?"),
        ("input: {pth: a}\noutput: o", r"Did you mean input\.path\?"),
        ("input: a.tif", r"output\.path is missing"),
        (MINIMAL_JOB + "method: {figure: bright}", "method.figure: .*'light' or 'dark', but is 'bright'"),
        (MINIMAL_JOB + "method: dark", "method must hold keys"),
        (MINIMAL_JOB + "tiles: {size: 7}", "tiles.size: .* 8"),
        (MINIMAL_JOB + "input: b.tif", "line 3: .*input is given twice"),
        ("input:\n\tpath: a", "line 2: .*spaces, not tabs"),
        ("input:\n  path: *.tif", "quotes"),
        ('input: "C:\\Users\\a.tif"', "single quotes"),
        ("input: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "not a job"),
        ("input:\n  path:\N{NO-BREAK SPACE}a\n  floor: 1", "no-break spaces"),
        (MINIMAL_JOB + "method:\n  figure:", "method.figure is empty"),
        ("input:\n  path: a\n  floor: 0,5\noutput: o", "input.floor: .*'0,5'"),
        ("input: {path: a, floor: 0,5}\noutput: o", "decimal point"),
        ("input: {path: a, floor: .nan}\noutput: o", "input.floor"),
        ("input: {path: a, bbox: [35, 120, 40, 130]}\noutput: o", "west, south, east and north"),
        ("input: {path: a, mask: {path: b}}\noutput: o", "input.mask: say which values"),
        (MINIMAL_JOB + "zones: {path: a, cell: 3}", "exactly one of"),
        (MINIMAL_JOB + "series: {year: [2012]}", r'series\.year changes nothing.*"{year}"'),
        (MINIMAL_JOB + "series: {floor: [1, 1]}", "more than one step"),
        (MINIMAL_JOB + "series: {floor: []}", "series"),
        (MINIMAL_JOB + "cluster: {address: a, workers: 2}", "remove workers"),
        (MINIMAL_JOB + "#" * (1 << 20), "over 1 MiB"),
        ("input: " + "[" * 5000, "nested more than 20"),
        ("input: &a [*a]", "nested more than 20"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1,1]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 10}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)),
            "more than 100,000",
        ),
        (MINIMAL_JOB + f"series: {{floor: {list(range(101))}, cap: {list(range(101))}}}", "more than 10,000 steps"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_job_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_steps(tmp_path, text)


def test_a_recorded_job_holds_no_secret(tmp_path):
    text = "input: 'https://me:hunter2@127.0.0.1/a.tif?token=hunter2'\noutput: o\n"
    text += "cluster: {class: a.B, options: {key: hunter2}}"
    assert "hunter2" not in json.dumps(describe_job(load_steps(tmp_path, text)[0].job, str(tmp_path)))


def test_the_committed_schema_matches_the_model():
    assert json.loads((ROOT / "configs/job.schema.json").read_text()) == Job.model_json_schema()


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_every_config_satisfies_the_model_and_the_schema(path):
    assert expand_series(path, list_dates=lambda _: [])[0].job.output.path
    jsonschema.validate(yaml.safe_load(path.read_text()), Job.model_json_schema())
