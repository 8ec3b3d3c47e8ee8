"""The commands of docs/lab.md, typed by its users on its three machines. Each machine has its own
name, /etc and /var/lib, and they share a private network and the home folders."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from fake_nvml import COMPUTE, LIBRARY, FakeNvml, processes
from harness import BUILD, ENV, PATIENCE, ROOT, eventually
from machine import GIB, Machine, write

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

UIDS = {"root": 0, "user1": 4201, "user2": 4202, "user3": 4203}
ENTER = """
hostname "$1"
mount -t overlay overlay -o "lowerdir=$0/$1/etc:/etc" /etc
mount --bind "$0/$1/gpuroll" /etc/gpuroll
mount --bind "$0/$1/lib" /var/lib
exec setpriv --reuid="$2" --regid="$2" --clear-groups bash -ec "$3"
"""
# It notes its start, and works until it is told to end.
PYTHON = """#!/bin/sh
echo "$USER $2 $CUDA_VISIBLE_DEVICES" >> "$LAB/started"
if [ "$1" = hold.py ]; then read -r _ < "$LAB/end-$USER-$2"; fi
"""


class Lab:
    def __init__(self, folder):
        self.folder, self.processes, self.nvml = folder, [], {}
        self.network = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec sleep 600"],
            stdout=subprocess.PIPE)
        self.network.stdout.readline()
        write(folder / "bin/python", PYTHON)
        (folder / "bin/python").chmod(0o755)
        (folder / "started").touch()
        (folder / "started").chmod(0o666)
        for program in "gpuroll", "gpuroll-agent", "gpuroll-aggregator":
            shutil.copy(BUILD / "bin" / program, folder / "bin")
        for user, uid in UIDS.items():
            (folder / user).mkdir()
            os.chown(folder / user, uid, uid)
        for host in "head", "g1", "g2":
            for name in "etc/gpuroll", "gpuroll", "lib":
                (folder / host / name).mkdir(parents=True)
            write(folder / host / "etc/hosts", "127.0.0.1 localhost head")
            write(folder / host / "etc/passwd", "\n".join(
                f"{user}:x:{uid}:{uid}::{folder / user}:/bin/sh" for user, uid in UIDS.items()))
        for host in "g1", "g2":
            self.nvml[host] = FakeNvml(Machine(folder / host / "machine"), folder / host / "nvml")
            for bus in range(4):
                self.nvml[host].add(f"0000:{host[1]}{bus}:00.0",
                                    {"DeviceGetMemoryInfo_v2": [24 * GIB, 0, 0]})

    def start(self, user, host, command, env=None):
        self.processes.append(subprocess.Popen(
            ["nsenter", f"--net=/proc/{self.network.pid}/ns/net", "unshare", "--mount", "--uts",
             "sh", "-ec", ENTER, self.folder, host, str(UIDS[user]), command],
            env={k: v for k, v in ENV.items() if k != "XDG_CONFIG_HOME"} | (env or {}) | {
                "PATH": f"{self.folder}/bin:{ENV['PATH']}:/usr/sbin", "LAB": str(self.folder),
                "HOME": str(self.folder / user), "USER": user},
            cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            start_new_session=True))
        return self.processes[-1]

    def run(self, user, host, command, status=0):
        process = self.start(user, host, command)
        output = process.communicate(timeout=2 * PATIENCE)[0]
        assert status in (None, process.returncode) and "Sanitizer" not in output, command + output
        return output

    def ask(self, query):
        output = self.run("root", "head", f"gpuroll {query} --json", status=None)
        return json.loads(output) if output.startswith("{") else {}

    def type(self, user, host, command):
        """There is no systemd or sshd, so their commands have stand-ins."""
        if command.endswith("--now gpuroll-aggregator"):
            self.start(user, host, "exec gpuroll-aggregator --state-dir /var/lib/aggregator")
            return eventually(lambda: self.ask("status"))
        if command.endswith("--now gpuroll-agent"):
            nvml = self.nvml[host]
            self.start(user, host, f"exec gpuroll-agent --sysroot {nvml.machine} --nvml {LIBRARY}",
                       nvml.env)
            return eventually(lambda: self.ask(f"free -w {host}").get("whole") == 4)
        return self.run(user, host, command.replace("scp -p head:/etc/gpuroll",
                                                    f"cp -p {self.folder}/head/gpuroll"))

    def started(self):
        return [line.split(" ") for line in (self.folder / "started").read_text().splitlines()]

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        for process in self.processes:
            process.wait()
        self.network.kill()
        self.network.communicate()


def commands_under(heading):
    text = (ROOT / "docs/lab.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^ *(\w+)@(\w+)\$ (.*)", text, re.MULTILINE)


@pytest.fixture
def lab():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        made = Lab(Path(folder))
        try:
            for user, host, command in commands_under("Set it up"):
                for each in ["g1", "g2"] if host == "g1" else [host]:
                    made.type(user, each, command)
            yield made
        finally:
            made.close()


def test_every_command_of_the_page_works(lab):
    def follow(heading):
        return [lab.type(*command) for command in commands_under(heading)]

    def gpus_of_runs():
        counts = [len(gpus.split(",")) for _, _, gpus in lab.started()]
        (lab.folder / "started").write_text("")
        return counts

    nvml = lab.nvml["g2"]
    nvml.machine.process(77, "jupyter", UIDS["user1"])
    nvml.set(3, {COMPUTE: processes((77, 20 * GIB))})
    eventually(lambda: lab.ask("free")["whole"] == 7)
    gpus, users, _, _ = follow("See who runs what")
    assert "user1:jupyter(20G)" in gpus and "user1" in users
    follow("Run a program")
    assert gpus_of_runs() == [1, 2, 1]
    assert "nobody is waiting" in follow("Wait for your turn")[1]
    assert gpus_of_runs() == [1] * 6
    follow("Share a card by memory")
    assert gpus_of_runs() == [1, 1]

    first, *rest = commands_under("Reserve GPUs on any server")
    claim = re.search(r"c[0-9a-f]{12}", lab.type(*first))[0]
    *_, listing, _ = [lab.type(user, host, line.replace("ID", claim)) for user, host, line in rest]
    assert gpus_of_runs() == [2, 1] and "user3" in listing and "paper deadline" in listing

    assert "the limit for user2 is 4 GPUs" in lab.run(
        "user2", "g1", "gpuroll claim --gres gpu:3 --nodes 2", status=1)
    assert "max_ttl" in lab.run("user2", "g1", "gpuroll claim --ttl 30d", status=3)
    lab.run("user1", "g1", "gpuroll claim --gres gpu:3 --nodes 2 --ttl 30d")


def test_runs_start_in_the_order_that_the_page_promises(lab):
    runs = {}

    def start(user, number, gres="gpu:1"):
        os.mkfifo(lab.folder / f"end-{user}-{number}", 0o644)
        run = runs[user, str(number)] = lab.start(
            user, "g1", f"exec gpuroll run --gres {gres} --wait 1h -- python hold.py {number}")
        if len(runs) > 4:
            assert "in the queue" in run.stdout.readline()
        else:
            eventually(lambda: len(lab.started()) == len(runs))

    def end(user, number, _):
        (lab.folder / f"end-{user}-{number}").write_text("\n")
        assert runs[user, number].wait(PATIENCE) == 0

    for number in range(40):
        start("user1", number)
    start("user2", 0)
    start("user3", 0, "gpu:4")
    assert [w["owner"] for w in lab.ask("queue")["waiting"]] == ["user2", "user3"] + ["user1"] * 36

    # After each end, this many have started. Runs that are granted together start in any order.
    for ended, started in enumerate([5, 5, 5, 5, 6, 10, *range(11, 43)]):
        end(*lab.started()[ended])
        eventually(lambda: len(lab.started()) >= started)
        assert len(lab.started()) == started
    order = [(user, int(number)) for user, number, _ in lab.started()]
    assert order[:6] + sorted(order[6:10]) + order[10:] == [
        *(("user1", n) for n in range(4)), ("user2", 0), ("user3", 0),
        *(("user1", n) for n in range(4, 40))]
