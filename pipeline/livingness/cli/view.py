"""The `view` command."""

import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from livingness.cli.arguments import StorePath, open_store


def serve_map(
    store: StorePath,
    port: Annotated[int | None, typer.Option(metavar="N", help="On 127.0.0.1. Default: a free port.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the URL.")] = False,
) -> None:
    """Explore a store on a map in the browser, down to single pixels.

    The first line of output is the URL. On first use, a pyramid is added to the store if it is writable.
    """
    import tempfile

    from livingness.result import Result

    with (
        Result(open_store(store)).explore(port=port) as viewer,
        tempfile.TemporaryDirectory(prefix="livingness-") as directory,
    ):
        print(viewer.url, flush=True)
        print("Press Ctrl-C to stop.", file=sys.stderr)
        if not no_browser:
            _open_browser(viewer.url, Path(directory))
        threading.Event().wait()


def _open_browser(url: str, private_directory: Path) -> None:
    """Open `url` through a file that redirects to it, because other users can read a command line, and so its token."""
    import webbrowser

    page = private_directory / "map.html"
    page.write_text(
        f'<!doctype html><meta http-equiv="refresh" content="0; url={url}"><a href="{url}">Open the map</a>'
    )
    if not webbrowser.open(page.as_uri()):
        print("No browser was found. Open the URL above, through an SSH tunnel if need be.", file=sys.stderr)
