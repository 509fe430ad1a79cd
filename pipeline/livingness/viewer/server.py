"""The viewer's server, which runs on a background thread so that a notebook stays usable."""

import asyncio
import errno
import os
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from html import escape
from typing import Self

from aiohttp import web

from livingness.errors import InputError
from livingness.store.reader import Store
from livingness.viewer.routes import create_application
from livingness.viewer.session import Session
from livingness.viewer.step import InputOpener

REQUEST_THREAD_COUNT = 8
"""More than the six connections that a browser opens, so that no request waits for a thread."""
SHUTDOWN_TIMEOUT_SECONDS = 1.0
NOTEBOOK_HEIGHT = 620


class Viewer:
    """A running map server for one store, on loopback. A notebook displays it as the map.

    It runs until `close` is called or the process exits, and can be used as a context manager.

    Attributes
    ----------
    url : str
        The address of the map. It contains the token, so anyone on this machine who has it can read the store.
    """

    def __init__(self, store: Store, open_input: InputOpener, port: int | None = None) -> None:
        store.reload()
        self._session = Session(store, open_input)
        self._socket, token = _create_listener(port or 0), secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{token}/"
        self._executor = ThreadPoolExecutor(REQUEST_THREAD_COUNT, "livingness-viewer")
        self._application = create_application(self._session, token, self._executor)
        self._loop, self._stop_event = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()], daemon=True)
        self._thread.start()
        self._executor.submit(self._session.prepare_first_map)

    async def _serve(self) -> None:
        runner = web.AppRunner(self._application, access_log=None, shutdown_timeout=SHUTDOWN_TIMEOUT_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, self._socket).start()
            await self._stop_event.wait()
        finally:
            await runner.cleanup()

    def close(self) -> None:
        """Stop the server and release its port. Calling it again does nothing."""
        if self._loop.is_closed():
            return
        self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join()
        self._loop.close()
        self._executor.shutdown(cancel_futures=True)
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer {self.url}>"

    def _repr_html_(self) -> str:
        url = escape(self.url)
        return (
            f'<iframe src="{url}" title="Map of the result" width="100%" height="{NOTEBOOK_HEIGHT}" style="border: 0">'
            f'</iframe><p><a href="{url}" target="_blank" rel="noreferrer">Open the map in a new tab</a></p>'
        )


def _create_listener(port: int) -> socket.socket:
    """Listen on `port` of the loopback interface, or on a free port if it is 0."""
    if not 0 <= port <= 65535:
        raise InputError(f"port: expected a number from 1 to 65535, not {port}.")
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = (
            "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({os.strerror(error.errno or 0)})"
        )
        raise InputError(f"Port {port} {cause}. Give another port, or none to get a free one.") from None
