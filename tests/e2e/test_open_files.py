"""Finding the users of a GPU by the device files that they have open."""

import os

import pytest

from fake_nvml import COMPUTE
from harness import eventually, show
from machine import GIB, fdinfo, write

ADDRESS = "0000:03:00.0"
needs_root = pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"),
                                reason="making a device file needs root")


def users(view):
    return [[p["pid"] for p in gpu["load"].get("processes", []) if p.get("computes")]
            for gpu in view["gpus"]]


def complete(view):
    return [gpu["load"]["processes_complete"] for gpu in view["gpus"]]


def crowd(machine, count):
    for pid in range(1, count):
        (machine.root / f"proc/{pid}/fd").mkdir(parents=True)


def test_without_nvml_an_open_device_file_makes_a_user(cluster, machine):
    for minor in 0, 1, 10:
        machine.nvidia(f"0000:{minor:02}:00.0", minor)
    assert complete(show(machine)) == [False] * 3
    machine.descriptor(100, 3, "/dev/nvidia1")
    machine.descriptor(101, 3, "/dev/nvidiactl")
    machine.descriptor(102, 3, "/home/user1/nvidia0")
    machine.descriptor(103, 3, "/dev/nvidia10 (deleted)")
    view = show(machine)
    assert (users(view), complete(view)) == ([[], [100], [103]], [True] * 3)
    cluster.aggregator()
    cluster.agent("n1", machine)
    cluster.wait_for_states("free", "occupied", "occupied")


def test_open_files_count_only_where_nvml_has_no_complete_list(nvml):
    for minor, answers in enumerate([{}, {COMPUTE: "!3"}, {COMPUTE: "!4"}]):
        nvml.add(f"0000:0{minor}:00.0", answers)
        nvml.machine.descriptor(100, minor, f"/dev/nvidia{minor}")
    assert users(nvml.show()) == [[], [100], [100]]


def test_a_process_that_names_no_slice_is_on_all(nvml):
    nvml.add(ADDRESS, {COMPUTE: "!4"})
    nvml.divide(0, {slot: (slot + 1, 0, "1g.10gb", {COMPUTE: "!4"}) for slot in (0, 1)})
    nvml.machine.write("proc/driver/nvidia-caps/mig-minors", "\n".join(
        f"gpu0/gi{gi}/access {gi}0\ngpu0/gi{gi}/ci0/access {gi}1" for gi in (1, 2)))
    nvml.machine.descriptor(100, 3, "/dev/nvidia0")
    nvml.machine.descriptor(100, 4, "/dev/nvidia-caps/nvidia-cap21")
    nvml.machine.descriptor(101, 3, "/dev/nvidia0")
    assert users(nvml.show()) == [[101], [100, 101]]


def test_a_process_that_cannot_be_looked_into_leaves_the_list_incomplete(machine):
    machine.nvidia("0000:01:00.0", 0)
    machine.intel(ADDRESS, "i915")
    machine.descriptor(100, 3, "/dev/nvidia0")
    machine.write("proc/101/fd", "")  # No folder, so that even root fails to list it.
    view = show(machine)
    assert (users(view), complete(view)) == ([[100], []], [False, False])
    assert [f["code"] for f in view["findings"]] == ["processes-hidden"]


@needs_root
def test_a_container_may_rename_a_device_file(machine, tmp_path):
    machine.nvidia("0000:01:00.0", 0)
    machine.nvidia("0000:02:00.0", 1)
    os.mknod(tmp_path / "nvidia0", 0o020600, os.makedev(195, 1))
    machine.descriptor(100, 3, tmp_path / "nvidia0")
    assert users(show(machine)) == [[], [100]]


def test_a_process_whose_main_thread_has_ended_is_found(machine):
    machine.nvidia(ADDRESS, 0)
    for folder in "fd", "task/100/fd", "task/101/fd":
        (machine.root / "proc/100" / folder).mkdir(parents=True)
    (machine.root / "proc/100/task/101/fd/3").symlink_to("/dev/nvidia0")
    assert users(show(machine)) == [[100]]


@pytest.mark.parametrize("driver, idle, working", [
    ("amdgpu", {"memory-vram": "12 KiB", "memory-gtt": "2048 KiB"}, {"engine-gfx": "1 ns"}),
    ("i915", {"engine-render": "0 ns", "engine-capacity-video": 2}, {"engine-copy": "1 ns"}),
    ("xe", {"cycles-rcs": 0, "total-cycles-rcs": 10**12, "total-gtt": 0}, {"cycles-ccs": 1})])
def test_an_idle_client_is_listed_and_is_no_user(cluster, machine, driver, idle, working):
    machine.amd(ADDRESS) if driver == "amdgpu" else machine.intel(ADDRESS, driver)
    write(machine.descriptor(100, 3), fdinfo(driver, ADDRESS, 1, idle))
    cluster.aggregator()
    cluster.agent("n1", machine)
    assert [p["pid"] for p in cluster.wait_for_states("free")[0]["load"]["processes"]] == [100]

    for pid, client, more in [(101, 2, working), (102, 2, working), (103, 3, {"total-gtt": GIB}),
                              (104, 4, {"resident-vram0": "17 MiB"})]:
        write(machine.descriptor(pid, 3), fdinfo(driver, ADDRESS, client, idle | more))
    assert users(show(machine)) == [[101, 102, 103, 104]]
    cluster.wait_for_states("occupied")


def test_a_client_without_statistics_is_a_user(machine):
    machine.intel(ADDRESS, "i915")
    write(machine.descriptor(100, 3), "pos:\t0")
    write(machine.descriptor(101, 3), fdinfo("i915", ADDRESS, 1, {}))
    assert users(show(machine)) == [[100, 101]]


def test_on_an_integrated_gpu_the_hosts_memory_counts(machine):
    machine.intel("0000:00:02.0", "i915")
    write(machine.descriptor(100, 3), fdinfo("i915", "0000:00:02.0", 1, {"resident-system0": GIB}))
    assert show(machine)["gpus"][0]["load"]["processes"][0]["memory_bytes"] == GIB


def test_idle_clients_give_up_their_places_in_a_full_list(machine):
    machine.amd(ADDRESS)
    for pid in range(1, 301):
        write(machine.descriptor(pid, 3),
              fdinfo("amdgpu", ADDRESS, pid, {"memory-vram": GIB if pid in (2, 290) else 0}))
    view = show(machine)
    assert (users(view), complete(view)) == ([[2, 290]], [False])


def test_memory_outside_rocm_keeps_a_process_listed(machine):
    machine.amd(ADDRESS)
    machine.kfd(1, 0x300, 5000, drm_render_minor=128)
    machine.write("sys/class/kfd/kfd/proc/100/vram_5000", 0)
    write(machine.descriptor(100, 3), fdinfo("amdgpu", ADDRESS, 1, {"memory-vram": GIB}))
    assert users(show(machine)) == [[100]]


@pytest.mark.parametrize("counted", [True, False], ids=["module", "built-in"])
def test_among_many_processes_a_complete_list_has_the_new_user(cluster, machine, counted):
    """The agent samples only when it is told to, so each report shows one scan."""
    def sample():
        nonlocal samples
        write(folder / "hwmon/hwmon0/temp1_input", (samples := samples + 1) * 1000)
        cluster.control("n1", "resume")
        return eventually(lambda: (
            load := cluster.gpus()[0]["load"]).get("temperature_celsius") == samples and load)

    samples = 0
    folder = machine.intel(ADDRESS, "i915", {"hwmon/hwmon0/temp1_input": 0})
    crowd(machine, 2000)
    for fd in range(4, 3000):  # So many that it sits out its turns.
        (machine.root / f"proc/1900/fd/{fd}").symlink_to("socket:[1]")
    if counted:
        machine.write("sys/module/i915/refcnt", 3)
    cluster.aggregator()
    cluster.agent("n1", machine, interval="1h")
    cluster.wait_for_states("free")
    for _ in range(4):
        assert sample().items() >= {"processes_complete": True, "busy_percent": 0}.items()

    write(machine.descriptor(1900, 3), fdinfo("i915", ADDRESS, 1, {"engine-render": "5 ns"}))
    if counted:
        machine.write("sys/module/i915/refcnt", 4)
    assert [p["pid"] for p in sample()["processes"]] == [1900]

    # One closes the GPU as another opens it, which leaves the count as it was.
    for _ in range(3):
        sample()
    (machine.root / "proc/1900/fd/3").unlink()
    write(machine.descriptor(1800, 3), fdinfo("i915", ADDRESS, 2, {"engine-render": "5 ns"}))
    assert [p["pid"] for p in sample()["processes"]] == [1800]


def test_a_process_with_many_files_is_found_although_the_count_misses_it(cluster, machine):
    machine.intel(ADDRESS, "i915")
    machine.write("sys/module/i915/refcnt", 3)
    for fd in range(4, 3000):
        machine.descriptor(100, fd, "socket:[1]")
    cluster.aggregator()
    cluster.agent("n1", machine, interval="100ms")
    eventually(lambda: cluster.ask("status")["reports_received"] > 8)  # The first sweeps are over.
    cluster.wait_for_states("free")
    write(machine.descriptor(100, 3), fdinfo("i915", ADDRESS, 1, {"engine-render": "5 ns"}))
    cluster.wait_for_states("occupied")
