"""Who is on a GPU, and how long it has been idle."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from fake_nvml import COMPUTE, GRAPHICS, processes
from harness import ageless, command_line, eventually
from machine import GIB

ID = "0123456789abcdef" * 4
SCOPE = "0::/system.slice/slurmstepd.scope"


def test_a_process_is_described_without_its_secrets(nvml):
    nvml.add("0000:01:00.0", {
        COMPUTE: processes((4302, GIB), (4301, 2 * GIB), (4303, (1 << 64) - 1)),
        GRAPHICS: processes((4301, 2 * GIB)),
        "DeviceGetProcessUtilization": [4301, 9, 60, 4301, 5, 11, 4302, 9, 20]})
    nvml.machine.process(4301, "train\x1b[0m", uid=0, cgroup=f"{SCOPE}/job_7010/step_0/user/task_0")
    nvml.machine.process(4302, uid=54321)
    view = nvml.show()
    assert ageless(view["gpus"][0]["load"]["processes"]) == [
        {"pid": 4301, "user": "root", "uid": 0, "job": "7010", "name": "train?[0m",
         "memory_bytes": 2 * GIB, "busy_percent": 60, "computes": True},
        {"pid": 4302, "user": "54321", "uid": 54321, "name": "python", "memory_bytes": GIB,
         "busy_percent": 20, "computes": True},
        {"pid": 4303, "computes": True}]
    assert "secret" not in json.dumps(view)


@pytest.mark.parametrize("cgroup, job, container", [
    ("9:pids:/\n5:memory:/slurm/uid_2001/job_7007/step_0", "7007", None),
    ("5:memory:/slurm_g18/uid_2001/job_7007/step_0", "7007", None),
    ("0::/system.slice/g18_slurmstepd.scope/job_7006/step_batch/user/task_0", "7006", None),
    (f"{SCOPE}/s7Q2M4XB9TC100/step_0/user/task_0", "s7Q2M4XB9TC100", None),
    (f"{SCOPE}/system", None, None),
    ("0::/user.slice/user-5.slice/user@5.service/slurmstepd.scope/job_1/step_0", None, None),
    ("0::/system.slice/backup.service/job_1", None, None),
    (f"0::/system.slice/docker-{ID}.scope", None, ID[:12]),
    (f"3:cpu:/kubepods/burstable/pod1/{ID}", None, ID[:12]),
    (f"{SCOPE}/job_8/step_0/user/task_0/libpod-{ID}.scope", "8", ID[:12]),
])
def test_the_cgroup_names_the_job_or_container(nvml, cgroup, job, container):
    nvml.add("0000:01:00.0", {COMPUTE: processes((100, GIB))})
    nvml.machine.process(100, cgroup=cgroup)
    [process] = nvml.show(interval="10ms")["gpus"][0]["load"]["processes"]
    assert (process.get("job"), process.get("container")) == (job, container)


def test_what_makes_a_gpu_occupied(cluster, nvml, tmp_path):
    names = ["python", "Xorg", "nvidia-cuda-mps", "firefox", "site-monitor"]
    for pid, name in enumerate(names, 1):
        nvml.machine.process(pid, name)
    busy = {"DeviceGetUtilizationRates": [50, 0]}
    for i, answers in enumerate([
            {COMPUTE: processes((1, 70 * GIB))},
            {COMPUTE: processes((5, 1)), GRAPHICS: processes((2, 1))} | busy,
            {COMPUTE: processes((3, 1))},
            {GRAPHICS: processes((4, 1))},
            {GRAPHICS: processes((4, 1))} | busy,
            {COMPUTE: processes((3, 1)), GRAPHICS: processes((2, 1))} | busy,
            {COMPUTE: "!4"} | busy,
            {GRAPHICS: "!999"} | busy]):
        nvml.add(f"0000:0{i}:00.0", answers)
    (config := tmp_path / "agent.conf").write_text('ignore_processes = ["site-monitor"];')
    cluster.aggregator()
    nvml.agent(cluster, "-c", config)
    assert cluster.wait_for_states("occupied", *["free"] * 3, *["occupied"] * 4)


def test_in_a_pid_namespace_the_list_is_not_complete(nvml):
    nvml.add("0000:01:00.0")
    (nvml.machine.root / "proc/self/ns").mkdir(parents=True)
    (nvml.machine.root / "proc/self/ns/pid").symlink_to("pid:[4026532999]")
    view = nvml.show()
    assert not view["gpus"][0]["load"]["processes_complete"]
    assert [f["code"] for f in view["findings"]] == ["processes-hidden"]


def test_idle_time_runs_from_the_last_activity_and_survives_the_aggregator(cluster, nvml):
    def idle_ms():
        return next(iter(cluster.gpus()), {"load": {}})["load"].get("idle_ms")

    nvml.add("0000:01:00.0")
    aggregator = cluster.aggregator()
    nvml.agent(cluster)
    eventually(lambda: (idle_ms() or 0) > 1500)
    aggregator.kill()
    cluster.aggregator()
    assert eventually(idle_ms) > 1500

    nvml.set(0, {"DeviceGetEncoderUtilization": 40})
    eventually(lambda: idle_ms() == 0)
    nvml.set(0, {"DeviceGetUtilizationRates": None})
    eventually(lambda: idle_ms() is None)


# Opens the GPU at a line on its input. It has a /dev of its own, with a plain file for the GPU.
OPENER = """
mount -t tmpfs none /dev && mkdir /dev/dri && touch /dev/dri/renderD128
read -r _ && exec 3</dev/dri/renderD128 && read -r _
"""


@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="mounting needs root")
def test_clients_are_found_in_the_real_proc_though_sleepers_are_passed_over(cluster, machine):
    def opener():
        return stack.enter_context(subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", OPENER], stdin=subprocess.PIPE, bufsize=0))

    def clients():
        return {p["pid"] for gpu in cluster.gpus() for p in gpu["load"].get("processes", [])}

    machine.amd("0000:03:00.0", 0, {"drm/renderD128/dev": "226:128"})
    (proc := machine.root / "proc").mkdir(exist_ok=True)
    with ExitStack() as stack:
        old = opener()
        cluster.aggregator()
        cluster.start(
            shutil.which("unshare"), "--mount", "sh", "-c",
            'mount --rbind /proc "$0" && exec "$@"', proc,
            *command_line("gpuroll-agent", ["-a", cluster.address, "--node", "n1", "--sysroot",
                          machine, "--state-dir", cluster.folder / "n1", "--interval", "200ms"]),
            ready="reporting as")
        cluster.wait_for_states("free")
        for process in old, opener():
            process.stdin.write(b"\n")
            eventually(lambda: clients() == {process.pid})
            process.stdin.write(b"\n")
            eventually(lambda: not clients())
