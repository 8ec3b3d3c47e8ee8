"""What reports cost, beside Prometheus and a bare socket."""

import signal
import time
from statistics import median

from peers import IDLE_GPUS, Prometheus
from results import report
from rig import KIB, MIB, Aggregator, Floor, Rig, cpu_per_report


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
            times, rows = rig.probe("idle", 2, "20ms")
            ours.append((cpu, median(times), rows))
            for process in rig.processes[first:]:
                process.stop()

            prometheus = Prometheus(rig).await_whole()
            time.sleep(5)
            cpu = cpu_per_report(prometheus, rig.nodes, options.window)
            answers = [prometheus.query(IDLE_GPUS) for _ in range(7)]
            theirs.append((cpu, median(ms for ms, _ in answers), len(answers[-1][1])))
            prometheus.stop(signal.SIGKILL)

    (cpu, ms, rows), (peer_cpu, peer_ms, peer_rows) = (
        map(median, zip(*runs)) for runs in (ours, theirs)
    )
    report(
        "CPU a report, 1,000 nodes",
        f"{cpu:.0f} µs, Prometheus {peer_cpu:.0f} µs: {peer_cpu / cpu:.1f} times less",
        "15 times",
        peer_cpu >= 15 * cpu,
    )
    report(
        "Idle GPUs with 40 GiB free, of 8,000",
        f"{ms:.2f} ms for {rows:.0f} rows, PromQL {peer_ms:.0f} ms for {peer_rows:.0f}: "
        f"{peer_ms / ms:.0f} times faster",
        "150 times",
        peer_ms >= 150 * ms,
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
    count = 1 if rig.flags else options.runs  # With keys, each restart takes half a minute.
    runs = [[receive_once(start(rig), rig.nodes, options.window) for start in (Floor, Aggregator)]
            for _ in range(count)]
    (floor_whole, floor_cpu, floor_rss), (whole, cpu, rss) = (
        map(median, zip(*side)) for side in zip(*runs)
    )
    report(
        f"CPU a report, {label}",
        f"{cpu:.1f} µs, floor {floor_cpu:.1f} µs: {cpu / floor_cpu:.2f} times",
        "1.5 times",
        cpu <= 1.5 * floor_cpu,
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
