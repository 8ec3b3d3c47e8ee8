"""Clients of the aggregator's HTTP service: a plain one, and Chromium."""

import http.client
import json
import os
import re
import select
import signal
import subprocess

from harness import PATIENCE, PORT, eventually

HTTP_PORT = PORT + 3


def fetch(host, path, status=200, method="GET", port=HTTP_PORT, **options):
    """The response, with its body as `text`."""
    connection = http.client.HTTPConnection(host, port, timeout=PATIENCE)
    try:
        connection.request(method, path, **options)
        response = connection.getresponse()
        response.text = response.read().decode()
    finally:
        connection.close()
    assert status in (None, response.status), response.text
    return response


def samples(text):
    """Prometheus's text format as {name: [(labels, value)]}."""
    found = {}
    for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", text, re.M):
        pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
        found.setdefault(name, []).append(({k: json.loads(v) for k, v in pairs}, float(value)))
    return found


class Browser:
    """One tab of Chromium, driven through its DevTools pipe. It can resolve only `host`."""

    def __init__(self, folder, host, log=None):
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "chromium", "--headless",
             "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--remote-debugging-pipe",
             "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
             f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {host}", f"--user-data-dir={folder}"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0,
            start_new_session=True)
        self.unread, self.events, self.calls, self.session = b"", [], 0, {}

    def open(self, url, width=1600, height=900):
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Log", "Runtime", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        self.call("Page.navigate", url=url)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], 2 * PATIENCE)[0], "Chromium hangs"
            assert (more := self.process.stdout.read(1 << 20)), "Chromium has exited"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self.calls += 1
        self.process.stdin.write(json.dumps(
            {"id": self.calls, "method": method, "params": params} | self.session).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def heard(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def evaluate(self, script):
        return self.call("Runtime.evaluate", expression=script, awaitPromise=True,
                         returnByValue=True)["result"].get("value")

    def exported(self, file, expression):
        """Evaluates `expression`, in which `page` is one of the page's modules."""
        return self.evaluate(f"import('./{file}').then(page => {expression})")

    def drawn(self):
        """The map's nodes."""
        return self.exported("map.js", "page.groups.flatMap(group => group.nodes)") or []

    def go(self, address):
        self.evaluate(f"location.hash = {json.dumps(address)}")

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, key):
        self.call("Input.dispatchKeyEvent", type="rawKeyDown", key=key)

    def text(self, element_id):
        """What an element shows, which is nothing while it is hidden."""
        return self.evaluate(f"(e => e?.checkVisibility() ? e.innerText : '')"
                             f"(document.getElementById('{element_id}'))") or ""

    def wait_for(self, element_id, words):
        return eventually(lambda: words in (text := self.text(element_id)) and text)

    def click(self, x, y):
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
