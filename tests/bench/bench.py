"""Measures gpuroll beside its peers. `./dev bench` runs it in a network of its own."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from peers import IDLE_GPUS, Prometheus, Slurm
from rig import ADDRESS, BUSY, Aggregator, Floor, Process, Rig, cpu_per_report, p99, wait_for

KIB, MIB = 1 << 10, 1 << 20
POLL_SECONDS = 3
POLLING = f'stale_intervals = 1000; slurm = {{ interval = "{POLL_SECONDS}s"; }};'


def report(measure, figures, target, met):
    print(f"| {measure} | {figures} | {target} | {'met' if met else 'MISSED'} |", flush=True)


def note(measure, figures):
    print(f"| {measure} | {figures} | | |", flush=True)


def beside_prometheus(folder, options):
    ours, theirs = [], []
    with Rig(folder / "prometheus", 1000) as rig:
        for _ in range(options.runs):
            first = len(rig.processes)
            aggregator = Aggregator(rig)
            rig.simulate()
            aggregator.await_whole()
            time.sleep(2)
            cpu = cpu_per_report(aggregator, rig.nodes, options.window)
            times, rows = rig.probe("idle", 3, "20ms")
            ours.append((cpu, median(times), rows))
            for process in rig.processes[first:]:
                process.stop()

            prometheus = Prometheus(rig).await_whole()
            time.sleep(5)
            cpu = cpu_per_report(prometheus, rig.nodes, options.window)
            answers = [prometheus.query(IDLE_GPUS) for _ in range(15)]
            theirs.append((cpu, median(ms for ms, _ in answers), len(answers[-1][1])))
            prometheus.stop(signal.SIGKILL)

    (cpu, ms, rows), (peer_cpu, peer_ms, peer_rows) = (
        map(median, zip(*runs)) for runs in (ours, theirs)
    )
    report(
        "CPU a report, 1,000 nodes",
        f"{cpu:.0f} µs, Prometheus {peer_cpu:.0f} µs: {peer_cpu / cpu:.1f} times less",
        "10 times",
        peer_cpu >= 10 * cpu,
    )
    report(
        "Idle GPUs with 40 GiB free, of 8,000",
        f"{ms:.2f} ms for {rows:.0f} rows, PromQL {peer_ms:.0f} ms for {peer_rows:.0f}: "
        f"{peer_ms / ms:.0f} times faster",
        "100 times",
        peer_ms >= 100 * ms,
    )


def receive_once(receiver, nodes, window):
    """Seconds until whole, µs a report, and bytes at a fixed time after that."""
    receiver.await_whole()
    whole_after = time.monotonic() - receiver.started_at
    time.sleep(3)
    figures = whole_after, cpu_per_report(receiver, nodes, window), receiver.rss()
    receiver.stop(signal.SIGKILL)
    time.sleep(1)
    return figures


def beside_floor(rig, options, label):
    runs = [[receive_once(start(rig), rig.nodes, options.window) for start in (Floor, Aggregator)]
            for _ in range(options.runs)]
    (floor_whole, floor_cpu, floor_rss), (whole, cpu, rss) = (
        map(median, zip(*side)) for side in zip(*runs)
    )
    report(
        f"CPU a report, {label}",
        f"{cpu:.1f} µs, floor {floor_cpu:.1f} µs: {cpu / floor_cpu:.2f} times",
        "2 times",
        cpu <= 2 * floor_cpu,
    )
    extra = (rss - floor_rss) / rig.nodes / KIB
    report(
        f"Memory, {label}",
        f"{rss / MIB:.0f} MiB, floor {floor_rss / MIB:.0f} MiB: {extra:.1f} KiB more a node",
        "16 KiB",
        extra <= 16,
    )
    report(
        f"Whole after a restart, {label}",
        f"{whole:.1f} s, floor {floor_whole:.1f} s: {whole / floor_whole:.2f} times",
        "2 times",
        whole <= 2 * floor_whole,
    )


def latencies(rig, options, label):
    def tell(measure, what, target_ms, pause="25ms"):
        times = rig.probe(what, options.window, pause)[0]
        figures = f"median {median(times):.1f} ms, p99 {p99(times):.1f} ms"
        if rig.flags:
            note(f"{measure}, {label}", figures)
        else:
            report(f"{measure}, {label}", figures, f"p99 {target_ms} ms", p99(times) < target_ms)

    aggregator = Aggregator(rig).await_whole()
    time.sleep(3)
    subscribers = rig.background("subscribers", ready="subscribed")
    time.sleep(1)
    for what in "free", "fit":
        tell(f"`{what}` with 10 subscribers", what, 5)
    listing = rig.background("gpus")
    for what in "free", "fit":
        tell(f"`{what}` with 10 subscribers and a full listing", what, 10)
    listing.stop(signal.SIGKILL)
    subscribers.stop(signal.SIGKILL)
    tell("From agent to subscriber", "delay", 50)
    aggregator.stop()


def large_fleet(keys, *parts):
    def measure(folder, options):
        with Rig(Path(tempfile.mkdtemp(dir=folder)) / "large", options.nodes, keys) as rig:
            aggregator = Aggregator(rig)  # It leaves a roster, as before any restart.
            rig.simulate()
            aggregator.await_whole()
            time.sleep(2)
            aggregator.stop()
            for part in parts:
                part(rig, options, f"{options.nodes:,} nodes" + ", keys" * keys)
    return measure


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
        "10 times",
        theirs >= 10 * ours,
    )
    for name, cost in large.items():
        report(
            f"Ten times the nodes: {name}",
            f"{small[name]:.0f} to {cost:.0f}: {cost / small[name]:.1f} times",
            "10 times",
            cost <= 10 * small[name],
        )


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
            for more, limit in (0, 0.2), (5000, 1):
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


def core_share(process, seconds):
    """Percent of a core."""
    before = process.cpu()
    time.sleep(seconds)
    return (process.cpu() - before) / seconds * 100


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


PARTS = {
    "prometheus": beside_prometheus,
    "floor": large_fleet(False, beside_floor),
    "latency": large_fleet(False, latencies),
    "keys": large_fleet(True, beside_floor, latencies),
    "slurm": beside_slurm,
    "agent": agent_cost,
    "ceiling": ceiling,
}


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"by default all of: {' '.join(PARTS)}"
    )
    parser.add_argument("--runs", type=int, default=3, help="alternating runs for each ratio (3)")
    parser.add_argument("--window", type=int, default=10, help="seconds for each figure (10)")
    parser.add_argument("--nodes", type=int, default=10000, help="the large fleet (10000)")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")

    model = next(
        (line.split(":")[1].strip() for line in open("/proc/cpuinfo") if "model name" in line),
        "unknown",
    )
    print(f"A simulated fleet on loopback; {len(os.sched_getaffinity(0))} cores of {model}.\n")
    print("| Measure | Result | Target | |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="gpuroll-bench-") as folder:
        for name in options.parts or PARTS:
            PARTS[name](Path(folder), options)


if __name__ == "__main__":
    main()
