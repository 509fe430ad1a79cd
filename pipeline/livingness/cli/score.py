"""The `score` command."""

import csv
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from typer import Option

from livingness.cli.arguments import JsonFlag, QuietFlag, parse_numbers, split_list
from livingness.cli.score_inputs import ScoreInputs, expand_directories
from livingness.cli.summary import format_ranking, format_result, print_json
from livingness.cli.terminal import show_progress
from livingness.errors import InputError, redact_url
from livingness.method.scores import SCORE_DESCRIPTIONS

log = logging.getLogger("livingness")
_JsonObject = dict[str, Any]


def print_scores(
    rasters: Annotated[
        list[str], typer.Argument(help="Files, URLs or directories of images. A quoted glob is one mosaic.")
    ],
    figure: Annotated[str, Option(metavar="light|dark|both", help="Above the mean, or the rest.")] = "light",
    connectivity: Annotated[int | None, Option(metavar="4|8", help="Default 4.")] = None,
    size: Annotated[str | None, Option(metavar="sqrt_area|area", help="A child's size. Default sqrt_area.")] = None,
    breaks: Annotated[str | None, Option(metavar="average|each", help="Head/tail breaks 2.0 (default) or 1.0.")] = None,
    root_threshold: Annotated[float | None, Option(help="Cut the root at this value, not at its mean.")] = None,
    member: Annotated[str | None, Option(metavar="GLOB", help="Within a .zip, .tar or .tgz archive.")] = None,
    variable: Annotated[str | None, Option(help="Of an HDF5, NetCDF or Zarr file.")] = None,
    band: Annotated[int | None, Option(help="Counted from 1.")] = None,
    time: Annotated[str | None, Option(metavar="DATE", help="On the file's time axis.")] = None,
    product: Annotated[str | None, Option(help="vnl, viirs-monthly, black-marble or dmsp.")] = None,
    nodata: Annotated[list[str] | None, Option(metavar="V,V", help="Invalid stored values, or [] for none.")] = None,
    mask: Annotated[str | None, Option(metavar="YAML", help="Such as '{path: cf_cvg.tif, min: 1}'.")] = None,
    composite: Annotated[str | None, Option(metavar="median|mean", help="Over a glob's files, or dates.")] = None,
    truncate: Annotated[bool, Option("--truncate", help="Drop the fraction of each value.")] = False,
    floor: Annotated[float | None, Option(help="Values below this become 0.")] = None,
    cap: Annotated[float | None, Option(help="Values above this become this.")] = None,
    bbox: Annotated[str | None, Option(metavar="W,S,E,N", help="In degrees.")] = None,
    clip: Annotated[str | None, Option(metavar="FILE", help="Polygons outside which pixels are invalid.")] = None,
    exclude: Annotated[list[str] | None, Option(metavar="FILE", help="Polygons whose pixels are invalid.")] = None,
    crs: Annotated[str | None, Option(help="For a file without one, such as EPSG:4326.")] = None,
    tile_size: Annotated[int | None, Option(help="Pixels along a tile's side. It does not affect results.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Threads. Default: one per core.")] = None,
    plot: Annotated[Path | None, Option(metavar="OUT.png", help="Draw what was taken as figure.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file of --plot.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print a CSV table, or with --csv OUT.csv write it.")] = False,
    as_json: JsonFlag = False,
    quiet: QuietFlag = False,
) -> None:
    """Score rasters of any size, without a store. Several are ranked."""
    if rasters[0].lower().endswith((".yaml", ".yml")):
        raise InputError(f"{rasters[0]} is a job file, not a raster. Use `livingness run`.")
    table_paths = [path for path in rasters[1:] if as_csv and path.lower().endswith(".csv")][-1:]
    if as_csv and as_json and not table_paths:
        raise InputError("--csv and --json both print to standard output. Give one, or a file: --csv OUT.csv.")
    options: dict[str, Any] = {"connectivity": connectivity, "size": size, "breaks": breaks}
    options |= {"variable": variable, "band": band, "time": time, "product": product, "floor": floor, "cap": cap}
    options |= {"member": member, "crs": crs, "tile_size": tile_size, "workers": workers}
    options |= {
        "root_threshold": root_threshold,
        "truncate": truncate,
        "nodata": nodata and split_list(",".join(nodata)),
        "bbox": parse_numbers("--bbox", bbox),
        "mask": mask and _parse_yaml("--mask", mask),
        "composite": _parse_shorthand("--composite", composite),
        "clip": _parse_shorthand("--clip", clip),
        "exclude": exclude if len(exclude or ()) != 1 else _parse_shorthand("--exclude", (exclude or [])[0]),
    }
    options = {name: value for name, value in options.items() if value is not None}
    figures = ["light", "dark"] if figure.strip().lower() == "both" else [figure.strip().lower()]
    inputs = expand_directories([path for path in rasters if path not in table_paths])
    if composite and len(inputs.paths) > 1:  # The shell has expanded a glob, or the dates are in a directory.
        raise InputError(
            f"--composite combines the files of one argument, and there are {len(inputs.paths):,}. "
            "Give one glob in quotes, such as 'months/*.tif'."
        )
    with ExitStack() as stack:
        from livingness.filesystem.atomic_write import stage_target

        if table_paths:
            staged_table_path = stack.enter_context(stage_target(Path(table_paths[0]), False, _refuse_existing_table))
        if plot:
            from livingness.cli import score_plot

            score_plot.validate_plot(plot, len(inputs.paths))
            refuse_input = partial(score_plot.refuse_input_target, inputs.paths)
            plot_path = stack.enter_context(stage_target(plot, overwrite, refuse_input))
        with show_progress(quiet, log_progress=False) as progress:
            results = _score_inputs(inputs, figures, options, progress)
        if plot:
            score_plot.draw_figures(results, options, plot_path)
        rankings = {
            name: _rank_rasters([each for each in inputs.paths if each in results], results, name) for name in figures
        }
        rows = [row for ranking in rankings.values() for row in ranking]
        if table_paths:
            with staged_table_path.open("w", encoding="utf-8", errors="replace", newline="") as file:
                _write_csv(rows, file)
    if as_csv and not table_paths:
        _write_csv(rows, sys.stdout)
    elif len(rows) == 1 and not inputs.listed_paths:
        result = results[inputs.paths[0]][figures[0]]
        print_json(result) if as_json else print(format_result(result))
    elif as_json:
        print_json(rows)
    else:
        titles = {name: f"Figure: {name}\n" * (len(figures) > 1) for name in figures}
        print("\n\n".join(titles[name] + format_ranking(ranking) for name, ranking in rankings.items()))


def _refuse_existing_table(target: Path, companions: Sequence[Path]) -> None:
    """A shell's `*` may have put the name among the arguments, so not even `--overwrite` replaces the file."""
    if os.path.lexists(target):
        raise InputError(f"--csv: {target} exists. Remove it, or choose another name.")


def _score_inputs(
    inputs: ScoreInputs, figures: list[str], options: dict[str, Any], progress: Callable[[str, int, int], None]
) -> dict[str, dict[str, _JsonObject]]:
    """Return the `--json` object of each raster by path, then by figure. Log each file that is skipped."""
    from livingness import api

    if len(inputs.paths) == 1 and not inputs.listed_paths:
        path = inputs.paths[0]
        keys: Any = options | {"progress": progress}
        return {path: {figure: api.score(path, **keys | {"figure": figure}).to_dict() for figure in figures}}
    for path in inputs.skipped_paths:
        log.warning("Skipped %r: it is not an image.", path)
    results: dict[str, dict[str, _JsonObject]] = {path: {} for path in inputs.paths}
    for figure in figures:
        paths = list(results)
        outcomes = api.score_rasters(
            paths, progress=progress, optional_paths=inputs.listed_paths, figure=figure, **options
        )
        for path, outcome in zip(paths, outcomes, strict=True):
            if isinstance(outcome, InputError):
                log.warning("Skipped %r: %s", path, str(outcome).replace(os.path.abspath(path), "it"))
                del results[path]
            else:
                results[path][figure] = outcome.to_dict()
    if not results:
        raise InputError(f"None of the {len(inputs.paths) + len(inputs.skipped_paths):,} files could be scored.")
    return results


def _rank_rasters(paths: list[str], results: dict[str, dict[str, _JsonObject]], figure: str) -> list[_JsonObject]:
    """Return the `--json` object of each raster. Equal LRs share a rank; a raster that is not scored has none."""
    rows = [results[path][figure] for path in paths]
    ranked_values = sorted((row["LR"] for row in rows if row["status"] == "scored"), reverse=True)
    return [
        {
            "raster": redact_url(path),
            "figure": figure,
            "rank": ranked_values.index(row["LR"]) + 1 if row["LR"] else None,
        }
        | row
        for path, row in zip(paths, rows, strict=True)
    ]


def _write_csv(rows: list[_JsonObject], file: TextIO) -> None:
    """As in the text tables, a root that is not decomposable has no score but L."""
    from livingness.export.sheets import escape_formula

    writer = csv.DictWriter(
        file, [name for name in rows[0] if name != "levels"], extrasaction="ignore", lineterminator="\n"
    )
    writer.writeheader()
    for row in rows:
        omitted_names = [name for name in SCORE_DESCRIPTIONS if name != "L" and row["status"] != "scored"]
        writer.writerow(row | dict.fromkeys(omitted_names) | {"raster": escape_formula(row["raster"])})


def _parse_shorthand(flag: str, text: str | None) -> Any:
    """Return the section that `text` spells in YAML if it is in braces, or else `text`."""
    return _parse_yaml(flag, text) if text and text.startswith("{") and text.endswith("}") else text


def _parse_yaml(flag: str, text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        example = {"--mask": "path: cf_cvg.tif, min: 1", "--composite": "statistic: mean, min_count: 3"}
        keys = example.get(flag, "path: areas.gpkg, layer: sea")
        raise InputError(f"{flag} is not valid YAML. Write it like '{{{keys}}}'.") from None
