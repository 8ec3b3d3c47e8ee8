"""Debian's etcd, which ./dev test unpacks without installing its service."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, eventually

PROGRAMS = Path(os.environ.get("GPUROLL_CACHE", ROOT / "build" / "cache")) / "etcd" / "usr" / "bin"


def need_etcd():
    if not (PROGRAMS / "etcd").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("./dev test fetches etcd")


class Member:
    """`enter` is a command that runs another in the member's network."""

    def __init__(self, folder, host, hosts=None, flags=(), scheme="http", enter=()):
        need_etcd()
        self.folder, self.host, self.enter = folder / host, host, list(enter)
        self.folder.mkdir(parents=True)
        self.url = f"{scheme}://{host}:12379"
        self.identity = ["--name", host, "--data-dir", self.folder / "data",
                         "--initial-advertise-peer-urls", f"http://{host}:12380",
                         "--initial-cluster",
                         ",".join(f"{each}=http://{each}:12380" for each in hosts or [host])]
        self.flags = list(flags)
        self.client_flags = []  # For etcdctl.
        self.start()

    def start(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                [*self.enter, PROGRAMS / "etcd", *self.identity, "--pre-vote", "--listen-peer-urls",
                 f"http://{self.host}:12380", "--listen-client-urls", self.url,
                 "--advertise-client-urls", self.url, *self.flags], stdout=log, stderr=log)

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def ctl(self, *args, check=True, stdin=None, raw=False):
        result = subprocess.run(
            [*self.enter, PROGRAMS / "etcdctl", "--endpoints", self.url, *self.client_flags, *args],
            capture_output=True, timeout=PATIENCE, input=stdin)
        assert not check or result.returncode == 0, result.stderr
        return None if result.returncode else result.stdout if raw else result.stdout.decode()

    def restore(self, snapshot):
        self.kill()
        shutil.rmtree(self.folder / "data")
        self.ctl("snapshot", "restore", snapshot, *self.identity)
        self.start()

    def wait_until_ready(self):
        eventually(lambda: self.ctl("--dial-timeout=300ms", "--command-timeout=1s", "get", "x",
                                    check=False) is not None)
