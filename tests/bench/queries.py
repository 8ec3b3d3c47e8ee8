"""Commands beside Slurm's, and how costs grow with the cluster."""

import signal
import time
from statistics import median

from peers import Slurm
from results import note, report
from rig import ADDRESS, MIB, Aggregator, Rig, core_share, cpu_per_report, wait_for

POLL_SECONDS = 3
POLLING = f'stale_intervals = 1000; slurm = {{ interval = "{POLL_SECONDS}s"; }};'


def costs_at(folder, nodes, options):
    """Each cost that should grow with the nodes, and last the times of `free` and scontrol."""
    with Rig(folder / f"slurm-{nodes}", nodes) as rig:
        aggregator = Aggregator(rig)
        empty = aggregator.rss()
        simulators = rig.simulate()
        aggregator.await_whole()
        time.sleep(3)
        costs = {
            "ingest, ms a second": cpu_per_report(aggregator, nodes, options.window) * nodes / 1000,
            "the aggregator, MiB": (aggregator.rss() - empty) / MIB,
            "a snapshot, ms": median(rig.probe("snapshot", 3)[0]),
        }

        slurm = Slurm(rig)
        checks = [
            rig.time(
                "gpuroll",
                "check",
                "-a",
                ADDRESS,
                "--gres-conf",
                slurm.gres_conf,
                "--slurm-conf",
                slurm.slurm_conf,
            )
            for _ in range(options.runs)
        ]
        costs["`check`, ms"], peak = map(median, zip(*checks))
        costs["`check`, MiB"] = peak / MIB
        commands = [
            (
                rig.time("gpuroll", "free", "-a", ADDRESS)[0],
                rig.time("scontrol", "-d", "-o", "show", "node", env=slurm.env)[0],
            )
            for _ in range(15)
        ]

        aggregator.stop()
        polling = Aggregator(rig, "--slurm", config=POLLING, env=slurm.env)
        wait_for(lambda: "controller answers" in polling.await_whole().log(), "a poll")
        time.sleep(3)
        slowest = max(rig.probe("free", 5, "5ms")[0])
        note(f"Slowest `free` while polling Slurm, {nodes:,} nodes", f"{slowest:.0f} ms")
        for simulator in simulators:  # Ingest varies by more than a poll costs.
            simulator.stop(signal.SIGKILL)
        time.sleep(3)
        costs["a poll of Slurm, ms of CPU"] = median(
            core_share(polling, POLL_SECONDS) / 100 * POLL_SECONDS * 1000 for _ in range(5)
        )
        return costs, *map(median, zip(*commands))


def beside_slurm(folder, options):
    small = costs_at(folder, options.nodes // 10, options)[0]
    large, ours, theirs = costs_at(folder, options.nodes, options)
    report(
        f"`gpuroll free`, whole command, {options.nodes:,} nodes",
        f"{ours:.1f} ms, scontrol {theirs:.0f} ms: {theirs / ours:.1f} times faster",
        "15 times",
        theirs >= 15 * ours,
    )
    for name, cost in large.items():
        report(
            f"Ten times the nodes: {name}",
            f"{small[name]:.0f} to {cost:.0f}: {cost / small[name]:.1f} times",
            "15 times",
            cost <= 15 * small[name],
        )
