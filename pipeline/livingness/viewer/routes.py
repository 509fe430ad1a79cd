"""The HTTP interface of a `Session`. Every path starts with a secret token, and no path names a file of the user."""

import asyncio
import inspect
import logging
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from importlib.resources import files
from typing import Any

from aiohttp import web

from livingness.errors import InputError, LivingnessError, redact_text
from livingness.store.chunk_reader import StoreReplacedError
from livingness.viewer.features import MapView
from livingness.viewer.session import Session

log = logging.getLogger("livingness")

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
"""Any port is accepted, because an SSH tunnel may use another one."""
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
REPLACED_MESSAGE = (
    "The store was replaced or removed after the viewer opened it. Start the viewer again when its run has finished."
)
MAX_TEXT_LENGTH = 200
MAX_COORDINATE = 1e12
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def create_application(session: Session, token: str, executor: Executor) -> web.Application:
    """Return the application that serves `session` below `/{token}/`. Its methods run on `executor`."""

    @web.middleware
    async def authorize(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get("Host", "").lower().rsplit(":", 1)[0].strip("[]") not in LOOPBACK_HOSTS:
            return web.Response(status=403, text="The Host header must be 127.0.0.1 or localhost.")
        if not secrets.compare_digest(request.raw_path[1:][: len(token)].encode(errors="replace"), token.encode()):
            return web.Response(status=403, text="The token is missing or wrong. Open the URL that the viewer printed.")
        return await handler(request)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(RESPONSE_HEADERS)

    async def redirect_to_page(request: web.Request) -> web.StreamResponse:
        raise web.HTTPFound(f"/{token}/")

    methods_by_path: dict[str, Callable[..., Any]] = {
        "tiles/{layer}/{zoom}/{x}/{y}.png": session.render_tile,
        "api/store": session.describe_store,
        "api/status": session.check_store,
        "api/step": session.describe_step,
        "api/pyramid": session.wait_for_pyramid,
        "api/legend": session.describe_legend,
        "api/features": session.describe_features,
        "api/position": session.describe_position,
        "api/pixel": session.describe_pixel,
        "api/substructure": session.describe_substructure,
        "api/outline": session.describe_outline,
        "api/search": session.find_matches,
    }
    handlers = {path: _create_method_handler(method, executor) for path, method in methods_by_path.items()}
    for directory in ("viewer/static", "report/vendor"):
        for file in files("livingness").joinpath(directory).iterdir():
            if content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]):
                handlers[file.name.removesuffix("index.html")] = _create_file_handler(file.read_bytes(), content_type)
    application = web.Application(middlewares=[authorize])
    application.on_response_prepare.append(add_headers)
    application.add_routes(web.get(f"/{token}/{path}", handler) for path, handler in handlers.items())
    application.router.add_get(f"/{token}", redirect_to_page)
    return application


def _create_file_handler(content: bytes, content_type: str) -> Handler:
    async def send_file(request: web.Request) -> web.StreamResponse:
        return web.Response(body=content, content_type=content_type, charset="utf-8")

    return send_file


def _create_method_handler(method: Callable[..., Any], executor: Executor) -> Handler:
    """Return a handler that calls `method` with the request's parameters, and sends its PNG bytes or its JSON."""
    parameters = inspect.signature(method).parameters.values()

    async def call_method(request: web.Request) -> web.StreamResponse:
        texts = {"step": ""} | dict(request.query) | dict(request.match_info)
        try:
            arguments = {
                parameter.name: _parse_argument(parameter, texts.get(parameter.name))
                for parameter in parameters
                if parameter.name in texts or parameter.default is parameter.empty
            }
            result = await asyncio.get_running_loop().run_in_executor(executor, partial(method, **arguments))
        except StoreReplacedError:
            return web.json_response({"error": REPLACED_MESSAGE}, status=410)
        except LivingnessError as error:
            return web.json_response({"error": str(error)}, status=400 if isinstance(error, InputError) else 502)
        except Exception as error:
            message = redact_text(f"{type(error).__name__}: {error}")
            log.warning("The viewer's %s failed with %s", method.__name__, message)
            return web.json_response({"error": message}, status=500)
        return (
            web.Response(body=result, content_type="image/png")
            if isinstance(result, bytes)
            else web.json_response(result)
        )

    return call_method


def _parse_argument(parameter: inspect.Parameter, text: str | None) -> Any:
    """Convert `text` to the annotated type of `parameter`. Raise `InputError` if it is absent or invalid."""
    try:
        if text is None or len(text) > (MAX_TEXT_LENGTH if parameter.name == "text" else math.inf):
            raise ValueError
        if parameter.annotation == Sequence[str]:
            return text.split(",")
        if parameter.annotation not in (int, float, MapView):
            return text
        numbers = [(int if parameter.annotation is int else float)(item) for item in text.split(",")]
        if not all(abs(number) < MAX_COORDINATE for number in numbers):
            raise ValueError
        value = parameter.annotation(*numbers)
        if isinstance(value, MapView) and not (value.top < value.bottom and value.left < value.right):
            raise ValueError
        return value
    except ValueError, TypeError:
        raise InputError(f"The parameter {parameter.name} is missing, too long or invalid.") from None
