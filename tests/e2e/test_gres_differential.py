"""Seeded configurations, merged by gpuroll and by Debian 12's real slurmd. That is 22.05, so they
keep clear of MultipleFiles, nested Includes and the newer flags, where 26.05 differs."""

import random

import pytest

from slurm import SlurmFiles, comparable

MODELS = {"a100": "nvidia_a100-sxm4-80gb", "t4": "tesla_t4", "v100": "tesla_v100-pcie-32gb"}


class Site:
    """One node's configuration as an admin might write it, slips included."""

    def __init__(self, seed, dev):
        self.random, self.dev = random.Random(seed), dev
        self.lines, self.gres, self.detected = [], [], None
        self.typed, self.with_cores = self.chance(70), self.chance(40)
        types = self.random.sample(sorted(MODELS), self.random.choice([1, 1, 2]))
        self.groups, self.count = [], 0
        for name in types:
            size = self.random.choice([1, 2, 2, 3, 4])
            self.groups.append((name, range(self.count, self.count + size)))
            self.count += size
        self.kind = self.random.choice([None, "shard", "shard", "mps"])
        self.types = ["gpu"] + ([self.kind] if self.kind else [])
        self.add_gpus()
        if self.kind:
            self.add_shares()
        if self.chance(15):
            self.types.append("scratch")
            self.lines.append("Name=scratch Count=4G Flags=CountOnly")
            self.gres.append("scratch:4G")
        if self.chance(30):
            for items in self.types, self.gres, self.lines:
                self.random.shuffle(items)

    def chance(self, percent):
        return self.random.randrange(100) < percent

    def slip(self, count):
        return max(1, count + self.random.choice([-1, 1, 2])) if self.chance(15) else count

    def files(self, minors):
        if len(minors) > 1 and self.chance(70):
            return f"{self.dev}/nvidia[{minors[0]}-{minors[-1]}]"
        return ",".join(f"{self.dev}/nvidia{minor}" for minor in minors)

    def line(self, name, **keys):
        pairs = [f"{key.lower() if self.chance(10) else key}={value}"
                 for key, value in keys.items() if value is not None]
        self.random.shuffle(pairs)
        start = self.random.choice(["", "", "NodeName=n[1-4] ", "NodeName=m7,n1 "])
        joint = " \\\n  " if self.chance(10) else " "
        self.lines.append(joint.join([f"{start}Name={name}", *pairs]) + " # x" * self.chance(10))

    def add_gpus(self):
        detecting = self.chance(40)
        if detecting:
            self.detect()
        flags = self.random.choice([None, None, None, "nvidia_gpu_env", "no_gpu_env"])
        for socket, (name, minors) in enumerate(self.groups if self.chance(75) else
                                                [] if detecting else self.groups[:1]):
            for part in [[m] for m in minors] if self.chance(30) else [minors]:
                self.line("gpu", Type=name if self.typed and not self.chance(2) else None,
                          File=self.files([0] if self.chance(2) else part), Flags=flags,
                          Count=self.slip(len(part)) if self.chance(15) else None,
                          Cores=["0-7", "8-15"][socket ^ self.chance(10)] if self.with_cores
                          else None)
        if self.chance(20):
            self.lines.append(f"NodeName=other Name=gpu Type=k80 File={self.dev}/absent")
        if self.typed and self.chance(85):
            self.gres += [f"gpu:{name}:{self.slip(len(minors))}" for name, minors in self.groups]
        else:
            self.gres.append(f"gpu:{self.slip(self.count)}")

    def detect(self):
        order = self.random.sample(range(self.count), self.count) if self.chance(50) else None
        self.detected = [
            {"type": MODELS[name], "files": [f"{self.dev}/nvidia{minor}"], "uuid": f"GPU-{minor}",
             "cores": ["0-7", "8-15"][socket], "env": "nvidia_gpu_env",
             "links": order and ",".join("-1" if i == order[minor] else "0" for i in range(
                 self.count))}
            for socket, (name, minors) in enumerate(self.groups) for minor in minors
            if not self.chance(5)]

    def add_shares(self):
        flags = self.random.choice([None, None, None, "one_sharing", "all_sharing"])
        total = self.random.choice([4, 8, 100]) * self.count + self.chance(30)
        style = self.random.choice(["none", "count", "range", "each"])
        if style == "count":
            self.line(self.kind, Count=total, Flags=flags)
        elif style == "range":
            self.line(self.kind, Count=total, File=self.files(range(self.slip(self.count))))
        elif style == "each":
            counts = {m: self.random.choice([2, 4, 50]) for m in range(self.count)
                      if m == 0 or self.chance(85)}
            for minor, count in counts.items():
                self.line(self.kind, Count=count, File=self.files([minor]))
            total = sum(counts.values())
        self.gres.append(f"{self.kind}:{self.slip(total)}")


@pytest.mark.parametrize("batch", range(10))
def test_gpuroll_agrees_with_slurmd(tmp_path, batch):
    (dev := tmp_path / "dev").mkdir()
    for minor in range(12):
        (dev / f"nvidia{minor}").symlink_to("/dev/null")

    merged = 0
    for seed in range(40 * batch, 40 * (batch + 1)):
        site = Site(seed, dev)
        files = SlurmFiles(tmp_path / str(seed), "n1", ",".join(site.types), ",".join(site.gres),
                           "\n".join(site.lines) + "\n", site.detected)
        ours, (theirs, log) = files.merge(), files.slurmd()
        about = f"seed {seed}: {site.types} {site.gres} {site.lines} {site.detected}\n{log}"
        flags = bool(theirs) and "flags" in theirs[0]
        assert (comparable(ours["records"], flags) if "records" in ours else None) == theirs, about
        merged += bool(theirs)
    assert merged >= 20
