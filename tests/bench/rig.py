"""Starts the benchmark's programs, and measures processes."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(os.environ["GPUROLL_BUILD"]) / "bin"
ADDRESS = "127.0.0.1:7610"
KIB, MIB = 1 << 10, 1 << 20
BUSY = 83  # Percent of the GPUs, which leaves about a tenth idle with 40 GiB free.
NODES_PER_SIMULATOR = 5000
SHARING = 'sharing = ({ shard = 4; });'


def wait_for(probe, what, patience=180, pause=0.05):
    deadline = time.monotonic() + patience
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise SystemExit(f"bench: gave up waiting for {what}")
        time.sleep(pause)
    return value


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def argv(program, args):
    return [str(BIN / program) if (BIN / program).exists() else program, *map(str, args)]


class Process:
    def __init__(self, rig, program, *args, ready=None, env=None, elsewhere=False):
        """With `elsewhere` it stands for other machines, and yields the cores to all else."""
        self.log_path = rig.folder / f"{len(rig.processes)}-{Path(program).name}.log"
        self.started_at = time.monotonic()
        with open(self.log_path, "w") as log:
            self.child = subprocess.Popen(
                ["chrt", "--idle", "0"] * elsewhere + argv(program, args),
                stdout=log, stderr=log, env=os.environ | (env or {})
            )
        rig.processes.append(self)
        if ready:
            wait_for(lambda: ready in self.log(), f"{program} to start", pause=0.01)

    def log(self):
        if self.child.poll() is not None:
            raise SystemExit(
                f"bench: {self.child.args[0]} has ended:\n{self.log_path.read_text()[-2000:]}"
            )
        return self.log_path.read_text()

    def cpu(self):
        """Seconds, of all its threads."""
        return time.clock_gettime((~self.child.pid << 3) | 2)  # As clock_getcpuclockid gives.

    def thread_cpu(self):
        """Seconds for each thread, by name and id."""
        return {
            (task / "comm").read_text().strip()
            + f" {task.name}": int((task / "schedstat").read_text().split()[0]) / 1e9
            for task in Path(f"/proc/{self.child.pid}/task").iterdir()
        }

    def rss(self):
        return int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1]) * os.sysconf(
            "SC_PAGE_SIZE"
        )

    def stop(self, how=signal.SIGTERM):
        self.child.send_signal(how)
        self.child.wait()


class Rig:
    """One fleet, and whatever receives it."""

    def __init__(self, folder, nodes, keys=False):
        self.folder, self.nodes, self.processes = folder, nodes, []
        folder.mkdir()
        self.flags = ["--keys", folder / "keys"] if keys else []
        if keys:
            self.run("gpuroll", "keygen", *self.flags)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        aggregators = [process for process in self.processes if isinstance(process, Aggregator)]
        if failure and aggregators:
            status = aggregators[-1].child.poll()
            print(f"bench: the aggregator {'runs' if status is None else f'ended with {status}'}, "
                  f"and has logged:\n{aggregators[-1].log_path.read_text()[-4000:]}",
                  file=sys.stderr)
        for process in reversed(self.processes):
            process.stop(signal.SIGKILL)

    def run(self, program, *args, ok=(0,), env=None):
        result = subprocess.run(
            argv(program, args), capture_output=True, text=True, env=os.environ | (env or {})
        )
        if result.returncode not in ok:
            raise SystemExit(f"bench: {program} has failed:\n{result.stderr[-2000:]}")
        return result

    def time(self, program, *args, env=None):
        """Milliseconds, peak bytes and milliseconds of CPU of a whole command."""
        started_at = time.perf_counter()
        pid = os.posix_spawnp(argv(program, [])[0], argv(program, args), os.environ | (env or {}),
                              file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)])
        _, status, usage = os.wait4(pid, 0)
        if status:
            raise SystemExit(f"bench: {program} has failed")
        return ((time.perf_counter() - started_at) * 1000, usage.ru_maxrss * 1024,
                (usage.ru_utime + usage.ru_stime) * 1000)

    def simulate(self):
        return [
            Process(
                self, "gpuroll-sim", "-a", ADDRESS, *self.flags, "--busy", BUSY,
                "--first", first + 1, "--nodes", min(NODES_PER_SIMULATOR, self.nodes - first),
                ready="simulating", elsewhere=True,
            )
            for first in range(0, self.nodes, NODES_PER_SIMULATOR)
        ]

    def ask(self, *args):
        return json.loads(
            self.run(
                "gpuroll", *args, "-a", ADDRESS, *self.flags, "--timeout", "60s", "--json"
            ).stdout
        )

    def probe(self, what, seconds, pause="0ms"):
        """Its figures, and how many rows the last answer had."""
        result = self.run(
            "bench_probe",
            what,
            "-a",
            ADDRESS,
            *self.flags,
            "--for",
            f"{seconds}s",
            "--pause",
            pause,
        )
        rows = re.search(r"rows (\d+)", result.stderr)
        return list(map(float, result.stdout.split())), rows and int(rows[1])

    def background(self, what, ready=None):
        return Process(
            self, "bench_probe", what, "-a", ADDRESS, *self.flags, ready=ready, elsewhere=True
        )


class Aggregator(Process):
    def __init__(self, rig, *args, config=SHARING, env=None):
        self.rig = rig
        (rig.folder / "aggregator.conf").write_text(config)
        super().__init__(
            rig,
            "gpuroll-aggregator",
            "-c",
            rig.folder / "aggregator.conf",
            "--listen",
            ADDRESS,
            "--state-dir",
            rig.folder / "state",
            *rig.flags,
            *args,
            ready="taking reports",
            env=env,
        )

    def await_whole(self):
        wait_for(
            lambda: self.rig.ask("status")["nodes_fresh"] >= self.rig.nodes, "every node", pause=0.2
        )
        return self

    def messages(self):
        status = self.rig.ask("status")
        if status["reports_rejected"]:
            raise SystemExit("bench: reports were rejected")
        return status["reports_received"]


class Floor(Process):
    def __init__(self, rig):
        super().__init__(
            rig,
            "bench_floor",
            "--listen",
            f"tcp://{ADDRESS}",
            "--nodes",
            rig.nodes,
            *rig.flags,
            ready="taking reports",
        )

    def await_whole(self):
        wait_for(lambda: "whole" in self.log(), "every node")
        return self

    def messages(self):
        seen = self.log().count("messages")
        self.child.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log().count("messages") > seen, "the floor's count", pause=0.002)
        return int(re.findall(r"messages (\d+)", self.log())[-1])


def cpu_per_report(receiver, nodes, seconds):
    """Microseconds for each second's report of one node. The fleet must have kept its pace."""
    before = receiver.messages()
    cpu, started_at = receiver.cpu(), time.monotonic()
    time.sleep(seconds)
    cpu, elapsed = receiver.cpu() - cpu, time.monotonic() - started_at
    due = nodes * elapsed
    if (taken := receiver.messages() - before) < 0.97 * due:
        print(f"  (only {taken / due:.0%} of the reports due came; the machine is too busy)")
    return cpu / min(due, taken) * 1e6


def core_share(process, seconds):
    """Percent of a core."""
    before = process.cpu()
    time.sleep(seconds)
    return (process.cpu() - before) / seconds * 100
