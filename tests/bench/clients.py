"""What `top` and the web page cost on the large fleet."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from results import report
from rig import ADDRESS, MIB, Aggregator, argv, wait_for

HTTP = "http://127.0.0.1:7613/"
TOP_VIEWS = {"map": b"1", "jobs": b"3"}
# Chromium paints a canvas only after the script that draws it, or when a pixel is read.
PAINT = """{
    page.drawMap();
    const began = performance.now();
    document.getElementById("map").getContext("2d").getImageData(0, 0, 1, 1);
    return performance.now() - began;
}"""


def read_for(terminal, seconds):
    written, end = b"", time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        if select.select([terminal], [], [], left)[0]:
            written += os.read(terminal, 1 << 16)
    return written


def top_cost(options, label):
    terminal, its_end = pty.openpty()
    fcntl.ioctl(its_end, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    top = subprocess.Popen(argv("gpuroll", ["top", "-a", ADDRESS, "--timeout", "60s"]),
                           stdin=its_end, stdout=its_end, stderr=its_end,
                           env=os.environ | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"})
    os.close(its_end)
    clock = (~top.pid << 3) | 2  # As clock_getcpuclockid gives.
    try:
        wait_for(lambda: b"GPUs" in read_for(terminal, 0.5), "top's first screen")
        for view, key in TOP_VIEWS.items():
            os.write(terminal, key)
            read_for(terminal, 2)
            before = time.clock_gettime(clock)
            read_for(terminal, options.window)
            share = (time.clock_gettime(clock) - before) / options.window * 100
            status = Path(f"/proc/{top.pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
            report(f"`top`, {view}, {label}", f"{share:.1f}% of a core, {peak / MIB:.0f} MiB",
                   "10%, 150 MiB", share <= 10 and peak <= 150 * MIB)
    finally:
        top.kill()
        top.wait()
        os.close(terminal)


def page_refresh(rig, options, label):
    sys.path.append(str(Path(__file__).parents[1] / "e2e"))
    from web import Browser
    with closing(Browser(rig.folder / "browser", "127.0.0.1", subprocess.DEVNULL)) as browser:
        browser.open(HTTP)
        rounds = {}

        def enough():
            contact = browser.exported("main.js", "page.contact") or {}
            if contact.get("at") and browser.exported(
                    "map.js", "page.groups.flatMap(group => group.nodes).length") == rig.nodes:
                rounds[contact["at"]] = contact["roundMs"]
            return len(rounds) > options.runs
        wait_for(enough, "the page's refreshes", pause=0.5)
        paint_ms = browser.exported("map.js", PAINT)
    # The first runs beside the start of the browser.
    seconds = (median(list(rounds.values())[1:]) + paint_ms) / 1000
    report(f"The page's refresh in Chromium, {label}", f"{seconds:.2f} s", "1 s", seconds <= 1)


def clients(rig, options, label):
    aggregator = Aggregator(rig).await_whole()
    time.sleep(2)
    top_cost(options, label)
    page_refresh(rig, options, label)
    aggregator.stop()
