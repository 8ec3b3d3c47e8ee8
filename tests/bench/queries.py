"""Whole commands, queries while Slurm is polled, and how costs grow with the cluster."""

import signal
import time
from statistics import median

from peers import Slurm
from results import report
from rig import ADDRESS, MIB, Aggregator, Rig, core_share, cpu_per_report, p99, wait_for

POLL_SECONDS = 2
POLLING = f'stale_intervals = 1000; slurm = {{ interval = "{POLL_SECONDS}s"; }};'
TURNS = 15


def time_in_turns(rig, commands):
    """The median milliseconds of each command, which is its words and its environment."""
    turns = [[rig.time(*words, env=env)[0] for words, env in commands.values()]
             for _ in range(TURNS)]
    return dict(zip(commands, map(median, zip(*turns))))


def beside_free(rig, options, label):
    aggregator = Aggregator(rig).await_whole()
    time.sleep(3)
    # Simulated jobs end now and then, but a claim stays.
    claim = rig.ask("claim", "--gres", "gpu:2", "--ttl", "10m")["claim"]["id"]
    commands = ["free", "idle", "users", f"job {claim}", "problems", "inventory"]
    times = time_in_turns(
        rig, {text: (["gpuroll", *text.split(), "-a", ADDRESS], None) for text in commands})
    rig.ask("release", claim)
    free = times.pop("free")
    for text, ms in times.items():
        report(f"`gpuroll {text.split()[0]}`, whole command, {label}",
               f"{ms:.1f} ms, `free` {free:.1f} ms: {ms / free:.1f} times", "3 times",
               ms <= 3 * free)
    aggregator.stop()


def beside_scontrol(rig, slurm):
    ours, theirs = time_in_turns(rig, {
        "ours": (["gpuroll", "free", "-a", ADDRESS], None),
        "theirs": (["scontrol", "-d", "-o", "show", "node"], slurm.env),
    }).values()
    report(f"`gpuroll free`, whole command, {rig.nodes:,} nodes",
           f"{ours:.1f} ms, scontrol {theirs:.0f} ms: {theirs / ours:.1f} times faster",
           "15 times", theirs >= 15 * ours)


def while_polling(rig, options):
    for what in "free", "fit":
        times = rig.probe(what, max(options.window, 3 * POLL_SECONDS), "5ms")[0]
        report(f"`{what}` while Slurm is polled every {POLL_SECONDS} s, {rig.nodes:,} nodes",
               f"median {median(times):.1f} ms, p99 {p99(times):.1f} ms, "
               f"longest {max(times):.0f} ms", "p99 5 ms", p99(times) < 5)


def costs_at(folder, nodes, options):
    """Each cost that should grow with the nodes. The large fleet also gives rows of its own."""
    with Rig(folder / f"slurm-{nodes}", nodes) as rig:
        aggregator = Aggregator(rig)
        empty = aggregator.rss()
        simulators = rig.simulate()
        aggregator.await_whole()
        time.sleep(3)
        costs = {
            "ingest, ms a second": cpu_per_report(aggregator, nodes, options.window) * nodes / 1000,
            "the aggregator, MiB": (aggregator.rss() - empty) / MIB,
        }

        slurm = Slurm(rig)
        checks = [rig.time("gpuroll", "check", "-a", ADDRESS, "--gres-conf", slurm.gres_conf,
                           "--slurm-conf", slurm.slurm_conf) for _ in range(options.runs)]
        _, peak, costs["`check`, ms of CPU"] = map(median, zip(*checks))
        costs["`check`, MiB"] = peak / MIB
        if nodes == options.nodes:
            beside_scontrol(rig, slurm)

        aggregator.stop()
        polling = Aggregator(rig, "--slurm", config=POLLING, env=slurm.env)
        wait_for(lambda: "controller answers" in polling.await_whole().log(), "a poll")
        time.sleep(3)
        if nodes == options.nodes:
            while_polling(rig, options)
        for simulator in simulators:  # Ingest varies by more than a poll costs.
            simulator.stop(signal.SIGKILL)
        time.sleep(3)
        costs["a poll of Slurm, ms of CPU"] = median(
            core_share(polling, POLL_SECONDS) / 100 * POLL_SECONDS * 1000 for _ in range(3)
        )
        return costs


def beside_slurm(folder, options):
    small = costs_at(folder, options.nodes // 10, options)
    for name, cost in costs_at(folder, options.nodes, options).items():
        report(
            f"Ten times the nodes: {name}",
            f"{small[name]:.0f} to {cost:.0f}: {cost / small[name]:.1f} times",
            "15 times",
            cost <= 15 * small[name],
        )
