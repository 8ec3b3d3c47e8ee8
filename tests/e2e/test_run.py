"""`gpuroll run`."""

import fcntl
import os
import pty
import signal
import subprocess
import sys

import pytest

from harness import ENV, PATIENCE, command_line, eventually, run
from machine import nvidia_uuid, write
from test_claims import claim, held
from test_freq import CLOCKS

SLEEPER = ("import signal, sys\n"
           "signal.signal(signal.SIGUSR1, lambda *_: print('usr1', flush=True))\n"
           "print('started', flush=True)\nsys.exit(int(sys.stdin.readline()))")


def line(cluster, gres, *args):
    return [
        "run",
        "-a",
        cluster.address,
        "--state-dir",
        cluster.folder / "n1",
        "--gres",
        gres,
        *args,
    ]


def environment(cluster, gres, *args):
    printed = run("gpuroll", *line(cluster, gres, *args), "--", "env",
                  env={"CUDA_VISIBLE_DEVICES": "9", "HIP_VISIBLE_DEVICES": "9"}).stdout
    return dict(
        entry.split("=", 1)
        for entry in printed.splitlines()
        if entry.startswith(("CUDA_", "HIP_", "ROCR_", "ZE_", "GPUROLL_GPU_", "GPUROLL_SH"))
    )


@pytest.fixture
def start(cluster):
    started = []

    def start_sleeper(*args):
        started.append(
            job := subprocess.Popen(
                command_line(
                    "gpuroll", [*line(cluster, *args), "--", sys.executable, "-c", SLEEPER]
                ),
                env=ENV,
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        )
        assert job.stdout.readline() == "started\n"
        return job

    yield start_sleeper
    for job in started:
        job.kill()
        job.communicate()


def test_each_vendor_gets_its_own_variable(cluster, machine):
    machine.nvidia("0000:01:00.0", 1)
    machine.nvidia("0000:02:00.0", 0)
    machine.process(1, "systemd")
    machine.amd("0000:03:00.0", files={"unique_id": "00000000c0ffee01"})
    machine.amd("0000:04:00.0")
    machine.intel("0000:05:00.0", "xe")
    cluster.aggregator()
    cluster.agent("n1", machine, interval="5s")
    intel = cluster.wait_for_gpus(5)[4]["type"]

    assert environment(cluster, "gpu:t4:2") == {
        "CUDA_VISIBLE_DEVICES": f"{nvidia_uuid(1)},{nvidia_uuid(0)}"
    }
    assert environment(cluster, "shard:mi210:2") == {
        "ROCR_VISIBLE_DEVICES": "GPU-00000000c0ffee01",
        "GPUROLL_SHARES": "2",
    }
    claim(cluster, "gpu:mi210")
    assert environment(cluster, "gpu:mi210") == {"ROCR_VISIBLE_DEVICES": "1"}
    assert environment(cluster, "gpu", "--type", intel)["ZE_AFFINITY_MASK"] == "0"
    assert len(held(cluster)) == 1


def test_the_mps_percentage_is_of_that_gpu(cluster, machine):
    machine.nvidia("0000:01:00.0", 0)
    machine.nvidia("0000:02:00.0", 1, "A100")
    machine.process(1, "systemd")
    cluster.aggregator('sharing = ({ model = "a100"; mps = 200; }, { mps = 30; });')
    cluster.agent("n1", machine, interval="5s")
    cluster.wait_for_gpus(2)
    assert [environment(cluster, gres)["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]
            for gres in ("mps:50", "mps:20", "mps:a100:1")] == ["25", "66", "1"]


def test_exit_statuses(cluster, pair, tmp_path):
    write(tmp_path / "text", "not a program")
    for command, status in ((["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -9 $$"], 137),
                            (["no-such-program"], 127), ([tmp_path / "text"], 126), ([], 2)):
        run("gpuroll", *line(cluster, "gpu:2"), "--", *command, status=status)
    assert (
        "on n1: gpu:3 can never fit"
        in run("gpuroll", *line(cluster, "gpu:3"), "--", "true", status=1).stderr
    )
    assert (
        "no agent"
        in run(
            "gpuroll", *line(cluster, "gpu", "--state-dir", tmp_path), "--", "true", status=3
        ).stderr
    )
    assert held(cluster) == []


def test_signals_are_forwarded(cluster, pair, start):
    job = start("gpu")
    job.send_signal(signal.SIGUSR1)
    assert job.stdout.readline() == "usr1\n" and len(held(cluster)) == 1
    job.terminate()
    assert job.wait(PATIENCE) == 128 + signal.SIGTERM and held(cluster) == []


def test_it_renews_through_a_restart(cluster, pair, start):
    job = start("shard:2", "--ttl", "3s")
    before = held(cluster)
    pair.aggregator.kill()
    assert "cannot renew" in job.stderr.readline()
    cluster.aggregator('sharing = ({ shard = 4; }); claim_grace = "1s";')
    eventually(lambda: cluster.ask("status")["uptime_ms"] > 4500)
    assert held(cluster) == before
    job.communicate("7\n", PATIENCE)
    assert job.returncode == 7 and held(cluster) == []


def test_clocks_last_as_long_as_the_run(cluster, nvml, start):
    nvml.add("0000:03:00.0", CLOCKS)
    cluster.aggregator()
    nvml.agent(cluster, interval="1s")
    cluster.wait_for_states("free")
    resolved = cluster.ask("freq", "resolve", "low,memory=high")["gpus"][0]
    assert environment(cluster, "gpu", "--gpu-freq", "low,memory=high")["GPUROLL_GPU_FREQ"] == (
        f"{resolved['graphics_mhz']},memory={resolved['memory_mhz']}")
    assert nvml.settings() == {} and resolved["index"] == 0
    for gres, spec, words in ("shard", "low", "whole GPUs"), ("gpu", "lo", "'lo'"):
        assert (
            words
            in run(
                "gpuroll", *line(cluster, gres, "--gpu-freq", spec), "--", "true", status=2
            ).stderr
        )

    job = start("gpu", "--gpu-freq", "high,verbose", "--ttl", "3s")
    assert nvml.settings() and "GPU clocks: " in job.stderr.readline()
    job.kill()
    assert job.stdout.read() == ""  # The command has ended too.
    eventually(lambda: not nvml.settings() and not held(cluster))


def test_an_earlier_set_holds_again_after_the_run(cluster, nvml):
    nvml.add("0000:03:00.0", CLOCKS)
    cluster.aggregator()
    nvml.agent(cluster, interval="1s")
    cluster.wait_for_states("free")
    which = ["--gpus", "n1/0000:03:00.0", "--state-dir", cluster.folder / "n1"]
    run("gpuroll-agent", "freq", "set", "low", *which)
    pinned = nvml.settings()
    assert environment(cluster, "gpu", "--gpu-freq", "high")["GPUROLL_GPU_FREQ"] == "1410"
    assert nvml.settings() == pinned != {}

    with open(cluster.folder / "n1/clocks.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # As a slow driver would.
        late = subprocess.Popen(
            command_line("gpuroll", [*line(cluster, "gpu", "--ttl", "1s", "--gpu-freq", "high"),
                                     "--", "echo", "ran"]), env=ENV, stdout=subprocess.PIPE)
        eventually(lambda: held(cluster))
        eventually(lambda: not held(cluster))
    assert late.communicate(timeout=PATIENCE)[0] == b"" and late.returncode == 3
    run("gpuroll-agent", "freq", "reset", *which)
    assert nvml.settings() == {}


def test_an_ignored_gpu_still_has_its_place_in_the_runtime(cluster, machine):
    machine.process(1, "systemd")
    write(machine.intel("0000:03:00.0", "xe") / "device", "0x56a0")
    machine.intel("0000:04:00.0", "xe")
    write(params := cluster.folder / "params.ini",
          "[off]\nvendor_id = 0x8086\nvendor_part_id = 0x56a0\nignore_device = 1")
    cluster.aggregator()
    cluster.agent("n1", machine, "--device-params", params, interval="2s")
    cluster.wait_for_states("free")
    assert environment(cluster, "gpu")["ZE_AFFINITY_MASK"] == "1"


def test_the_commands_own_options_are_never_taken(cluster, pair):
    assert run("gpuroll", *line(cluster, "gpu"), "echo", "hi").stdout == "hi\n"
    assert "before --" in run("gpuroll", *line(cluster, "gpu"), "echo", "--json", status=2).stderr


def test_a_warning_that_nobody_reads_does_not_end_the_command(cluster, pair, start):
    job = start("gpu", "--ttl", "3s")
    job.stderr.close()
    job.stderr = None
    cluster.cli("release", held(cluster)[0])
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(2)
    assert job.communicate("7\n") and job.returncode == 7


def test_after_ctrl_c_it_releases_and_dies_of_it_so_that_a_script_stops(cluster, pair):
    terminal, its_end = pty.openpty()
    job = subprocess.Popen(
        ["setsid", "--ctty", *command_line("gpuroll", line(cluster, "gpu")), "--", "sh", "-c",
         "echo started; exec sleep 60"], env=ENV, stdin=its_end, stdout=subprocess.PIPE)
    with job:
        assert job.stdout.readline() == b"started\n"
        os.write(terminal, b"\x03")
    os.close(terminal)
    os.close(its_end)
    assert job.returncode == -signal.SIGINT and held(cluster) == []


def test_it_never_claims_on_another_node(cluster, pair, machine):
    cluster.agent("n2", machine)
    cluster.wait_for_gpus(4)
    for args, words in ((["--node", "n2"], "this node is n1"), (["--nodes", "2"], "--nodes"),
                        (["--json"], "no JSON or CSV"), (["--csv"], "no JSON or CSV")):
        result = run("gpuroll", *line(cluster, "gpu", *args), "--", "echo", "ran", status=2)
        assert words in result.stderr and result.stdout == "" and held(cluster) == []
    run("gpuroll", *line(cluster, "gpu", "--node", "n1"), "--", "true")


def test_the_node_may_be_called_by_either_of_its_names(cluster, machine, tmp_path):
    machine.amd("0000:03:00.0")
    write(conf := tmp_path / "slurm.conf", "GresTypes=gpu\nNodeName=g1 NodeHostname=n1 Gres=gpu:1")
    write(gres := tmp_path / "gres.conf", "AutoDetect=rsmi")
    cluster.aggregator("", "--slurm-conf", conf, "--gres-conf", gres)
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("free")
    for name in "g1", "n1":
        assert run("gpuroll", *line(cluster, "gpu", "--node", name), "--", "printenv",
                   "GPUROLL_GPUS").stdout == "g1/0000:03:00.0\n"


def test_an_inherited_selector_does_not_defeat_the_mask(cluster, machine):
    machine.process(1, "systemd")
    machine.intel("0000:04:00.0", "xe")
    cluster.aggregator()
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("free")
    assert "ONEAPI" not in run("gpuroll", *line(cluster, "gpu"), "--", "env",
                               env={"ONEAPI_DEVICE_SELECTOR": "opencl:1"}).stdout


def test_it_warns_that_cuda_uses_one_slice(cluster, nvml):
    nvml.divide(nvml.add("0000:03:00.0"), {0: (1, 0, "3g.40gb", {}), 1: (2, 0, "3g.40gb", {})})
    cluster.aggregator()
    nvml.agent(cluster, interval="1s")
    cluster.wait_for_states("free", "free")
    assert ["one MIG slice" in run("gpuroll", *line(cluster, gres), "--", "true").stderr
            for gres in ("gpu:1", "gpu:2")] == [False, True]


def test_a_program_that_has_just_ended_does_not_keep_a_run_out(cluster, machine):
    used = machine.amd("0000:03:00.0", files={"mem_info_vram_used": 8 << 30}) / "mem_info_vram_used"
    cluster.aggregator()
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("occupied")
    command = *line(cluster, "gpu:1", "--timeout", "20s"), "--", "true"
    assert "occupied" in run("gpuroll", *command, status=1).stderr
    write(used, 0)  # A report has just come, so the next is far off.
    run("gpuroll", *command)
