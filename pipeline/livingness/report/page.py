"""Assembly of the report: the template context, the Jinja environment and the atomic write."""

import os
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import yaml
from markupsafe import Markup

from livingness import interrupts
from livingness.errors import InputError
from livingness.filesystem.atomic_write import stage_target
from livingness.method.ht_index import MIN_DECOMPOSABLE_HIERARCHY
from livingness.query.job_paths import get_file_name, get_job_root, strip_directories
from livingness.query.names import has_names
from livingness.query.protected_files import validate_replaceable
from livingness.query.series import get_step_titles
from livingness.rendering.colormaps import get_level_colors, to_css_colors
from livingness.rendering.formatting import (
    MISSING_VALUE,
    format_count,
    format_number,
    format_percentage,
    format_position,
)
from livingness.rendering.images import encode_data_url
from livingness.rendering.viewport import Viewport
from livingness.report import analyses
from livingness.report.maps import render_maps
from livingness.report.patches import render_patches
from livingness.report.rank_size import render_rank_size_plots
from livingness.report.substructures import TopSubstructures
from livingness.report.tree import compute_tree_layout
from livingness.report.trends import render_trends
from livingness.report.zones import render_zones
from livingness.store.reader import Store

RESOURCE_PACKAGE = "livingness.report"
MAX_PAGE_BYTES = 9_500_000
_STATUS_PRIORITY = ("scored", "not_decomposable", "empty")


@interrupts.limit_shutdown_time()
def write_report(store: Store, target: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """Write the report on `store` to `target`, and return its path. The job's input is not read.

    Raises
    ------
    InputError
        If `target` does not end in .html or .htm, exists without `overwrite`, or is a file of the job.
    LivingnessError
        If the file cannot be written.
    """
    path = Path(target).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report is an HTML page. Give it a name that ends in .html.")
    with stage_target(path, overwrite, partial(validate_replaceable, store)) as staged_path:
        staged_path.write_bytes(_render_page(store))
    return path


def _render_page(store: Store) -> bytes:
    """Render the page. Full-resolution patches take the space that its other parts leave of `MAX_PAGE_BYTES`."""
    step_label = _select_step(store) if store.is_series else None
    step = store if step_label is None else store.open_step(step_label)
    sections = analyses.create_analysis_sections(store, step_label)
    linked_ids = [each for section in sections for table in section.tables for each in table.linked_ids if each]
    top = TopSubstructures.from_store(step, linked_ids)
    context = _create_context(store, step_label, step, top, sections)
    template = _create_environment().get_template("page.html")
    page = template.render(context).encode(errors="replace")  # A file name may contain surrogate escapes.
    maps, max_patch_bytes = context["maps"], MAX_PAGE_BYTES - len(page)
    if "levels" not in maps["layers"] or maps["cell_size"] == 1 or max_patch_bytes <= 0:
        return page
    context["script_data"]["patches"] = render_patches(step, context["viewport"], top, max_patch_bytes)
    return template.render(context).encode(errors="replace")


def _select_step(series: Store) -> str:
    """Return the label of the last scored step, or else of the last with valid pixels, or else of the last."""
    table = series.read_columns("series", "step", "status")
    statuses = dict(zip(table["step"].tolist(), table["status"].tolist(), strict=True))
    return min(reversed(statuses), key=lambda label: _STATUS_PRIORITY.index(statuses[label]))


def _create_context(
    store: Store, step_label: str | None, step: Store, top: TopSubstructures, sections: list[analyses.AnalysisSection]
) -> dict[str, Any]:
    """Return the variables of `page.html`. For a series, the scores, maps and zones are those of `step`."""
    scores, georef = step.scores, step.georef
    viewport = Viewport.from_georef(georef)
    level_colors = to_css_colors(get_level_colors(scores.I or 0))
    maps = render_maps(step, viewport, top.rows)
    zones = render_zones(step, viewport) if step.has_group("zones") else None
    zone_names = [row["zone"] for row in zones["rows"] if row["status"] != "empty"] if zones else []
    trends = render_trends(store, zone_names) if store.is_series else None
    job = strip_directories(step.attrs["job"])
    job["output"]["path"] = get_file_name(get_job_root(store).get_path())
    return {
        "name": "An image in memory" if store.directory.is_in_memory else _get_title(store),
        "step_title": None if step_label is None else get_step_titles(store)[step_label],
        "scores": scores,
        "georef": georef,
        "center": georef.crs and format_position(georef, (georef.height - 1) / 2, (georef.width - 1) / 2),
        "viewport": viewport,
        "level_colors": level_colors,
        "maps": maps,
        "plots": render_rank_size_plots(step, top, level_colors),
        "tree": compute_tree_layout(top.tree) if top.tree else None,
        "cities": top.cities,
        "named_cities": top.named,
        "has_names": has_names(step),
        "zones": zones,
        "trends": trends,
        "analyses": sections,
        "job": job,
        "software": step.attrs["software"],
        "script_data": {
            "viewport": asdict(viewport),
            "layers": maps["layers"] | ({"unlisted_zones": zones["unlisted_layer"]} if zones else {}),
            "tooltips": maps["tooltips"],
            "zones": zones and zones["shapes"],
            "patches": [],
            "section_maps": [section.map_data for section in sections],
            "step_labels": trends and [row["label"] for row in trends["rows"]],
        },
    }


def _get_title(store: Store) -> str:
    """Return the name of `store`, or for a step that of its series and its own.

    A step's label can contain a whole path, so its key values are preferred.
    """
    name, root = get_file_name(store.directory.get_path()), get_job_root(store)
    if root == store.directory:
        return name.removesuffix(".zarr")
    with suppress(InputError, KeyError):  # The series is unfinished.
        series = Store(root)
        name = f"{', '.join(series.get_group_attrs('series')['keys'])} {get_step_titles(series)[name]}"
    return f"{get_file_name(root.get_path()).removesuffix('.zarr')} · {name}"


def _read_resource(name: str) -> Markup:
    """Return the package file `name` as trusted markup, without a source map URL that a browser would request."""
    text = resources.files(RESOURCE_PACKAGE).joinpath(name).read_text("utf-8")
    return Markup(text.partition("//# sourceMappingURL")[0])


def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(RESOURCE_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,  # Not `trim_blocks`, which would join two conditional sentences without a space.
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals |= {
        "read_resource": _read_resource,
        "MISSING_VALUE": MISSING_VALUE,
        "MIN_DECOMPOSABLE_HIERARCHY": MIN_DECOMPOSABLE_HIERARCHY,
    }
    environment.filters |= {
        "format_number": format_number,
        "format_percentage": format_percentage,
        "format_count": format_count,
        "encode_data_url": encode_data_url,
        "to_yaml": lambda job: yaml.safe_dump(job, sort_keys=False, allow_unicode=True),
    }
    return environment
