"""Formatting of results for standard output, as plain text or JSON."""

import json
from collections.abc import Sequence
from typing import Any

from livingness.method.scores import MAX_SMALL_AREA, SCORE_DESCRIPTIONS

MAX_ZONE_ROWS = 30
_SCORE_NAMES = tuple(SCORE_DESCRIPTIONS)
_SMALL_TITLE = f"<={MAX_SMALL_AREA} px"
_SMALL_NOTE = f"{_SMALL_TITLE}: the share of LR that comes from substructures of {MAX_SMALL_AREA} pixels or fewer."
_STATUS_REMARKS = {"not_decomposable": "not decomposable", "empty": "no valid pixel"}
_JsonObject = dict[str, Any]


class _NumericText(str):
    """A formatted number, which a table aligns right."""

    __slots__ = ()


def print_json(value: Any) -> None:
    """Print `value` as one line of JSON. Raise `ValueError` for NaN or infinity, which JSON cannot represent."""
    print(json.dumps(value, allow_nan=False))


def _format_cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    # A name from an input file must not send control sequences to the terminal.
    return "".join(character if character.isprintable() else "?" for character in value)


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Align text left and numbers right. Cells are never truncated or wrapped, so a log keeps every digit."""
    from rich.cells import cell_len

    lines = [list(header), *([_format_cell(value) for value in row] for row in rows)]
    for index in range(len(header)):
        width = max(cell_len(line[index]) for line in lines)
        is_text = any(isinstance(row[index], str) and not isinstance(row[index], _NumericText) for row in rows)
        for line in lines:
            padding = " " * (width - cell_len(line[index]))
            line[index] = line[index] + padding if is_text else padding + line[index]
    return "\n".join("  ".join(line).rstrip() for line in lines)


def _get_score_cells(row: _JsonObject) -> list[Any]:
    """Omit all but L for a root that is not decomposable, whose zeros would be read as low scores."""
    cells = [row[name] if row["status"] == "scored" or name == "L" else None for name in _SCORE_NAMES]
    return [cells[0], *_get_range_cells(row, "LR"), _format_small_share(row), *cells[1:]]


def _get_score_titles(row: _JsonObject) -> list[str]:
    return ["LR", *["LR range"] * ("LR_low" in row), _SMALL_TITLE, *_SCORE_NAMES[1:]]


def _get_range_cells(row: _JsonObject, name: str) -> list[Any]:
    """Return one cell with the range of `name` over the offsets, or no cell if the job has no `stability`."""
    if f"{name}_low" not in row:
        return []
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    if low is None or not row["scored_share"]:
        return [None]
    return [_NumericText(f"{low:,}" if low == high else f"{low:,}-{high:,}")]


def _format_small_share(row: _JsonObject) -> str | None:
    return None if row.get("small_share") is None else _NumericText(f"{row['small_share']:.0%}")


def _format_notes(row: _JsonObject) -> str:
    """Explain the columns of a table that has `row`."""
    range_note = "\nA range is over the offsets of stability. An offset at which a zone is not decomposable has LR 0."
    return _SMALL_NOTE + range_note * ("LR_low" in row)


def _format_remarks(row: _JsonObject) -> str:
    coverage = row.get("partial") and f"partial: {int(row['coverage'] * 1000) / 10:g}% covered"
    variation = row.get("status_varies") and f"status varies: scored at {row['scored_share']:.0%} of offsets"
    return ", ".join(filter(None, (_STATUS_REMARKS.get(row["status"]), coverage, variation)))


def format_result(result: _JsonObject) -> str:
    """Format the `--json` object of one result or of a series as text."""
    if "steps" in result:
        return _format_series(result["steps"])
    if result["status"] == "empty":
        return "No valid pixel, so no scores."
    paragraphs = ["  ".join(f"{name} {result[name]}" for name in _SCORE_NAMES)]
    if result["levels"]:
        header = ("level", "S", "D", "U", "H", "LR")
        rows = [[*(level[name] for name in header), _format_small_share(level)] for level in result["levels"]]
        paragraphs.append(format_table((*header, _SMALL_TITLE), rows))
        if share := _format_small_share(result):
            paragraphs[0] += (
                f"\n{share} of LR comes from substructures of {MAX_SMALL_AREA} pixels or fewer ({_SMALL_TITLE})."
            )
    else:
        paragraphs.append(
            f"Not decomposable: the root's {result['children']:,} children have hierarchy {result['hierarchy']}, and 3 "
            f"is needed (first head share {result['head_share']:.0%}). These zeros are not low scores."
        )
    area = f" ({_format_cell(result['valid_area'])} km²)" if result["valid_area"] else ""
    minimum, maximum, mean = (_format_cell(result[name]) for name in ("minimum", "maximum", "mean"))
    threshold = result.get("fixed_threshold")
    first_cut = f"First mean {mean}" if threshold is None else f"Mean {mean}, root threshold {threshold:g}"
    paragraphs.append(
        f"{result['valid_pixels']:,} valid pixels{area}, from {minimum} to {maximum}. "
        f"{first_cut}; {result['figure_share']:.1%} of pixels are figure."
    )
    if "zones" in result:
        paragraphs.append(_format_zones(result["zones"], result["LR"]))
    return "\n\n".join(paragraphs)


def _format_zones(zones: list[_JsonObject], raster_LR: int) -> str:
    """`zones` are sorted by rank. `raster_LR` is the LR of the whole raster."""
    listed_zones = [zone for zone in zones if zone["coverage"] or len(zones) <= MAX_ZONE_ROWS][:MAX_ZONE_ROWS]
    rows = [
        [
            *_get_zone_cells(zone),
            _NumericText(f"{zone['share_LR'] / raster_LR:.2%}") if raster_LR else None,
            zone["valid_area"],
            zone["LR_per_km2"],
            _format_remarks(zone),
        ]
        for zone in listed_zones
    ]
    header = (*_get_zone_titles(zones[0]), "of raster", "valid km²", "LR/km²", "")
    table = format_table(header, rows)
    omitted_count = len(zones) - len(listed_zones)
    omitted_note = f"\n{omitted_count:,} more zones: see them with --json or export." if omitted_count else ""
    share_note = "of raster: the part of the whole raster's LR that lies in the zone."
    return f"{table}{omitted_note}\n\n{_format_notes(zones[0])}\n{share_note}"


def _get_zone_cells(zone: _JsonObject) -> list[Any]:
    return [zone["rank"], *_get_range_cells(zone, "rank"), zone["zone"], *_get_score_cells(zone)]


def _get_zone_titles(zone: _JsonObject) -> list[str]:
    return ["rank", *["range"] * ("rank_low" in zone), "zone", *_get_score_titles(zone)]


def _format_series(steps: list[_JsonObject]) -> str:
    field_names = list(steps[0])
    series_keys = field_names[: field_names.index("status")]  # A step's keys precede the fields of its `Scores`.
    step_rows, zone_rows = [], []
    for step in steps:
        labels = [str(step[key]) for key in series_keys]
        step_rows.append(
            [*labels, *_get_score_cells(step), step["valid_pixels"], step["valid_area"], _format_remarks(step)]
        )
        zone_rows += [
            [*labels, *_get_zone_cells(zone), zone["valid_area"], _format_remarks(zone)]
            for zone in step.get("zones", ())
            if zone["coverage"]
        ]
    paragraphs = [format_table((*series_keys, *_get_score_titles({}), "valid pixels", "valid km²", ""), step_rows)]
    sample_zone = steps[0]["zones"][0] if 0 < len(zone_rows) <= 2 * MAX_ZONE_ROWS else {}
    if len(zone_rows) > 2 * MAX_ZONE_ROWS:
        paragraphs.append(f"{len(zone_rows):,} rows by step and zone: see them with --json or export.")
    elif zone_rows:
        paragraphs.append(format_table((*series_keys, *_get_zone_titles(sample_zone), "valid km²", ""), zone_rows))
    return "\n\n".join([*paragraphs, _format_notes(sample_zone)])


def format_ranking(results: list[_JsonObject]) -> str:
    """Format the `--json` objects of several rasters as a table in order of rank, with unranked rasters last."""
    rows = [
        [result["rank"], result["raster"], *_get_score_cells(result), result["valid_pixels"], _format_remarks(result)]
        for result in sorted(results, key=lambda result: (result["rank"] is None, result["rank"]))
    ]
    table = format_table(("rank", "raster", *_get_score_titles({}), "valid pixels", ""), rows)
    return f"{table}\n\n{_SMALL_NOTE}"
