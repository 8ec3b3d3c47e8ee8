"""What a long queue costs, and how soon a freed GPU is granted."""

import re
import signal
import subprocess
import time
from statistics import median

from agent import make_machine
from results import report
from rig import ADDRESS, BIN, Aggregator, Process, Rig, core_share, wait_for

WAITERS = 1000


def start_idle_node(rig, name):
    """The simulator's nodes would run jobs of their own."""
    machine = make_machine(rig.folder / name)
    for number in range(8):
        machine.amd(f"0000:{number + 1:02x}:00.0")
    Process(rig, "gpuroll-agent", "-a", ADDRESS, "--node", name, "--sysroot", machine,
            "--state-dir", rig.folder / f"{name}-state", ready="reporting as")


def long_queue(folder, options):
    with Rig(folder / "queue", 5) as rig:
        aggregator = Aggregator(rig)
        for number in range(rig.nodes):
            start_idle_node(rig, f"n{number}")
        aggregator.await_whole()
        wait_for(lambda: rig.ask("free")["whole"] == 8 * rig.nodes, "free GPUs")
        held = [rig.ask("claim", "--ttl", "1h")["claim"]["id"] for _ in range(8 * rig.nodes)]
        waiters = []
        try:
            for _ in range(WAITERS):
                waiters.append(subprocess.Popen(
                    [BIN / "gpuroll", "claim", "-a", ADDRESS, "--wait", "1h", "--ttl", "1h"],
                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
                waiters[-1].stdout.readline()  # Its position.
            share = core_share(aggregator, 30)  # Each waiter asks once in that time.
            delays = []
            for claim, waiter in zip(held, waiters):
                started_at = time.perf_counter()
                rig.run("gpuroll", "release", claim, "-a", ADDRESS)
                if not re.search("^CLAIM", waiter.communicate()[0], re.MULTILINE):
                    raise SystemExit("bench: a waiter got no claim")
                delays.append((time.perf_counter() - started_at) * 1000)
        finally:
            for waiter in waiters:
                waiter.send_signal(signal.SIGKILL)
                waiter.wait()
    report(f"The aggregator with {WAITERS:,} waiters and 5 nodes", f"{share:.2f}% of a core", "1%",
           share < 1)
    report("From starting `release` until the first waiter has exited with its claim",
           f"median {median(delays):.0f} ms, slowest of {len(delays)} {max(delays):.0f} ms",
           "100 ms", max(delays) < 100)
