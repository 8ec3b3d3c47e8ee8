"""The Python package as pip installs it, outside the checkout.

By default it runs on the system's pyzmq, protobuf and mypy, and needs no network. With
GPUROLL_PYTHON=python3.9, it runs on that Python, and pip fetches the newest of them.
"""

import os
import shutil
import subprocess
import sys

import pytest

from harness import ENV, ROOT, Daemon, run

OTHER_PYTHON = os.environ.get("GPUROLL_PYTHON")

PROGRAM = """
import gpuroll

with gpuroll.Client() as client:
    whole: int = client.free(type="mi210").whole
    with client.claim("gpu:2", wait="1h", ttl="3s") as claim:
        print(whole, claim.owner, claim.node, claim.indexes, flush=True)
        watch, epochs = client.watch(), set()
        for update in watch:
            holders = [holder.claim for gpu in watch.gpus for holder in gpu.holders]
            states = [gpu.state for gpu in watch.gpus]
            if not watch.live:
                print(update.kind, flush=True)
            elif holders == [claim.id] * 2 and states == ["allocated"] * 2:
                epochs.add(update.epoch)
                print("mirrored", len(epochs), flush=True)
            if len(epochs) == 2:
                break
        assert not claim.wait_lost(4)
        claim.check()
    while any(gpu.state != "free" for gpu in watch.gpus):
        next(watch)
    print(gpuroll.__file__)
"""

MISTAKES = """import gpuroll
client = gpuroll.Client()
client.free(typ="h100")
client.gpus(states=["fre"])
client.gpus().gpus[0].load.busy_percent + 1
client.claim().nod
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    def call(*command):
        subprocess.run(command, cwd=folder, env=ENV, check=True)

    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT / "client/python", folder / "source",
                    ignore=shutil.ignore_patterns("build", "*.egg-info"))
    offline = [] if OTHER_PYTHON else ["--no-index", "--no-build-isolation"]
    call(OTHER_PYTHON or sys.executable, "-m", "venv", "venv",
         *([] if OTHER_PYTHON else ["--system-site-packages", "--without-pip"]))
    pip = folder / "venv/bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check"
    call(*pip, "wheel", *offline, "--no-deps", "./source")
    version = run("gpuroll", "--version").stdout.split()[-1]
    call(*pip, "install", *offline, f"gpuroll-{version}-py3-none-any.whl", "mypy")
    shutil.rmtree(folder / "source")
    return pip[0]


def test_it_claims_and_mirrors_across_a_killed_aggregator(python, cluster, machine, keys, tmp_path):
    machine.amd("0000:03:00.0")
    machine.amd("0000:04:00.0")
    cluster.flags = keys.flags()
    aggregator = cluster.aggregator()
    cluster.agent("n1", machine, interval="600ms")
    cluster.wait_for_states("free", "free")
    (tmp_path / "gpuroll").mkdir()
    (tmp_path / "gpuroll/client.conf").write_text(
        f'aggregators = ["{cluster.address}"]; keys = "{keys.folder}"; identity = "controller";')
    program = Daemon(python, ["-I", "-c", PROGRAM], tmp_path / "log",
                     {"XDG_CONFIG_HOME": str(tmp_path)})
    try:
        program.wait_for_log("mirrored 1")
        aggregator.kill()
        program.wait_for_log("\nlost\n")
        cluster.aggregator()
        assert program.process.wait(60) == 0, program.log
    finally:
        program.kill()
    assert program.log.startswith("2 controller n1 [0, 1]\n") and "mirrored 2" in program.log
    assert str(python.parents[1]) in program.log and not cluster.ask("claims")["claims"]


def test_mypy_passes_it_and_finds_a_callers_mistakes(python, tmp_path):
    def mypy(*args):
        return subprocess.run([python, "-m", "mypy", "--strict", *args], cwd=tmp_path, env=ENV,
                              stdout=subprocess.PIPE, text=True).stdout

    (tmp_path / "good.py").write_text(PROGRAM)
    (tmp_path / "bad.py").write_text(MISTAKES)
    said = mypy("-p", "gpuroll")
    assert said.startswith("Success"), said
    said = mypy("good.py", "bad.py")
    assert [line.split(": ")[0] for line in said.splitlines() if ": error" in line] == [
        f"bad.py:{line}" for line in range(3, 7)], said
