"""Runs the real programs, each test on a loopback address of its own."""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
BUILD = Path(os.environ.get("GPUROLL_BUILD", ROOT / "build" / "test"))
PORT = 17610
PATIENCE = 30  # Seconds. Only a failing test waits this long.

# A sanitizer's report must not pass for one of the programs' own exit statuses.
ENV = {k: v for k, v in os.environ.items() if not k.startswith("GPUROLL_")} | {
    "ASAN_OPTIONS": "exitcode=99",
    "UBSAN_OPTIONS": "exitcode=99",
    "XDG_CONFIG_HOME": "/nonexistent",
}


def command_line(program, args):
    return [str(BUILD / "bin" / program), *map(str, args)]


def run(program, *args, status=0, env=None, **options):
    result = subprocess.run(
        command_line(program, args), env=ENV | (env or {}), capture_output=True, text=True,
        timeout=2 * PATIENCE, **options)
    allowed = status if isinstance(status, tuple) else (status,)
    assert result.returncode in allowed, result.stdout + result.stderr
    assert "Sanitizer" not in result.stderr, result.stderr  # From a child process.
    return result


def show(root, *args, interval="10ms", **options):
    """What `gpuroll-agent show --json` prints for a sysroot."""
    return json.loads(run("gpuroll-agent", "show", "--json", "--node", "n1", "--sysroot", root,
                          "--interval", interval, *args, **options).stdout)


def eventually(probe):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return value


def ageless(data):
    """JSON less the durations and the count of requests, which move."""
    if isinstance(data, dict):
        return {k: ageless(v) for k, v in data.items()
                if k == "interval_ms" or not k.endswith(("_ms", "requests_received"))}
    return list(map(ageless, data)) if isinstance(data, list) else data


class Daemon:
    def __init__(self, program, args, log_path, env=None):
        self.log_path = log_path
        with open(log_path, "w") as log:
            self.process = subprocess.Popen(
                command_line(program, args), env=ENV | (env or {}), stdout=log, stderr=log)

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_for_log(self, text, count=1):
        def logged():
            assert self.process.poll() is None, self.log
            return self.log.count(text) >= count
        eventually(logged)

    def reload(self, expect="reloaded"):
        seen = self.log.count(expect)
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_log(expect, seen + 1)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """The exit status after SIGTERM."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()


class Cluster:
    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.host = "127." + ".".join(str(random.SystemRandom().randint(1, 254)) for _ in range(3))
        self.address = f"{self.host}:{PORT}"
        self.reports_endpoint = f"tcp://{self.host}:{PORT}"
        self.queries_endpoint = f"tcp://{self.host}:{PORT + 1}"
        self.stream_endpoint = f"tcp://{self.host}:{PORT + 2}"
        self.config = folder / "aggregator.conf"
        self.daemons = []
        self.flags = []  # For every program, such as those for keys.

    def start(self, program, *args, ready, env=None):
        log = self.folder / f"{len(self.daemons)}-{Path(program).name}.log"
        daemon = Daemon(program, [*self.flags, *args], log, env)
        self.daemons.append(daemon)
        daemon.wait_for_log(ready)
        return daemon

    def aggregator(self, config="sharing = ({ shard = 4; });", *args, env=None):
        self.config.write_text(config)
        return self.start("gpuroll-aggregator", "-c", self.config, "--listen", self.address,
                          "--state-dir", self.folder, *args, ready="taking reports", env=env)

    def agent(self, node, root, *args, interval="200ms", env=None):
        return self.start("gpuroll-agent", "-a", self.address, "--node", node, "--sysroot", root,
                          "--state-dir", self.folder / node, "--interval", interval, *args,
                          ready="reporting as", env=env)

    def sim(self, *args, interval="200ms"):
        return self.start("gpuroll-sim", "-a", self.address, "--interval", interval, *args,
                          ready="simulating")

    def watch(self, *args):
        return self.start("gpuroll", "watch", "-a", self.address, "--timeout", "20s", *args,
                          ready="snapshot")

    def cli(self, *args, status=0, env=None):
        return run("gpuroll", *self.flags, *args, "-a", self.address, "--timeout", "20s",
                   status=status, env=env)

    def ask(self, *args, status=0):
        return json.loads(self.cli(*args, "--json", status=status).stdout)

    def gpus(self, *args):
        return self.ask("gpus", *args)["gpus"]

    def wait_for_gpus(self, count, *args):
        """The rows, once there are `count` and none is stale."""
        def whole():
            rows = self.gpus(*args)
            return len(rows) == count and all(r.get("reason") != "stale" for r in rows) and rows
        return eventually(whole)

    def wait_for_states(self, *states):
        """The rows, once each has this state, or if it is unavailable this reason."""
        def reached():
            rows = self.gpus()
            return tuple(r.get("reason", r["state"]) for r in rows) == states and rows
        return eventually(reached)

    def control(self, node, *args, status=0):
        return run("gpuroll-agent", *args, "--state-dir", self.folder / node, status=status)

    def findings(self):
        return {f["code"]: f for f in self.ask("problems")["findings"]}

    def close(self):
        """Every daemon that the test did not kill must still run, and must stop cleanly."""
        live = [d for d in self.daemons if d.process.returncode != -signal.SIGKILL]
        statuses = [d.stop() for d in live]
        logs = "\n".join(d.log for d in self.daemons)
        assert not any(statuses) and "Sanitizer" not in logs and "runtime error" not in logs, logs
