"""The identity of a job step: everything that determines its result, in the form that a store records."""

import json
from collections.abc import Mapping
from typing import Any

import xxhash

from livingness.filesystem.identity import FileIdentity
from livingness.geo.georeference import Georeference
from livingness.job.model import Job
from livingness.job.paths import describe_job
from livingness.sources.raster import Raster
from livingness.sources.tokens import get_token

Identity = dict[str, Any]
"""The job's settings by dotted key, with a `token` for each section that has an array or geometries, and:

- `files`: the name, size and version of each file, for error messages and for comparison with format 1;
- `digests`: each file's content digest, in the same order;
- `resolved`: the values that the readers derived from the files and their sidecars.
"""
_FILE_KEYS = {"files", "digests", "resolved"}


def compute_identity(job: Job, raster: Raster, files: Mapping[str, FileIdentity]) -> Identity:
    """Return the identity of `job` on `raster`. `files` has every input file by URL."""
    settings = _flatten_settings(
        {key: value for key, value in describe_job(job, job.output.path).items() if key != "tiles"}
    )
    for key, source in job.iter_objects():
        settings[f"{key}.token"] = f"{settings.get(f'{key}.token', '')} {get_token(source)}".strip()
    band_descriptions = [
        [window, band.selected_path, band.dtype.name, band.validity.describe(), band.reader.describe()]
        for band, window in raster.band_windows
    ]
    if raster.composite:  # The files' names decide which mask is whose, and a composite's own scale is always 1.
        urls = {url: index for index, url in enumerate(files)}
        for description, band in zip(band_descriptions, raster.bands, strict=True):
            description.append([[urls[url] for url in band.files], str(band.scale), str(band.offset)])
    elif raster.value_limits.truncation:
        band_descriptions.append([*map(str, raster.value_limits.truncation)])
    resolved = {
        "nodata": raster.first_band.validity.describe(),
        "scale": float(raster.first_band.scale),
        "offset": float(raster.first_band.offset),
        "geotransform": list(raster.georef.transform),
        "CRS": raster.georef.crs,
        "layers": _hash_json(band_descriptions),
    }
    return {key: value for key, value in settings.items() if not key.endswith((".path", ".store"))} | {
        "files": [[file.name, *file.status] for file in files.values()],
        "digests": [file.digest for file in files.values()],
        "resolved": resolved,
    }


def compute_fingerprint(identity: Identity, *other_values: Any) -> str:
    """Return a hash of `other_values` and of the parts of `identity` that `find_differences` compares exactly."""
    resolved = {key: value for key, value in identity["resolved"].items() if key != "CRS"}
    return _hash_json([identity | {"files": None, "resolved": resolved}, *other_values])


def find_differences(old: Identity, new: Identity) -> list[str]:
    """Return a phrase for each way in which `new` differs from `old`, which may be of format 1."""
    differences = [
        f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in sorted((old.keys() | new.keys()) - _FILE_KEYS)
        if old.get(key) != new.get(key)
    ]
    differences += _compare_files(old, new)
    return differences or _compare_resolved(old.get("resolved", {}), new["resolved"])


def _compare_files(old: Identity, new: Identity) -> list[str]:
    old_files, new_files = ([(name, repr(status)) for name, *status in identity["files"]] for identity in (old, new))
    if "digests" not in old:  # Format 1 has no digests, and omits some of the sidecars and nested members.
        old_names = {name for name, _ in old_files}
        suffixes = {name.rpartition(".")[2] for name in old_names}
        has_vrt = "vrt" in suffixes
        new_files = [
            file
            for file in new_files
            if file[0] in old_names or (file[0].rpartition(".")[2] in suffixes and not has_vrt)
        ]
    elif old["digests"] == new["digests"]:
        return []
    else:
        old_files, new_files = (
            [(file[0], digest) for file, digest in zip(identity["files"], identity["digests"], strict=True)]
            for identity in (old, new)
        )
    removed, added = ({name for name, _ in {*a} - {*b}} for a, b in ((old_files, new_files), (new_files, old_files)))
    changes = {"has been modified": removed & added, "is new": added - removed, "is no longer read": removed - added}
    differences = [f"{name} {change}" for change, names in changes.items() for name in sorted(names)]
    return differences or (["the order of the files has changed"] if old_files != new_files else [])


def _compare_resolved(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    differences = [
        f"the input's {key} has changed from {old[key]} to {new[key]}"
        for key in old
        if key not in ("CRS", "layers") and old[key] != new[key]
    ]
    # Another version of PROJ may spell one CRS differently.
    if old and not Georeference(0, 0, crs=old["CRS"]).has_same_crs(new["CRS"]):
        differences.append("the input's CRS has changed")
    if old and not differences and old["layers"] != new["layers"]:
        differences.append("the nodata, mask, colors, position or sampled pixels of an input file have changed")
    return differences


def _flatten_settings(section: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in section.items():
        settings |= _flatten_settings(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return settings


def _hash_json(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())
