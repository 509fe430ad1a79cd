"""A minimal WebDriver BiDi client. Playwright drives only its own build of Firefox, or a newer one than Debian's."""

import asyncio
import base64
import itertools
import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import aiohttp
import pytest

TIMEOUT_SECONDS = 120
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "app.normandy.enabled": False,
    "app.shield.optoutstudies.enabled": False,
    "nimbus.rollouts.enabled": False,
    "app.update.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


class FirefoxPage:
    """The browser's only tab. `errors` collects the text of its uncaught exceptions and console errors."""

    def __init__(self, run_coroutine, websocket):
        self.run_coroutine, self.websocket, self.command_ids, self.errors = (
            run_coroutine,
            websocket,
            itertools.count(),
            [],
        )
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])
        self.context = self.send_command("browsingContext.getTree")["contexts"][0]["context"]

    def send_command(self, method, **parameters):
        command_id = next(self.command_ids)
        self.run_coroutine(self.websocket.send_json({"id": command_id, "method": method, "params": parameters}))
        while (message := self.run_coroutine(self.websocket.receive_json(timeout=TIMEOUT_SECONDS))).get(
            "id"
        ) != command_id:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open_url(self, url, width=1280, height=900):
        self.send_command(
            "browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height}
        )
        self.send_command("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, expression):
        """Return the value of the JavaScript `expression`, which must be serializable as JSON."""
        script, target = f"JSON.stringify(({expression}) ?? null)", {"context": self.context}
        result = self.send_command("script.evaluate", expression=script, target=target, awaitPromise=False)
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def wait_until(self, expression):
        wait_until(lambda: self.evaluate(f"Boolean({expression})"), expression)

    def get_center(self, selector):
        """Scroll to the first element that matches `selector`, and return the (x, y) of its center."""
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.evaluate(f"{element}.scrollIntoView({{block: 'center'}}), {element}.getBoundingClientRect()")
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def move_mouse(self, x, y, click=False):
        actions = [{"type": "pointerMove", "x": round(x), "y": round(y)}]
        actions += [{"type": name, "button": 0} for name in ("pointerDown", "pointerUp") if click]
        source = {"type": "pointer", "id": "mouse", "actions": actions}
        self.send_command("input.performActions", context=self.context, actions=[source])

    def capture_png(self):
        return base64.b64decode(self.send_command("browsingContext.captureScreenshot", context=self.context)["data"])

    def print_pdf(self):
        """Return the page as an A4 PDF."""
        result = self.send_command("browsingContext.print", context=self.context, page={"width": 21, "height": 29.7})
        return base64.b64decode(result["data"])


def wait_until(predicate, description):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"Timed out waiting for {description}"
        time.sleep(0.05)


async def connect_websocket(url):
    session = aiohttp.ClientSession()
    return session, await session.ws_connect(url, max_msg_size=0)


@contextmanager
def start_event_loop():
    """Yield a function that runs a coroutine on another thread, because Playwright's loop may occupy this one."""
    runner = asyncio.Runner()
    with ThreadPoolExecutor(1) as executor:
        try:
            yield lambda coroutine: executor.submit(runner.run, coroutine).result()
        finally:
            executor.submit(runner.close).result()


@contextmanager
def launch_firefox(profile_directory):
    """Yield a `FirefoxPage` of a headless Firefox that resolves no host name. Skip the test if there is no Firefox."""
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if not executable:
        pytest.skip("Firefox is not on PATH")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile_directory / "user.js").write_text("".join(lines))
    command = [executable, "--headless", "--no-remote", "--profile", profile_directory, "--remote-debugging-port", "0"]
    # A release build ignores "services.settings.server" without the second variable.
    environment = os.environ | {"HOME": str(profile_directory), "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    address_path = profile_directory / "WebDriverBiDiServer.json"
    with (
        subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT) as process,
        start_event_loop() as run_coroutine,
    ):
        try:
            wait_until(lambda: address_path.exists() and address_path.read_text().strip().endswith("}"), address_path)
            url = "ws://{ws_host}:{ws_port}/session".format(**json.loads(address_path.read_text()))
            session, websocket = run_coroutine(connect_websocket(url))
            try:
                yield FirefoxPage(run_coroutine, websocket)
            finally:
                run_coroutine(session.close())
        finally:
            process.terminate()
