"""`gpuroll-agent health`, alone and with the manual's lines under the real Slurm."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from fake_nvml import H100_SXM, RATES, RECOVERY, nvlinks
from harness import BUILD, ROOT, eventually, run
from machine import write
from test_real_controller import real_slurm

MANUAL = (ROOT / "docs/slurm.md").read_text().split("\n## Health checks")[1].split("\n## ")[0]


def wait_for_health(cluster, start, *args, node="n1"):
    """The line and the exit status, once the line starts so."""
    def said():
        result = cluster.control(node, "health", *args, status=(0, 1, 3))
        assert result.stdout.count("\n") == 1 and not result.stderr
        return result.stdout.startswith(start) and (result.stdout.strip(), result.returncode)
    return eventually(said)


def test_it_follows_the_node_with_no_aggregator(cluster, nvml):
    for number in (1, 2):
        nvml.add(f"0000:0{number}:00.0", H100_SXM)
    assert wait_for_health(cluster, "unknown: no agent answers")[1] == 3
    nvml.agent(cluster)
    assert wait_for_health(cluster, "ok", "--strict") == ("ok: 2 GPUs", 0)

    nvml.set(1, nvlinks(12))
    line = "degraded: GPU 0000:02:00.0: 6 of 18 NVLinks are down"
    assert wait_for_health(cluster, "degraded") == (line, 0)
    assert wait_for_health(cluster, "degraded", "--strict") == (line, 1)

    nvml.set(0, {RATES: "hang"})
    assert wait_for_health(cluster, "unfit: GPU 0000:01:00.0: hung")[1] == 1
    assert "--strict goes with health" in run("gpuroll-agent", "show", "--strict", status=2).stderr


def test_an_agent_that_waits_for_nvml_says_that_it_is_starting(cluster, nvml):
    def said():
        lines.add(cluster.control("n1", "health", status=3).stdout.split(" at ")[0].strip())
        return "unknown: the agent is starting" in lines

    nvml.add("0000:01:00.0")
    nvml.set("-", {"Init_v2": "hang"})
    lines = set()
    with ThreadPoolExecutor() as pool:
        started = pool.submit(nvml.agent, cluster)
        eventually(said)
    started.result()
    assert lines <= {"unknown: no agent answers", "unknown: the agent is starting"}


def test_it_answers_while_the_agents_loop_is_blocked(cluster, machine, tmp_path):
    machine.amd("0000:01:00.0")
    stall = tmp_path / "stall"
    agent = cluster.agent("n1", machine, env={
        "LD_PRELOAD": str(BUILD / "tests/libfake_stalls.so"), "STALL_CALL": "sync",
        "STALL_FILE": str(stall), "ASAN_OPTIONS": "verify_asan_link_order=0"})
    wait_for_health(cluster, "ok")
    stall.touch()
    machine.write("sys/bus/pci/devices/0000:01:00.0/ras/umc_err_count", "ue: 1\nce: 0")
    machine.amd("0000:02:00.0")  # This brings a new discovery, and the fault is then saved.
    agent.wait_for_log("sync is stalled")
    assert wait_for_health(cluster, "unfit: the agent's reading")[1] == 1
    stall.unlink()
    wait_for_health(cluster, "unfit: GPU 0000:01:00.0: faulty (1 uncorrected error)")


@pytest.mark.parametrize("setting", ["Prolog", "HealthCheck"])
def test_the_manuals_lines_drain_an_unfit_node_of_a_real_slurm(cluster, setting):
    if os.environ.get("GPUROLL_SLURM_ROOT"):
        pytest.skip("the agent is not installed in that root")
    [script] = re.findall(r"```sh\n(.*?)```", MANUAL, re.S)
    script = script.replace("\n", f"\nexport SLURM_CONF={cluster.folder}/slurm/slurm.conf\n", 1)
    write(path := cluster.folder / "gpuroll-health", script.replace(
        "/usr/bin/gpuroll-agent health",
        f"{BUILD}/bin/gpuroll-agent health --state-dir {cluster.folder}/$SLURMD_NODENAME"))
    path.chmod(0o755)
    conf = "\n".join(re.findall(rf"^{setting}\w*=.*", MANUAL, re.M)).replace(
        "/etc/slurm/gpuroll-health", str(path)).replace("=60", "=1")
    nodes = {"s1": "gpu:h100:1", "s2": "gpu:h100:1"}
    gres_conf = "Name=gpu Type=h100 File=/dev/nvidia0"
    with real_slurm(cluster, nodes, gres_conf, conf=conf) as site:
        site.nvml["s2"].set(0, {RECOVERY: 1})
        for name, start in (("s1", "ok"), ("s2", "unfit")):
            site.start_agent(name)
            wait_for_health(cluster, start, node=name)
        for name in site.nvml if setting == "Prolog" else ():
            site.slurm("sbatch", "-w", name, "-o", "/dev/null",
                       "--wrap", f"touch {cluster.folder}/ran-{name}")
        eventually(lambda: "drain" in site.state("s2")[0])
        assert site.state("s2")[1].startswith("unfit: GPU 0000:01:00.0: faulty")
        if setting == "Prolog":
            eventually((cluster.folder / "ran-s1").exists)
            assert not (cluster.folder / "ran-s2").exists()
        assert "drain" not in site.state("s1")[0]
