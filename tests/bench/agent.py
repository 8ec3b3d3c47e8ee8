"""What the agent costs its node."""

import os
import subprocess
import sys
import time
from pathlib import Path

from results import report
from rig import ADDRESS, MIB, Aggregator, Process, Rig, core_share

READINGS = ("temp1_input", "temp2_input", "temp3_input", "power1_average", "power1_cap",
            "freq1_input", "freq2_input")
LABELS = {"temp1": "edge", "temp2": "junction", "temp3": "mem", "freq1": "sclk", "freq2": "mclk"}
PORT = {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": "InfiniBand",
        "rate": "400 Gb/sec (4X NDR)"}
COUNTERS = ("port_rcv_data", "port_xmit_data", "symbol_error", "port_rcv_errors", "link_downed",
            "link_error_recovery")
MANY_FILES = """import os, resource, time
resource.setrlimit(resource.RLIMIT_NOFILE, (16000, 16000))
files = [os.eventfd(0) for _ in range(15000)]
while True:
    time.sleep(0.1)"""


def make_machine(folder):
    sys.path.append(str(Path(__file__).parents[1] / "e2e"))
    from machine import Machine
    return Machine(folder)


def add_gpus(machine):
    for number in range(8):
        machine.amd(f"0000:{number + 1:02x}:00.0", 50, {
            "mem_busy_percent": 20,
            f"drm/renderD{128 + number}/dev": f"226:{128 + number}",
            **{f"hwmon/hwmon{number}/{name}": 50000 for name in READINGS}})


def add_the_rest(machine):
    """What a training node has besides: every sensor, its driver as a module, and adapters."""
    machine.write("sys/module/amdgpu/refcnt", 8)
    for number in range(8):
        card = f"sys/bus/pci/devices/0000:{number + 1:02x}:00.0"
        machine.write(f"{card}/power/runtime_status", "active")
        for name, label in LABELS.items():
            machine.write(f"{card}/hwmon/hwmon{number}/{name}_label", label)
        machine.nic(f"mlx5_{number}", f"0000:{number + 17:02x}:00.0")
        for name, text in (PORT | {f"counters/{name}": 0 for name in COUNTERS}).items():
            machine.write(f"sys/class/infiniband/mlx5_{number}/ports/1/{name}", text)


def measure(rig, aggregator, machine, options, what, limit, small=False):
    agent = Process(rig, "gpuroll-agent", "-a", ADDRESS, "--node", "n1", "--sysroot", machine,
                    "--state-dir", rig.folder / "agent-state", ready="reporting as")
    aggregator.await_whole()
    time.sleep(4)  # Its first samples discover the devices again.
    share = core_share(agent, 3 * options.window)
    count = sum(name.isdigit() for name in os.listdir("/proc"))
    report(f"Agent, {what}, {count:,} processes",
           f"{share:.2f}% of a core, {agent.rss() / MIB:.1f} MiB",
           f"{limit}%" + ", 10 MiB" * small,
           share < limit and (not small or agent.rss() < 10 * MIB))
    agent.stop()


def agent_cost(folder, options):
    with Rig(folder / "agent", 1) as rig:
        machine = make_machine(rig.folder / "machine")
        add_gpus(machine)
        (machine.root / "proc").mkdir()
        rig.run("mount", "--rbind", "/proc", machine.root / "proc")
        aggregator, sleepers = Aggregator(rig), []
        try:
            measure(rig, aggregator, machine, options, "8 AMD GPUs", 0.15, small=True)
            sleepers += [subprocess.Popen(["sleep", "600"]) for _ in range(5000)]
            measure(rig, aggregator, machine, options, "8 AMD GPUs", 1)
            add_the_rest(machine)
            measure(rig, aggregator, machine, options, "8 AMD GPUs and 8 RDMA adapters", 1)
            while sleepers:
                sleepers[-1].kill()
                sleepers.pop().wait()
            sleepers.append(subprocess.Popen([sys.executable, "-c", MANY_FILES]))
            measure(rig, aggregator, machine, options, "the same, one with 15,000 open files", 1)
        finally:
            for sleeper in sleepers:
                sleeper.kill()
                sleeper.wait()
            rig.run("umount", "--lazy", machine.root / "proc")
