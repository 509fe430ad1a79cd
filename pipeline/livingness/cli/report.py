"""The `report` command."""

from typing import Annotated

import typer

from livingness.cli.arguments import StorePath, open_store


def write_page(
    store: StorePath,
    target: Annotated[str, typer.Argument(metavar="TARGET.html", help="The page to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the page if it exists.")] = False,
) -> None:
    """Write a store's results as one HTML page that works offline."""
    from livingness.report import write_report

    print(write_report(open_store(store), target, overwrite))
