"""A Kubernetes node with fake NVIDIA GPUs, and what the aggregator says of its pods."""

from fake_nvml import COMPUTE, LIBRARY, RATES, FakeNvml, processes
from harness import eventually
from kubelet import Kubelet, cgroup_of
from machine import GIB, Machine, nvidia_uuid


class GpuNode:
    """GPU i is at 0000:1i:00.0. Minors run the other way, so that confusing them shows."""

    def __init__(self, cluster, name, count, uuid=nvidia_uuid):
        self.cluster, self.name = cluster, name
        self.machine = Machine(cluster.folder / f"machine-{name}")
        self.nvml = FakeNvml(self.machine, cluster.folder / f"nvml-{name}")
        self.kubelet, self.uuids = Kubelet(self.machine), [uuid(i) for i in range(count)]
        for i in range(count):
            self.nvml.add(f"0000:1{i}:00.0", {"DeviceGetUUID": uuid(i)}, minor=count - 1 - i)

    def start(self):
        self.agent = self.cluster.agent(self.name, self.machine, "--nvml", LIBRARY,
                                        env=self.nvml.env)
        return self

    def run(self, gpu, *programs):
        """Each program is a pid, its pod, its GiB and its load."""
        for pid, pod, _, _ in programs:
            self.machine.process(pid, cgroup=cgroup_of(pod))
        self.nvml.set(gpu, {
            COMPUTE: processes(*((pid, gib * GIB) for pid, _, gib, _ in programs)),
            RATES: [sum(load for *_, load in programs), 0],
            "DeviceGetProcessUtilization": [
                word for pid, _, _, load in programs for word in (pid, 9, load)] or None})


def on_cards(cluster, node):
    """The rows of a node, in order of PCI address."""
    return sorted(cluster.gpus("-w", node), key=lambda row: row["device"]["pci"])


def view(cluster, node):
    """For each GPU its holders, with any shares after a colon; or else its reason or state."""
    return [" ".join(sorted(holder.get("job", "claim") + f":{holder.get('shares')}" * (
        "shares" in holder) for holder in row["holders"])) or row.get("reason", row["state"])
        for row in on_cards(cluster, node)]


def wait_for_view(cluster, node, *expected):
    try:
        eventually(lambda: view(cluster, node) == list(expected))
    except AssertionError:
        assert view(cluster, node) == list(expected), cluster.findings()


def free(cluster, *args):
    """Whole GPUs, shards, and the counts of what is left out."""
    answer = cluster.ask("free", *args, status=(0, 1))
    return answer["whole"], answer["shard"], {
        entry["reason"]: entry["count"] for entry in answer["not_counted"]}


def finding(cluster, code, words=""):
    return eventually(lambda: next((each for each in cluster.ask("problems")["findings"]
                                    if each["code"] == code and words in each["message"]), None))
