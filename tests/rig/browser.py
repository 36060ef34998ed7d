"""A real, headless Chromium, driven over its debugging pipe. It is given no network."""

import base64
import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile

from tests.rig.missing import RigUnavailable
from tests.rig.waiting import wait_until

_FLAGS = (
    *("--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-dev-shm-usage"),
    *("--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--hide-scrollbars", "--host-resolver-rules=MAP * ~NOTFOUND"),
    "--no-sandbox",  # which root cannot have; it opens only the tests' own files
)


@contextlib.contextmanager
def open_browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        raise RigUnavailable("the report's page is tested in Chromium (package chromium)")
    with tempfile.TemporaryDirectory(prefix="tb-browser-", ignore_cleanup_errors=True) as home:
        # It takes commands on descriptor 3 and answers on 4.
        redirect = 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null'
        with subprocess.Popen(
            ["sh", "-c", redirect, "sh", program, *_FLAGS, f"--user-data-dir={home}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home},
            start_new_session=True,
        ) as process:
            try:
                yield Browser(process)
            finally:
                os.killpg(process.pid, signal.SIGKILL)


class Browser:
    """One tab. `problems` and `requests` are those of the page that was opened last."""

    def __init__(self, process):
        self._process, self._unread, self._ids = process, b"", itertools.count(1)
        self.problems, self.requests = [], []
        self._session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network", "Page"):
            self.call(f"{domain}.enable")

    def open(self, path, width=1280, scale=1):
        """Returns once the report has drawn itself, or failed to."""
        self.call("Page.navigate", url="about:blank")
        size = {"width": width, "height": 900, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.problems, self.requests = [], []
        self.call("Page.navigate", url=path.as_uri())
        wait_until(lambda: self.evaluate("document.body?.dataset.drawn") or self.problems, 120)
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def evaluate(self, expression):
        answer = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map(each => each.textContent.trim())")

    def box(self, selector):
        found = f"document.querySelector({json.dumps(selector)}).getBoundingClientRect()"
        return self.evaluate(f"(({{x, y, width, height}}) => ({{x, y, width, height}}))({found})")

    def point_at(self, selector):
        box = self.box(selector)
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def screenshot(self, selector="html"):
        """As PNG."""
        clip = {**self.box(selector), "scale": 1}
        shot = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    def call(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != message["id"]:
            self._note(answer.get("method"), answer.get("params"))
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            if not (more := self._process.stdout.read1(1 << 20)):
                raise RuntimeError("Chromium has ended")
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _note(self, event, details):
        if event == "Network.requestWillBeSent":
            self.requests.append(details["request"]["url"])
        elif event == "Runtime.exceptionThrown" or (
            event == "Log.entryAdded" and details["entry"]["level"] == "error"
        ):
            self.problems.append(details)
