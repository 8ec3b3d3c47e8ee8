"""How long each query holds the aggregator's loop, and how its cost grows. It is timed in CPU,
inside one process that has the core and no sockets."""

import subprocess
from statistics import median

from results import report
from rig import BUSY, argv

LONGEST_MS, MOST_GROWTH = 10, 15


class Core:
    def __init__(self, nodes, *args):
        self.child = subprocess.Popen(argv("bench_core", ["--nodes", nodes, "--busy", BUSY, *args]),
                                      stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.step("report")
        self.step("status")  # The first query sorts the nodes.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.kill()
        self.child.wait()

    def step(self, line):
        """Milliseconds of its longest turn of the loop, and of all its turns."""
        print(line, file=self.child.stdin, flush=True)
        longest, total, error = self.child.stdout.readline().rstrip("\n").split(" ", 2)
        if error:
            raise SystemExit(f"bench: {line[:80]}: {error}")
        return float(longest), float(total)

    def time(self, line, runs=1):
        """The same as medians, each run with empty caches."""
        times = [self.step("cold") and self.step(line) for _ in range(runs)]
        return tuple(map(median, zip(*times)))


def names(form, count):
    """They are in falling order, so that no two fold."""
    return ",".join(form.format(number) for number in range(count, 0, -1))


def plain_reads():
    idle = "filter.max_busy_percent=5 filter.min_free_memory_bytes=42949672960"
    return {
        "status": "status",
        "free": "free",
        "free by load and memory": f"free {idle}",
        "inventory": "inventory",
        "inventory by node": "inventory by=node by=model",
        "inventory by settings": "inventory by=firmware by=power_limit by=adapters",
        "inventory by label": "inventory by=label:rack by=model",
        "inventory by all labels": "inventory by=labels",
        "labels": "labels",
        "free by label": "free filter.labels=rack!=r1",
        "gpus": "gpus",
        "gpus, largest pages": "gpus page_size=1000",
        "gpus by load and memory": f"gpus lean=true {idle}",
        "gpus that match nothing": "gpus filter.states=shared",
        "gpus of a user": "gpus filter.users=user1",
        "node": "node name=sim0001",
        "topo": "topo name=sim0001",
        "problems": "problems",
        "gres": "gres",
        "events": "events",
        "fit": "fit gres=gpu:2 limit=10",
        "fit, near": "fit gres=gpu:2 near=true limit=10",
        "fit by age": "fit gres=gpu:2 max_age_ms=5000",
        "fit, every place": "fit gres=gpu limit=10000",
        "fit that must wait": "fit gres=gpu:8 nodes=100",
        "fit in one rack": "fit gres=gpu nodes=2 same=rack",
        "fit that must wait for a rack": "fit gres=gpu:8 nodes=4 same=rack",
        "freq": "freq spec=high",
        "job": "job id=1",
        "jobs": "jobs",
        "users": "users",
        "users of a type": "users filter.type=h100",
        "idle": "idle",
        "idle, every job": "idle for_ms=0 partly=true gpu_ids=true",
        "map": "map",
        "hardware": "hardware",
        "snapshot": "snapshot",
    }


def long_lists(count):
    nodes = names("sim{:04}", count)
    return {
        "free by names": f"free filter.nodes={nodes}",
        "free by brackets": f"free filter.nodes={names('sim[{:04}]', count)}",
        "free by numbers": f"free filter.nodes=sim[{names('{:04}', count)}]",
        "free by types": f"free filter.type={names('t{}', count)}",
        "gpus by jobs": f"gpus filter.jobs={names('x{}', count)}",
        "users by users": f"users filter.users={names('user{}', count)}",
        "job by ids": f"job id=1,{names('x{}', count)}",
        "problems by names": f"problems nodes={nodes}",
        "events by names": f"events nodes={nodes}",
        "gres by names": f"gres nodes={nodes}",
    }


def time_all(core, steps, runs, label=""):
    return {name + label: core.time(line, runs) for name, line in steps.items()}


def without_slurm(nodes, runs):
    listed = names("sim{:04}", nodes)
    with Core(nodes) as core:
        core.step("report")
        times = time_all(core, plain_reads() | long_lists(nodes), runs)
        times["claim of many nodes"] = core.time(  # A claim's request has at most 64 KiB.
            f"claim fit.gres=shard fit.nodes={nodes // 10} "
            f"fit.filter.nodes={names('sim{:04}', nodes // 2)}")
        for _ in range(nodes // 10):
            core.step("claim fit.gres=shard")
        times |= time_all(core, {"claims": f"claims nodes={listed}"}, runs)
        times["disable of every node"] = core.time(f"disable target={listed}")
        times["problems, all disabled"] = core.time(f"problems nodes={listed}", runs)
        times["enable of every node"] = core.time(f"enable target={listed}")
        core.step("silence")
        times["problems, all stale"] = core.time("problems", runs)
        times["forget of every node"] = core.time(f"forget nodes={listed}")
        return times


def with_slurm(nodes, runs):
    with Core(nodes, "--slurm") as core:
        core.step("poll")
        core.step("report")
        times = {"a poll of Slurm": core.time("poll")}
        steps = plain_reads() | {
            "fit by groups": f"fit gres=gpu user=u groups={names('g{}', nodes)}",
            "free by partitions": f"free filter.partitions={names('p', nodes)}",
        }
        steps = {name: line for name, line in steps.items()
                 if line.split()[0] in ("free", "fit", "problems", "job", "jobs", "users", "idle")}
        times |= time_all(core, steps, runs, ", Slurm")
        times["a failed poll"] = core.time("failed-poll")
        return times | time_all(core, {name: name for name in ("problems", "users")}, runs,
                                ", Slurm down")


def degraded(nodes, runs):
    with Core(nodes, "--degraded") as core:
        times = {"a survey of the fleet": core.time("tick")}
        core.step("report")
        core.step("tick")
        times |= time_all(core, {"problems": "problems", "job on every node": "job id=26"}, runs,
                          ", degraded")
        times["silence of every node"] = core.time(
            f"silence code=nic-down nodes=sim[0001-{nodes:04}] reason=x for_ms=9000")
        return times


def claims_on_one_node(count):
    """Milliseconds for each. The stream is fed as it is for a subscriber."""
    with Core(1, "--shard", 1000, "--busy", 0) as core:
        return [core.step("claim fit.gres=shard")[1] for _ in range(count)]


def tell_worst(measure, figures, unit, limit):
    """A row for each that misses the limit, and one for the rest."""
    ranked = sorted(figures.items(), key=lambda item: -item[1])
    for name, figure in ranked:
        if figure > limit:
            report(f"{measure}: {name}", f"{figure:.1f} {unit}", f"{limit} {unit}", False)
    if met := [f"{name} {figure:.1f}" for name, figure in ranked if figure <= limit]:
        report(f"{measure}: {len(met)} cases", f"{'; '.join(met)} {unit}", f"{limit} {unit}", True)


def loop_costs(folder, options):
    small, large = (without_slurm(nodes, options.runs) | with_slurm(nodes, options.runs) |
                    degraded(nodes, options.runs)
                    for nodes in (options.nodes // 10, options.nodes))
    tell_worst(f"Longest hold of the loop, {options.nodes:,} nodes",
               {name: longest for name, (longest, _) in large.items()}, "ms", LONGEST_MS)
    growth = {name: total / small[name][1] for name, (_, total) in large.items()}
    claims = claims_on_one_node(2000)
    growth["a claim beside 2,000 on one node"] = median(claims[-20:]) / median(claims[180:200])
    growth["making all those 2,000"] = sum(claims) / sum(claims[:200])
    tell_worst("CPU for ten times the nodes and names", growth, "times", MOST_GROWTH)
