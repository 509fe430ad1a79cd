"""Arguments and options that several commands take, and their parsers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from livingness.errors import InputError

if TYPE_CHECKING:
    from livingness.store.reader import Store

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else on standard output.")]
QuietFlag = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]
StorePath = Annotated[
    str, typer.Argument(metavar="STORE", help="A finished store, or one step of a series: a directory or URL.")
]


def open_store(url: str) -> Store:
    """Open the finished store at the path or URL `url`. Raise `InputError` if there is none."""
    from livingness.filesystem.directory import Directory
    from livingness.store.reader import Store

    return Store(Directory(url))


def split_list(text: str) -> list[str]:
    """Split `text` at commas and spaces, ignoring enclosing square brackets."""
    return text.strip("[] ").replace(",", " ").split()


def parse_numbers(flag: str, text: str | None, number_type: type = float) -> list[Any] | None:
    """Parse a list of one or more numbers, or return None for None. Raise an `InputError` that names `flag`."""
    try:
        return None if text is None else [number_type(item) for item in split_list(text) or [""]]
    except ValueError:
        expected = "whole numbers" if number_type is int else "numbers"
        raise InputError(f"{flag}: give {expected} separated by commas, not {text!r}.") from None
