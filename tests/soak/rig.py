"""The release programs with keys, on a loopback address of their own."""

import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("GPUROLL_BUILD", ROOT / "build" / "release")) / "bin"
PORT = 17610
MIB = 1 << 20
Process = subprocess.Popen[bytes]


class Failure(Exception):
    pass


class Rig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.keys = folder / "keys"
        self.log = folder / "aggregator.log"
        self.host = "127." + ".".join(str(random.SystemRandom().randint(1, 254)) for _ in range(3))
        self.flags = ["--keys", str(self.keys), "-a", f"{self.host}:{PORT}"]
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("GPUROLL_")} | {
            "XDG_CONFIG_HOME": str(folder)}
        self.started: list[Process] = []

    def start_aggregator(self, config: str) -> None:
        subprocess.run([BIN / "gpuroll", "keygen", "--keys", self.keys], env=self.env, check=True,
                       capture_output=True)
        (self.folder / "aggregator.conf").write_text(config)
        with self.log.open("w") as log:
            self.aggregator = subprocess.Popen(
                [BIN / "gpuroll-aggregator", "-c", self.folder / "aggregator.conf", "--keys",
                 self.keys, "--listen", f"{self.host}:{PORT}", "--state-dir", self.folder],
                env=self.env, stderr=log)
        self.started.append(self.aggregator)
        self.ask("status")

    def start(self, program: str, *args: object) -> Process:
        self.started.append(subprocess.Popen(
            [BIN / program, *map(str, args), *self.flags], env=self.env,
            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        return self.started[-1]

    def kill(self, process: Process) -> None:
        process.kill()
        process.wait()
        self.started.remove(process)

    def ask(self, *args: str) -> Any:
        """The JSON, or None if the answer is just no."""
        result = subprocess.run([str(BIN / "gpuroll"), *args, *self.flags, "--json", "--timeout",
                                 "20s"], env=self.env, capture_output=True, text=True)
        if result.returncode not in (0, 1):
            raise Failure(f"gpuroll {' '.join(args)}: {result.stderr}{self.log.read_text()}")
        return json.loads(result.stdout or "null")

    def wait_for_nodes(self, count: int) -> None:
        deadline = time.monotonic() + 60
        while (fresh := self.ask("status")["nodes_fresh"]) != count:
            if time.monotonic() > deadline:
                raise Failure(f"{fresh} nodes are fresh, not {count}")
            time.sleep(0.3)

    def resident_mib(self) -> float:
        pages = Path(f"/proc/{self.aggregator.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGESIZE") / MIB

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.aggregator.pid}/fd"))


@contextmanager
def running(config: str) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        try:
            rig.start_aggregator(config)
            yield rig
        finally:
            while rig.started:
                rig.kill(rig.started[-1])
