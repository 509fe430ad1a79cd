"""CSV and Excel writers. Both prevent formula injection through text values."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pyarrow.csv
import xlsxwriter

from livingness.errors import InputError
from livingness.query.tables import TableStream

MAX_EXCEL_ROWS = 1_048_576
"""The header row included."""
ZIP64_ROW_THRESHOLD = 500_000
_FORMULA_START = re.compile(r"^(?![+-]\d+(\.\d+)?\Z)(?=\s*[=+\-@]|[\t\r])")
"""Matches before text that a spreadsheet would evaluate. A signed number, such as the id -99, is exempt."""


def write_csv(table: TableStream, path: Path) -> None:
    """Write `table` to `path` as CSV. Text that would be read as a formula is prefixed with an apostrophe."""
    with path.open("wb") as file:
        for batch_index, frame in enumerate(table.batches):
            escaped = {name: frame[name].map(escape_formula, na_action="ignore") for name in _list_text_columns(frame)}
            frame = frame.assign(**escaped).rename(columns=escape_formula)
            options = pyarrow.csv.WriteOptions(include_header=batch_index == 0)
            pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame, preserve_index=False), file, options)


def escape_formula(text: object) -> str:
    """Return `text`, prefixed with an apostrophe if a spreadsheet would evaluate it."""
    return _FORMULA_START.sub("'", str(text))


def _list_text_columns(frame: pandas.DataFrame) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if not pandas.api.types.is_numeric_dtype(dtype)]


def write_excel(table: TableStream, path: Path) -> None:
    """Write `table` to `path` as one worksheet, with empty cells for missing and infinite values.

    Raises InputError if the table and its header exceed `MAX_EXCEL_ROWS`.
    """
    if table.row_count >= MAX_EXCEL_ROWS:
        raise InputError(
            f"The table has {table.row_count:,} rows, and an Excel sheet holds {MAX_EXCEL_ROWS - 1:,} below its "
            "header. Export CSV or Parquet, or filter with --min-area, --level, --decomposable or --bbox."
        )
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
        use_zip64 = table.row_count > ZIP64_ROW_THRESHOLD
        workbook = xlsxwriter.Workbook(
            path, {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": use_zip64}
        )
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        # Typed methods are used because the generic `write` interprets some text as a formula or a URL.
        writers_by_kind = {"b": sheet.write_boolean} | dict.fromkeys("iuf", sheet.write_number)
        row = 0
        for batch_index, frame in enumerate(table.batches):
            if batch_index == 0:
                for col, name in enumerate(frame.columns):
                    sheet.set_column(col, col, max(len(name) + 2, 10))
                    sheet.write_string(0, col, name, workbook.add_format({"bold": True}))
            writers = [writers_by_kind.get(dtype.kind, sheet.write_string) for dtype in frame.dtypes]
            is_present = frame.replace([np.inf, -np.inf], np.nan).notna().to_numpy()
            frame = frame.astype(dict.fromkeys(_list_text_columns(frame), str))
            for values, row_mask in zip(frame.itertuples(index=False, name=None), is_present, strict=True):
                row += 1
                for col in np.flatnonzero(row_mask).tolist():
                    writers[col](row, col, values[col])
        workbook.close()
