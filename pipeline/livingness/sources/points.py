"""Reading points and their fields from a vector file, a CSV file or a data frame."""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas

from livingness.errors import InputError, format_list, redact_url
from livingness.filesystem.downloads import get_local_path
from livingness.geo.georeference import LONLAT
from livingness.sources.vectors import read_layer

CSV_SUFFIXES = (".csv", ".tsv", ".txt")
LONGITUDE_FIELDS = ("lon", "longitude", "lng", "long")
LATITUDE_FIELDS = ("lat", "latitude")
_SPACES = re.compile(r"[\s'\N{RIGHT SINGLE QUOTATION MARK}]")


class PointFeatures(NamedTuple):
    """The points of the file or data frame `name`."""

    name: str
    x: np.ndarray
    y: np.ndarray
    crs: str | None
    """None if the file declares none, as for the columns `x` and `y` of a table."""
    fields: pandas.DataFrame
    """One row for each point. A CSV file's values are all text."""
    is_encoding_known: bool = True

    def find_field(self, requested: str | None, defaults: Sequence[str], option: str) -> str:
        """Return the field `requested`, or else the first of `defaults`, ignoring case. Raise an error for `option`."""
        if requested is not None and requested in self.fields:
            return requested
        if field := _match_field(self.fields, defaults if requested is None else [requested]):
            return field
        raise InputError(
            f"{self.name} has no field {requested or defaults[0]}. "
            f"Set {option} to one of: {format_list(self.fields, 200)}."
        )

    def read_text(self, field: str) -> list[str]:
        """Return `field` as text with normalized whitespace. Raise `InputError` if one is empty or may be garbled."""
        values = self.fields[field].convert_dtypes().astype("string").fillna("")
        texts = [" ".join(value.split()) for value in values]
        for number, text in enumerate(texts, 1):
            if not text:
                raise InputError(f"Point {number} of {self.name} has no {field}. Set a value for that field.")
            if "\N{REPLACEMENT CHARACTER}" in text or not (self.is_encoding_known or text.isascii()):
                raise InputError(
                    f"{self.name} declares no text encoding, or a wrong one, so {text!r} may be garbled. "
                    "Save it as UTF-8, which a Shapefile declares in its .cpg file."
                )
        return texts


def read_points(source: str | os.PathLike[str] | pandas.DataFrame, key: str) -> PointFeatures:
    """Read the points in `source`, which the option `key` names.

    A table without geometry needs the columns `lon` and `lat`, or one of their usual variants, or `x` and `y`.

    Raises
    ------
    InputError
        If `source` cannot be read, is empty, has other geometries, or has a point without finite coordinates.
    """
    is_encoding_known = True
    if isinstance(source, pandas.DataFrame):
        name, frame = f"The table of {key}", source.reset_index(drop=source.index.name in (None, *source))
    else:
        path = os.path.expanduser(source)
        name = redact_url(path)
        if name.lower().endswith(CSV_SUFFIXES):
            frame = _read_csv(path, name, key)
        else:
            try:
                frame, _, is_encoding_known = read_layer(path, None, key, read_fields=True)
            except InputError as error:  # Unlike a job's sections, `key` has no option that selects a layer.
                remedy = "Save the points as a file with one layer"
                raise InputError(str(error).replace(f"Choose one with {key}.layer", remedy)) from None
    if frame.empty:
        raise InputError(f"{key}: {name} contains no points.")
    if getattr(frame, "active_geometry_name", None):
        x, y, crs = _get_geometry_coordinates(frame, name)
        frame = frame.drop(columns=frame.active_geometry_name)
    else:
        x, y, crs = _get_column_coordinates(frame, name)
    if not (is_finite := np.isfinite(x) & np.isfinite(y)).all():
        raise InputError(f"Point {is_finite.argmin() + 1} of {name} has no coordinates. Set them, or remove it.")
    return PointFeatures(name, x, y, crs, pandas.DataFrame(frame).rename(columns=str), is_encoding_known)


def _read_csv(url: str, name: str, key: str) -> pandas.DataFrame:
    """Read UTF-8, or UTF-16 with a byte order mark, separated by commas, semicolons, tabs or vertical bars."""
    try:
        data = Path(get_local_path(url)).read_bytes()
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        text = re.sub(r"\Asep=.\r?\n", "", text).lstrip("\r\n")  # Excel's declaration of the separator.
        separator = max(",;\t|", key=text.partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        header, *rows = [row for row in reader if "".join(row).strip()] or [[]]
    except UnicodeError as error:
        raise InputError(f"{key}: {name} is not UTF-8 text ({error}). Save it as CSV UTF-8.") from None
    except (OSError, csv.Error) as error:
        raise InputError(f"{key}: cannot read {name} ({getattr(error, 'strerror', error)}).") from None
    for number, row in enumerate(rows, 1):
        if "".join(row[len(header) :]).strip():
            raise InputError(
                f"{key}: row {number} of {name} has {len(row)} values for {len(header)} columns. "
                f"Put quotation marks around each value that contains {separator!r}."
            )
    frame = pandas.DataFrame([(row + [""] * len(header))[: len(header)] for row in rows], columns=header)
    return frame.loc[:, ~frame.columns.duplicated()]


def _match_field(frame: pandas.DataFrame, candidates: Sequence[str]) -> str | None:
    fields = {str(field).strip().lower(): field for field in reversed(frame.columns)}
    return next(filter(None, (fields.get(candidate.strip().lower()) for candidate in candidates)), None)


def _get_geometry_coordinates(frame: Any, name: str) -> tuple[np.ndarray, np.ndarray, str | None]:
    import shapely

    geometries = frame.geometry.to_numpy()
    is_other = (shapely.get_dimensions(geometries) > 0) | (shapely.get_num_coordinates(geometries) > 1)
    if is_other.any():
        raise InputError(f"{name} contains {geometries[is_other][0].geom_type} features. Use a file of single points.")
    x, y = shapely.bounds(geometries).T[:2]
    return x, y, frame.crs and frame.crs.to_wkt()


def _get_column_coordinates(frame: pandas.DataFrame, name: str) -> tuple[np.ndarray, np.ndarray, str | None]:
    for x_names, y_names, crs in ((LONGITUDE_FIELDS, LATITUDE_FIELDS, LONLAT), (["x"], ["y"], None)):
        if (x_field := _match_field(frame, x_names)) and (y_field := _match_field(frame, y_names)):
            return parse_number_column(frame[x_field], name), parse_number_column(frame[y_field], name), crs
    raise InputError(f"{name} has no columns lon and lat, or x and y. Its columns are {format_list(frame, 40)}.")


def parse_number_column(column: pandas.Series, name: str, is_count: bool = False) -> np.ndarray:
    """Return `column` of the table `name` as floats, with NaN for a blank. Raise `InputError` for any other text.

    A comma is a decimal mark. If `is_count`, a comma or a point is instead a thousands separator, provided that it
    groups the digits in threes in every value that has one.
    """
    if pandas.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    texts = column.astype("string").fillna("").str.replace(_SPACES, "", regex=True)
    for mark in ",." if is_count else "":
        is_grouped = texts.str.fullmatch(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d+)?")
        if is_grouped.equals(texts.str.contains(mark, regex=False)):
            texts = texts.str.replace(mark, "")
        elif mark == "," and is_grouped.any():
            raise InputError(f"{column.name} in {name} has commas as both decimal marks and thousands separators.")
    texts = texts.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    numbers = pandas.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_invalid := ~np.isfinite(numbers) & (texts != "").to_numpy(bool)).any():
        row = int(is_invalid.argmax())
        raise InputError(f"{column.name} of point {row + 1} in {name} is {column.iloc[row]!r}, which is not a number.")
    return numbers
