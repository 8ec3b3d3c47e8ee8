import importlib
import os
import signal
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import zmq

from fake_nvml import FakeNvml
from harness import PATIENCE, ROOT, Cluster
from keys import Keys
from kubernetes import ControlPlane, need_kubernetes
from machine import Machine
from ticker import Ticker


def pytest_configure():
    # Under `nohup` or `&` these are ignored, and the programs would inherit that. A handler is not
    # inherited.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a fixture of their file, such as a control plane, go to one worker."""
    for item in items:
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        if any(found[-1].scope == "module" for found in fixtures):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture
def make_cluster(tmp_path):
    made = []

    def make():
        made.append(Cluster(tmp_path / f"c{len(made)}"))
        return made[-1]

    yield make
    for cluster in made:
        cluster.close()


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.fixture
def pair(cluster, machine):
    """An aggregator, and the node n1 with two free GPUs of four shards each."""
    machine.amd("0000:03:00.0")
    machine.amd("0000:04:00.0")
    daemons = SimpleNamespace(aggregator=cluster.aggregator(),
                              agent=cluster.agent("n1", machine, interval="600ms"))
    cluster.wait_for_states("free", "free")
    return daemons


@pytest.fixture
def keys(tmp_path):
    return Keys(tmp_path / "keys")


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    need_kubernetes()
    with closing(ControlPlane(tmp_path_factory.mktemp("kubernetes"))) as plane:
        with plane.inside():
            plane.start()
        yield plane


@pytest.fixture
def kube(control_plane):
    """An empty Kubernetes cluster. The test, and all that it starts, run in its private network."""
    with control_plane.inside():
        control_plane.clear()
        yield control_plane


@pytest.fixture
def ticker():
    yield (running := Ticker())
    running.stop()


@pytest.fixture
def nvml(machine, tmp_path):
    return FakeNvml(machine, tmp_path / "nvml")


@pytest.fixture
def running(cluster, nvml):
    """Starts an aggregator and an agent with this many idle NVIDIA GPUs."""
    def start(count, answers=None):
        for i in range(count):
            nvml.add(f"0000:0{i + 1}:00.0", answers)
        cluster.aggregator()
        agent = nvml.agent(cluster)
        cluster.wait_for_states(*["free"] * count)
        return agent
    return start


@pytest.fixture(scope="session")
def captures():
    """The folder of other people's recordings of real machines, which we may not redistribute."""
    folder = Path(os.environ.get("GPUROLL_CAPTURES", ROOT.parent / "shared" / "captures"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"no recorded machines in {folder}; set GPUROLL_CAPTURES")
    return folder


@pytest.fixture
def recorded(captures, tmp_path):
    """Unpacks a recorded machine and gives its root."""
    def unpack(name):
        with tarfile.open(captures / "trees" / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path)
        return tmp_path / name
    return unpack


@pytest.fixture(scope="session")
def schema_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    subprocess.run(["protoc", "-I", ROOT / "proto", f"--python_out={folder}",
                    *(ROOT / "proto").glob("*.proto")], check=True)
    return folder


@pytest.fixture(scope="session")
def pb(schema_folder):
    """The schema as a client gets it: from proto/ alone."""
    sys.path.append(str(schema_folder))
    return importlib.import_module("gpuroll_pb2")


@pytest.fixture
def open_client(monkeypatch, tmp_path):
    """Opens Python clients that see none of this machine's settings, and closes them at the end."""
    for name in "GPUROLL_AGGREGATOR", "GPUROLL_KEYS":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("gpuroll._settings.SYSTEM_FOLDER", str(tmp_path / "etc"))
    gpuroll, opened = importlib.import_module("gpuroll"), []

    def open_one(*args, timeout=20, **options):
        opened.append(gpuroll.Client(*args, timeout=timeout, **options))
        return opened[-1]

    yield open_one
    for client in opened:
        client.close()


@pytest.fixture
def connect():
    context = zmq.Context()
    sockets = []

    def open_socket(kind, endpoint, **options):
        sockets.append(socket := context.socket(kind))
        for name, value in options.items():
            setattr(socket, name, value)
        socket.rcvtimeo = PATIENCE * 1000
        socket.connect(endpoint)
        return socket

    yield open_socket
    context.destroy(linger=0)
