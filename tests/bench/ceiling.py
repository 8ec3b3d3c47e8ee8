"""The highest rate of reports."""

import time

from results import note
from rig import ADDRESS, BUSY, MIB, Aggregator, Process, Rig


def joining_slowly(rig, groups):
    """A scenario in which a group of nodes joins each second. A join costs about ten reports."""
    size = rig.nodes // groups
    faults = ",".join(
        f'{{ fault = "silent_node"; nodes = "sim[{n * size + 1:04}-{(n + 1) * size:04}]"; '
        f'until = "{n}s"; }}' for n in range(1, groups)
    )
    (rig.folder / "scenario.conf").write_text(f"faults = ({faults});")
    return rig.folder / "scenario.conf"


def ceiling(folder, options):
    """Offers ever more, until the aggregator or the simulator beside it cannot keep up."""
    for interval in 8000, 5600, 4000, 2800, 2000, 1400, 1000:
        with Rig(folder / f"ceiling-{interval}", 10 * options.nodes) as rig:
            aggregator = Aggregator(rig)
            sim = Process(
                rig, "gpuroll-sim", "-a", ADDRESS, "--nodes", rig.nodes, "--connections", 8,
                "--busy", BUSY, "--interval", f"{interval}ms",
                "--scenario", joining_slowly(rig, 80), ready="simulating",
            )
            time.sleep(90 + interval / 1000)
            before, threads, sim_cpu = rig.ask("status"), aggregator.thread_cpu(), sim.cpu()
            time.sleep(options.window)
            after = rig.ask("status")
            used = sorted(cpu - threads[name] for name, cpu in aggregator.thread_cpu().items())
            seconds = (after["uptime_ms"] - before["uptime_ms"]) / 1000
            taken, rejected, cuts = (
                after[name] - before[name]
                for name in ("reports_received", "reports_rejected", "connections_cut"))
            taken -= rejected
            note(
                f"{rig.nodes:,} nodes on 8 connections, {rig.nodes * 1000 // interval:,} a second",
                f"{taken / seconds:,.0f} messages a second, {taken / sum(used):,.0f} a CPU second; "
                f"loop {used[-1] / seconds:.0%} of a core, "
                f"simulator {(sim.cpu() - sim_cpu) / seconds:.0%}; {after['nodes_fresh']:,} fresh, "
                f"{cuts} cuts, {aggregator.rss() / MIB:,.0f} MiB",
            )
            if cuts or taken / seconds < 0.97 * rig.nodes * 1000 / interval:
                return
