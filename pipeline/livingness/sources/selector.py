"""The choice of a variable, a band or a date within an input file."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from livingness.errors import InputError, format_list
from livingness.sources.nodata import cast_nodata

COMPOSITE_ADVICE = " Or combine them with input.composite."
"""Ends the errors that a composite would avoid."""


@contextmanager
def omit_composite_advice() -> Iterator[None]:
    """Remove `COMPOSITE_ADVICE` from any `InputError`, for a command that does not take `composite`."""
    try:
        yield
    except InputError as error:
        error.args = (str(error).replace(COMPOSITE_ADVICE, ""),)
        raise


@dataclass(frozen=True)
class BandSelector:
    """Which image to read from a file. `key` is the job section to name in an `InputError`."""

    key: str = "input"
    variable: str | None = None
    band: int | None = None
    time: str | None = None
    member: str | None = None
    preferred_members: tuple[str, ...] = ()
    """Globs to try in an archive where no member is named."""
    default_times: tuple[str, ...] = ()
    default_band: int | None = None
    """For a mask with several images: the input's date, as precisely as possible first, or else the input's band."""
    preferred_variables: tuple[str, ...] = ()
    """Variables to try where none is named."""
    nodata: tuple[float, ...] = ()
    product_fills: tuple[float, ...] = ()
    """A product's fill values. Those that the file's dtype cannot represent are ignored."""
    kept_values: tuple[float, ...] = ()
    """Values that are valid even if the file calls them nodata."""
    is_composite: bool = False
    """Select every date that `time` matches, or without it every date."""

    def choose_variable(self, name: str, variables: list[str]) -> int:
        """Return the index of the selected one of `variables`, which are paths in the file `name`.

        A variable matches by its path or its last component, with spaces and underscores equivalent.
        """

        def list_spellings(variable: str) -> set[str]:
            path = variable.replace(" ", "_").strip("/")
            return {path, path.rpartition("/")[2]}

        if not variables:
            raise InputError(f"{name} holds no image.")
        requested_names = [self.variable] if self.variable else self.preferred_variables
        for requested_name in requested_names:
            matches = [
                index
                for index, path in enumerate(variables)
                if requested_name.replace(" ", "_").strip("/") in list_spellings(path)
            ]
            if len(matches) == 1:
                return matches[0]
        if len(variables) == 1 and not self.variable:
            return 0
        short_names = [variable.rpartition("/")[2] for variable in variables]
        choices = format_list(short_names if len(set(short_names)) == len(short_names) else variables, 40)
        problem = f"has no single variable {self.variable}" if self.variable else "has several variables"
        raise InputError(f"{name} {problem}. Set {self.key}.variable to one of: {choices}.")

    def choose_band(self, name: str, count: int, dates: list[str], labels: Iterable[str] = ()) -> int:
        """Return the zero-based index of the selected one of the `count` images in the file `name`.

        `dates` label the images if they lie on a time axis, and `labels` describe them in an error message.
        """
        if self.is_composite and self.band is None and dates:
            raise TimeAxisError(name, dates)  # The caller then opens each date.
        if self.time is not None:
            if not dates:
                raise InputError(f"{name} has no time axis. Remove {self.key}.time.")
            if len(matches := _match_dates(dates, self.time)) != 1:
                choices = format_list([dates[index] for index in matches] or dates)
                advice = COMPOSITE_ADVICE if matches else ""
                raise InputError(
                    f"{name} has no single date {self.time}. Set {self.key}.time to one of: {choices}.{advice}"
                )
            return matches[0]
        if self.band is None and count > 1 and dates and self.default_times:
            for time in self.default_times:
                if len(matches := _match_dates(dates, time)) == 1:
                    return matches[0]
            raise InputError(
                f"{name} has no single date {self.default_times[0]}, which is the input's. "
                f"Its dates are {format_list(dates)}. Choose one by its number with {self.key}.band."
            )
        if self.band is None and count > 1 and self.default_band:
            return replace(self, band=self.default_band).choose_band(name, count, dates, labels)
        if self.band is not None and self.band > count:
            raise InputError(f"{name} has {count} band{'s' * (count > 1)}, so {self.key}.band cannot be {self.band}.")
        if self.band is not None or count == 1:
            return (self.band or 1) - 1
        if dates and self.key == "input":
            raise TimeAxisError(name, dates)
        choices = format_list(labels or range(1, count + 1))
        raise InputError(
            f"{name} has {count} bands that are not a colour image. Set {self.key}.band to one of: {choices}."
        )

    def includes_date(self, date: str) -> bool:
        """Return whether a composite includes the label `date`. `time` must be whole fields: 2016-1 is not 2016-10."""
        return self.time is None or bool(re.match(rf"{re.escape(self.time)}(?!\d)", date))

    def get_nodata_values(self, name: str, dtype: np.dtype, file_values: Iterable[float | None]) -> np.ndarray:
        """Return the invalid values of `dtype`: the file's `file_values`, the job's nodata and the product's fills."""
        if dtype.kind != "f":
            for value in self.nodata:
                if math.isfinite(value) and value != int(value):
                    raise InputError(f"{self.key}.nodata: {value} is not in {name}'s stored units, which are {dtype}.")
        declared_values = [value for value in file_values if value is not None and value not in self.kept_values]
        return cast_nodata([*declared_values, *self.nodata, *self.product_fills], dtype)


def _match_dates(dates: list[str], time: str) -> list[int]:
    """Return the index of the label equal to `time`, or else of each label that starts with it."""
    return (
        [dates.index(time)] if time in dates else [index for index, date in enumerate(dates) if date.startswith(time)]
    )


class TimeAxisError(InputError):
    """No date of a file's time axis is selected. `dates` are its labels."""

    def __init__(self, name: str, dates: list[str]) -> None:
        super().__init__(
            f"{name} has a time axis of {len(dates)} dates: {format_list(dates, 3)}, to {dates[-1]}. "
            f"Choose one with input.time or input.band.{COMPOSITE_ADVICE}"
        )
        self.dates = dates
