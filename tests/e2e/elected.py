"""Aggregators that share an etcd, and nodes that report to them all."""

import json

from etcd import Member
from harness import eventually, run
from machine import Machine

COMPACTING = ["--auto-compaction-retention=1h"]


def start_node(cluster, name, addresses):
    machine = Machine(cluster.folder / f"{name}-root")
    for index in range(8):
        machine.amd(f"0000:1{index}:00.0")
    return cluster.start("gpuroll-agent", "-a", ",".join(addresses), "--node", name, "--sysroot",
                         machine, "--state-dir", cluster.folder / name, "--interval", "500ms",
                         ready="reporting as")


class Elected:
    def __init__(self, make_cluster, folder, flags=COMPACTING, scheme="http", count=2):
        self.heads = [make_cluster() for _ in range(count)]
        self.daemons = {}
        self.etcd = Member(folder, self.heads[0].host, flags=flags, scheme=scheme)
        self.addresses = ",".join(head.address for head in self.heads)

    def settings(self, more="", lease="2s"):
        return f'etcd = {{ endpoints = ["{self.etcd.url}"]; lease = "{lease}"; {more} }};'

    def start(self, head, more="", others=""):
        self.daemons[head] = head.aggregator(self.settings(more) + others)

    def start_all(self, more="", others=""):
        """The first leads, and each has two nodes of eight free GPUs."""
        self.start(self.heads[0], more, others)
        self.wait_for_leader(self.heads[0])
        for head in self.heads[1:]:
            self.start(head, more, others)
        self.start_nodes()
        for head in self.heads:
            self.wait_for_free(head, 16)

    def node(self, name, *heads):
        """By default, it reports to all."""
        return start_node(self.heads[-1], name, [head.address for head in heads or self.heads])

    def start_nodes(self):
        self.node("n1")
        self.node("n2")

    def wait_for_leader(self, head):
        eventually(lambda: head.ask("status")["leader"].get("leading"))

    def wait_for_free(self, head, count):
        eventually(lambda: head.ask("free", status=(0, 1)).get("whole") == count)

    def cli(self, *args, status=0, timeout="20s"):
        return run("gpuroll", *self.heads[0].flags, *args, "-a", self.addresses,
                   "--timeout", timeout, status=status)

    def ask(self, *args, status=0):
        return json.loads(self.cli(*args, "--json", status=status).stdout)

    def claim(self, gres, *args):
        return self.ask("claim", "--gres", gres, *args)["claim"]
