"""Describes the released interface of the installed package. `python -m tests.project.interface` prints it."""

import hashlib
import inspect
import json
import tempfile
from pathlib import Path

import numpy as np
import typer
import xarray
from typer.testing import CliRunner

import livingness
from livingness.cli.commands import app

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "data/sample"


def list_json_keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in list_json_keys(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {key for name, item in items for key in (prefix + name, *list_json_keys(item, f"{prefix}{name}."))}


def list_job_keys(schema, definitions, prefix=""):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    keys = {key for option in schema.get("anyOf", ()) for key in list_job_keys(option, definitions, prefix)}
    for name, child in schema.get("properties", {}).items():
        keys |= {prefix + name, *list_job_keys(child, definitions, f"{prefix}{name}.")}
    return keys


def list_python_names():
    members = {name: getattr(livingness, name) for name in livingness.__all__}
    members |= {f"Result.{name}": member for name, member in vars(livingness.Result).items() if name[0] != "_"}
    return set(members) | {
        f"{name}({parameter.name})"
        for name, member in members.items()
        if inspect.isfunction(member)
        for parameter in inspect.signature(member).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD and parameter.name != "self"
    }


def describe_store(path):
    """List each array with its type and dimensions and, for integers, a hash of its values."""
    for node in xarray.open_datatree(path, engine="zarr", mask_and_scale=False).subtree:
        yield from (f"{node.path} attribute {name}" for name in node.attrs)
        for name, variable in node.variables.items():
            is_exact = variable.dtype.kind in "iub"
            digest = hashlib.sha256(np.ascontiguousarray(variable).tobytes()).hexdigest()[:16] if is_exact else ""
            yield f"{node.path}/{name} {variable.dtype} {' '.join(variable.dims)} {digest}".strip()


def describe_interface(directory):
    """Return sorted lists of strings by subject. `directory` receives a store of the sample."""
    raster, store, job_path = SAMPLE_DIRECTORY / "korea_viirs.tif", directory / "out.zarr", directory / "job.yaml"
    zones = {"path": str(SAMPLE_DIRECTORY / "korea_zones.geojson")}
    job_path.write_text(json.dumps({"input": str(raster), "zones": zones, "output": str(store)}))
    command_lines = [
        *(["score", raster], ["score", raster, raster], ["plan", job_path], ["run", job_path], ["show", store]),
        *(["upwrite", store], ["similar", store, "--at", 127, 37.5], ["skeleton", store, "--nodes", 20]),
        ["corridors", store, "--bbox", "126.5,37,129.5,38.7"],
    ]
    json_keys = set()
    for arguments in command_lines:
        output = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False).stdout
        json_keys |= list_json_keys(json.loads(output), f"{arguments[0]}: ")
    schema = livingness.Job.model_json_schema()
    commands = typer.main.get_command(app).commands
    subjects = {
        "flags": {
            f"{name} {flag}" for name, command in commands.items() for each in command.params for flag in each.opts
        },
        "job keys": list_job_keys(schema, schema["$defs"]),
        "json keys": json_keys,
        "python names": list_python_names(),
        "store": set(describe_store(store)),
    }
    return {subject: sorted(names) for subject, names in subjects.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(json.dumps(describe_interface(Path(temporary_directory)), indent=0))
