"""Headless Chromium, driven through the pipes of its DevTools protocol. It can reach only loopback."""

import base64
import contextlib
import itertools
import json
import os
import select
import subprocess

from serving import PATIENCE, wait_until

PROGRAM = "chromium-headless-shell"
OPTIONS = [
    "--remote-debugging-pipe",
    "--no-sandbox",  # it refuses to start as root otherwise
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, process):
        self._process, self._unread, self._ids, self._session = process, b"", itertools.count(1), None
        self.events = []

    def call(self, method, **params):
        number = next(self._ids)
        session = {"sessionId": self._session} if self._session else {}
        self._process.stdin.write(json.dumps({"id": number, "method": method, "params": params} | session).encode())
        self._process.stdin.write(b"\0")
        while (message := self._receive()).get("id") != number:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0]
            assert (more := os.read(self._process.stdout.fileno(), 1 << 20)), "the browser has ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def open(self, url):
        """In a new tab."""
        self._session = None
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.events.clear()
        self.call("Page.navigate", url=url)
        self.wait_for("document.querySelector('main:not([hidden])')")

    def evaluate(self, expression):
        outcome = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in outcome, outcome
        return outcome["result"].get("value")

    def wait_for(self, condition):
        wait_until(lambda: self.evaluate(f"Boolean({condition})"))

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((each) => each.textContent)")

    def type(self, selector, text):
        self.evaluate(f"document.querySelector({selector!r}).focus()")
        self.call("Input.insertText", text=text)

    def press_enter(self):
        for kind in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=kind, key="Enter", text="\r", windowsVirtualKeyCode=13)

    def click(self, selector):
        self.evaluate(f"document.querySelector({selector!r}).click()")

    def choose(self, selector, value):
        chosen = f"Object.assign(document.querySelector({selector!r}), {json.dumps({'value': value})})"
        self.evaluate(f"{chosen}.dispatchEvent(new Event('change'))")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


@contextlib.contextmanager
def browser(profile):
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", PROGRAM, *OPTIONS]
    command.append(f"--user-data-dir={profile}")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Browser(process)
        finally:
            process.stdin.close()
            process.terminate()
