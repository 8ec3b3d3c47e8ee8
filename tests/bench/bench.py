"""Measures gpuroll beside its peers. `./dev bench` runs it in a network of its own."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from agent import agent_cost
from ceiling import ceiling
from clients import clients
from failover import failover
from history import answer_times, disk_cost, recording_cost
from ingest import beside_floor, beside_prometheus
from latency import latencies
from loop import loop_costs
from pods import many_pods
from queries import beside_free, beside_slurm
from rig import Aggregator, Rig
from waiters import long_queue


def on_large_fleet(folder, options, parts, keys=False):
    with Rig(folder / ("keys" if keys else "large"), options.nodes, keys) as rig:
        aggregator = Aggregator(rig)  # It leaves a roster, as before any restart.
        rig.simulate()
        aggregator.await_whole()
        time.sleep(2)
        aggregator.stop()
        for part in parts:
            part(rig, options, f"{options.nodes:,} nodes" + ", keys" * keys)


def with_keys(folder, options):
    on_large_fleet(folder, options, [beside_floor, latencies], keys=True)


# Each of these makes a fleet of its own, and is given a folder and the options.
PARTS = {
    "prometheus": beside_prometheus,
    "keys": with_keys,
    "slurm": beside_slurm,
    "kubernetes": many_pods,
    "loop": loop_costs,
    "queue": long_queue,
    "failover": failover,
    "history-disk": disk_cost,
    "history-answers": answer_times,
    "agent": agent_cost,
    "ceiling": ceiling,
}

# These share the large fleet. Each is given its rig, the options and a label for its rows, starts
# an aggregator, and stops all that it started.
FLEET_PARTS = {
    "floor": beside_floor,
    "latency": latencies,
    "history": recording_cost,
    "clients": clients,
    "commands": beside_free,
}

NAMES = [*PARTS, *FLEET_PARTS]


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"by default all of: {' '.join(NAMES)}"
    )
    parser.add_argument("--runs", type=int, default=3, help="alternating runs for each ratio (3)")
    parser.add_argument("--window", type=int, default=4, help="seconds for each figure (4)")
    parser.add_argument("--nodes", type=int, default=10000, help="the large fleet (10000)")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(NAMES):
        parser.error(f"no such part: {', '.join(unknown)}")

    model = next(
        (line.split(":")[1].strip() for line in open("/proc/cpuinfo") if "model name" in line),
        "unknown",
    )
    print(f"A simulated fleet on loopback; {len(os.sched_getaffinity(0))} cores of {model}.\n")
    print("| Measure | Result | Target | |\n|---|---|---|---|", flush=True)
    started_at = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gpuroll-bench-") as folder:
        chosen = options.parts or NAMES
        for name in filter(PARTS.get, chosen):
            PARTS[name](Path(folder), options)
        if shared := [part for name, part in FLEET_PARTS.items() if name in chosen]:
            on_large_fleet(Path(folder), options, shared)
    print(f"\nIt took {time.monotonic() - started_at:.0f} s.")


if __name__ == "__main__":
    main()
