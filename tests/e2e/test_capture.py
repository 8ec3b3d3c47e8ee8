"""`gpuroll-agent capture`, and its replay."""

import tarfile

import pytest

from fake_nvml import COMPUTE, LIBRARY, processes
from harness import ageless, run, show
from machine import GIB, fdinfo, write


def capture(root, path, *args, env=None):
    run("gpuroll-agent", "capture", path, "--sysroot", root, "--interval", "10ms", *args, env=env)
    with tarfile.open(path) as archive:
        return {member.name.removeprefix("./"): member for member in archive}


def timeless(view):
    return view | {"gpus": ageless(view["gpus"])}


@pytest.mark.parametrize("name", [
    "lact-amd-rx6900xt", "hwloc-power9-6xv100", "derived-8xh100-8xcx7", "lact-intel-b580",
    "kfd-8xmi308-4part"])
def test_a_capture_of_a_recorded_machine_replays_alike(recorded, tmp_path, name):
    root = recorded(name)
    capture(root, path := tmp_path / "node:1.tar.gz")
    with tarfile.open(path) as archive:
        archive.extractall(tmp_path / "replay")
    original = timeless(show(root))
    assert original["gpus"]
    assert timeless(show(tmp_path / "replay")) == timeless(show(path)) == original


def test_a_capture_has_nvmls_answer_and_only_what_was_read(nvml, tmp_path):
    nvml.add("0000:01:00.0")
    nvml.divide(0, {0: (1, 0, "3g.40gb", {COMPUTE: processes((700, GIB, 1, 0))})})
    nvml.machine.process(700)
    nvml.machine.process(701, "unrelated")
    nvml.machine.write("etc/passwd", "root:x:0:0::/root:/bin/sh")
    nvml.machine.write("sys/devices/pci0000:01/0000:01:00.0/config", "never read")

    members = capture(nvml.machine, path := tmp_path / "c.tar", "--nvml", LIBRARY, env=nvml.env)
    assert members["proc/700/cgroup"].size and members["sys/bus/pci/devices/0000:01:00.0"].issym()
    assert not [name for name in members
                if name.endswith(("cmdline", "environ", "passwd", "config")) or "701" in name]
    assert timeless(show(path)) == timeless(nvml.show())


def test_a_capture_takes_no_open_file_but_the_gpus(machine, tmp_path):
    machine.amd("0000:03:00.0")
    write(machine.descriptor(700, 3), fdinfo("amdgpu", "0000:03:00.0", 1, {"memory-vram": 1}))
    machine.descriptor(700, 4, "/home/private/thesis.pdf")
    machine.descriptor(701, 3, "/home/private/diary")
    members = capture(machine, path := tmp_path / "c.tar")
    assert [m.linkname for name, m in members.items() if "/fd/" in name] == ["/dev/dri/renderD128"]
    assert timeless(show(path)) == timeless(show(machine))


def test_this_machine_replays_alike(tmp_path):
    def inventory(*args):
        text = run("gpuroll-agent", "show", "--detail", "--interval", "10ms", *args).stdout
        return [line for line in text.splitlines() if line.startswith(("  cpu", "  device"))]
    run("gpuroll-agent", "capture", tmp_path / "live.tgz", "--interval", "10ms")
    assert inventory("--sysroot", tmp_path / "live.tgz") == inventory() != []


def test_files_that_cannot_be_written_or_unpacked(machine, tmp_path):
    path = tmp_path / "absent" / "c.tar"
    assert str(path) in run("gpuroll-agent", "capture", path, "--sysroot", machine,
                            "--interval", "10ms", status=2).stderr
    (path := tmp_path / "junk.tar").write_text("junk")
    assert str(path) in run("gpuroll-agent", "show", "--sysroot", path, status=2).stderr


@pytest.mark.parametrize("exists", [False, True])
def test_a_capture_is_private(machine, tmp_path, exists):
    machine.amd("0000:03:00.0")
    path = tmp_path / "node.tar.gz"
    if exists:
        path.write_text("an older capture")
        path.chmod(0o666)
    run("gpuroll-agent", "capture", path, "--sysroot", machine, "--interval", "10ms", umask=0)
    assert path.stat().st_mode & 0o777 == 0o600 and show(path)["gpus"]
