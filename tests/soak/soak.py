#!/usr/bin/python3
"""Runs 1,000 simulated nodes with keys and churn. Fails unless the aggregator's memory and
descriptors level off."""

import argparse
import random
import signal
import sys
import time
from collections import Counter
from statistics import median

from rig import Failure, Process, Rig, running

NODES, GROUPS, GROUP_NODES = 1000, 4, 50
STEADY = NODES - GROUPS * GROUP_NODES  # These keep their connections throughout.

# libzmq touches a connection's queue bit by bit, which at 1 Hz takes this long and adds this much.
SETTLING_S = 15 * 60
SETTLING_MIB = NODES * 40 / 1024
JUDGED_S = 5 * 60  # The least that is needed after that.
SLACK_MIB, SLACK_DESCRIPTORS = 2, 8


class Churn:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.random = random.Random(1)
        self.done: Counter[str] = Counter()
        self.next_first = STEADY + 1
        rig.start("gpuroll-sim", "--nodes", STEADY)
        self.groups = [self.start_group(self.new_names()) for _ in range(GROUPS)]
        self.watchers = [rig.start("gpuroll", "watch") for _ in range(3)]
        self.claims: list[str] = []

    def new_names(self) -> int:
        self.next_first += GROUP_NODES
        return self.next_first - GROUP_NODES

    def start_group(self, first: int) -> tuple[int, Process]:
        return first, self.rig.start("gpuroll-sim", "--nodes", GROUP_NODES, "--first", first)

    def restart_group(self, retire: bool) -> None:
        """Retired names never return, so that anything kept by name would pile up."""
        first, process = self.groups.pop(0)
        self.rig.kill(process)
        if retire:
            time.sleep(0.5)  # Its last reports may be on their way.
            reply = self.rig.ask("forget", f"sim[{first:04}-{first + GROUP_NODES - 1:04}]")
            self.done["nodes forgotten"] += reply["count"] if reply else 0
        self.groups.append(self.start_group(self.new_names() if retire else first))
        self.done["simulators killed"] += 1

    def claim(self) -> None:
        """Half are released, and the others left to expire."""
        keep = self.random.random() < 0.5
        reply = self.rig.ask("claim", "--gres", self.random.choice(["gpu", "gpu:2", "shard:3"]),
                             "--ttl", "1m" if keep else "5s", "--identity", "controller")
        if "claim" in reply:
            self.done["claims"] += 1
            self.claims += [reply["claim"]["id"]] * keep
        if len(self.claims) > 5:
            self.rig.ask("renew", self.claims[-1])
            self.done["releases"] += bool(self.rig.ask("release", self.claims.pop(0)))

    def replace_watcher(self) -> None:
        self.rig.kill(self.watchers.pop(0))
        flags = ["-w", "sim[0001-0020]", "--load"] * self.random.randrange(2)
        self.watchers.append(self.rig.start("gpuroll", "watch", *flags))
        self.done["subscribers killed"] += 1

    def step(self, second: int) -> None:
        self.claim()
        self.rig.ask(*self.random.choice(
            [["free"], ["inventory"], ["problems"], ["claims"], ["node", "sim0007"],
             ["events", "--since", "5s"], ["gpus", "-w", "sim[0001-0100]"]]))
        if second % 10 == 3:
            self.replace_watcher()
        if second % 15 == 5:
            self.restart_group(retire=self.random.random() < 0.5)


def growth(samples: list[tuple[float, float]], since: float) -> float:
    """From the first third of the time since then to the last. Medians pass over the churn."""
    values = [value for at, value in samples if at >= since]
    third = max(len(values) // 3, 1)
    return median(values[-third:]) - median(values[:third])


def soak(rig: Rig, minutes: int) -> None:
    churn = Churn(rig)
    rig.wait_for_nodes(NODES)
    memory: list[tuple[float, float]] = []
    descriptors: list[tuple[float, float]] = []
    print("minute  RSS MiB  descriptors  fresh nodes  claims", flush=True)
    start, step = time.monotonic(), 0
    for minute in range(1, minutes + 1):
        while (at := time.monotonic() - start) < 60 * minute:
            memory.append((at, rig.resident_mib()))
            descriptors.append((at, rig.descriptors()))
            churn.step(step := step + 1)
            time.sleep(max(start + at + 1 - time.monotonic(), 0))
        status = rig.ask("status")
        print(f"{minute:6} {memory[-1][1]:8.1f} {descriptors[-1][1]:12} "
              f"{status['nodes_fresh']:12} {status['claims']:7}", flush=True)

    print(", ".join(f"{count} {what}" for what, count in churn.done.items()))
    rig.wait_for_nodes(NODES)
    status = rig.ask("status")
    if status["reports_rejected"] or status["connections_cut"] or not churn.done["releases"]:
        raise Failure(f"honest peers were turned away: {status}\n{rig.log.read_text()}")

    settled = 60 * minutes >= SETTLING_S + JUDGED_S
    since = SETTLING_S if settled else 30 * minutes
    more_mib, more_descriptors = growth(memory, since), growth(descriptors, 0)
    print(f"RSS {more_mib:+.1f} MiB since minute {since / 60:g}; "
          f"descriptors {more_descriptors:+g} since the start")
    if more_descriptors > SLACK_DESCRIPTORS:
        raise Failure("descriptors do not level off")
    if more_mib > SLACK_MIB + (0 if settled else SETTLING_MIB):
        raise Failure("memory does not level off")
    print("Both are level." if settled else "Descriptors are level. To show that memory is takes "
          f"{(SETTLING_S + JUDGED_S) // 60} minutes, as libzmq's queues grow at first.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=int, default=20, help="by default 20")
    minutes = parser.parse_args().minutes
    if minutes < 1:
        parser.error("it runs for at least a minute")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with running("sharing = ({ shard = 4; });") as rig:
            soak(rig, minutes)
    except Failure as failure:
        sys.exit(f"soak: {failure}")
    except KeyboardInterrupt:
        sys.exit("soak: interrupted")


if __name__ == "__main__":
    main()
