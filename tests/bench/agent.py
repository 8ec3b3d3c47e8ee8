"""What the agent costs its node."""

import os
import subprocess
import sys
import time
from pathlib import Path

from results import report
from rig import ADDRESS, MIB, Aggregator, Process, Rig, core_share


def agent_cost(folder, options):
    sys.path.append(str(Path(__file__).parents[1] / "e2e"))
    from machine import Machine
    with Rig(folder / "agent", 1) as rig:
        machine = Machine(rig.folder / "machine")
        for number in range(8):
            machine.amd(
                f"0000:{number + 1:02x}:00.0",
                50,
                {
                    "mem_busy_percent": 20,
                    f"drm/renderD{128 + number}/dev": f"226:{128 + number}",
                    **{
                        f"hwmon/hwmon{number}/{name}": 50000
                        for name in (
                            "temp1_input",
                            "temp2_input",
                            "temp3_input",
                            "power1_average",
                            "power1_cap",
                            "freq1_input",
                            "freq2_input",
                        )
                    },
                },
            )
        (machine.root / "proc").mkdir()
        rig.run("mount", "--rbind", "/proc", machine.root / "proc")
        aggregator, sleepers = Aggregator(rig), []
        try:
            for more, limit in (0, 0.15), (5000, 1):
                sleepers += [subprocess.Popen(["sleep", "600"]) for _ in range(more)]
                agent = Process(
                    rig,
                    "gpuroll-agent",
                    "-a",
                    ADDRESS,
                    "--node",
                    "n1",
                    "--sysroot",
                    machine,
                    "--state-dir",
                    rig.folder / "agent-state",
                    ready="reporting as",
                )
                aggregator.await_whole()
                time.sleep(3)
                share = core_share(agent, 3 * options.window)
                count = sum(name.isdigit() for name in os.listdir("/proc"))
                report(
                    f"Agent, 8 AMD GPUs, {count:,} processes",
                    f"{share:.2f}% of a core, {agent.rss() / MIB:.1f} MiB",
                    f"{limit}%" + ", 10 MiB" * (not more),
                    share < limit and (more or agent.rss() < 10 * MIB),
                )
                agent.stop()
        finally:
            for sleeper in sleepers:
                sleeper.kill()
                sleeper.wait()
            rig.run("umount", "--lazy", machine.root / "proc")
