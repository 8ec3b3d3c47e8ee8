"""The limits of docs/security.md: what is at one is taken, and what is past it is refused."""

import shutil
import socket
from contextlib import ExitStack

import pytest

from harness import Daemon, command_line, eventually
from peers import REPORTS, Peers, devices

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture
def peers(cluster, pb, connect):
    return Peers(cluster, pb, connect)


def padded(message, size):
    """With an unknown field, whose length takes three bytes."""
    rest = size - len(message) - 5
    length = bytes([rest & 127 | 128, rest >> 7 & 127 | 128, rest >> 14])
    return message + b"\xfa\x3e" + length + bytes(rest)


def with_processes(peers, count):
    return peers.load(gpus=[{"processes": [{}] * min(4096, count - first)}
                            for first in range(0, count, 4096)])


# What the log says; the last value that is taken; the first that is not; and the report.
REPORT_LIMITS = [
    ("3 frames", 2, 3, lambda p, n: (p.inventory() + [b""])[:n]),
    ("over the limit", MIB, MIB + 1, lambda p, n: [p.inventory()[0], padded(p.inventory()[1], n)]),
    ("unpacks to more", 1, 30, lambda p, n: p.load(gpus=[{"engines": [{}] * 4096}] * n)),
    ("longer than 4096", 4 * KIB, 4 * KIB + 1, lambda p, n: p.inventory(host="h" * n)),
    ("4096 items", 4096, 4097, lambda p, n: p.inventory(dev_files=["f"] * n)),
    ("1024 devices", 1024, 1025, lambda p, n: p.inventory(devices=devices(n))),
    ("256 adapters", 256, 257, lambda p, n: p.inventory(nics=[{"name": "a"}] * n)),
    ("16384 processes", 16384, 16385, with_processes),
    ("interval_ms", 10, 9, lambda p, n: p.inventory(interval_ms=n)),
    ("interval_ms", 3600_000, 3600_001, lambda p, n: p.inventory(interval_ms=n)),
    ("not a node name", 253, 254, lambda p, n: p.inventory("n" * n)),
]


@pytest.mark.parametrize("cause, last, past, report", REPORT_LIMITS,
                         ids=[f"{limit[0]}-{limit[2]}" for limit in REPORT_LIMITS])
def test_a_limit_of_reports(cluster, peers, cause, last, past, report):
    aggregator = cluster.aggregator()
    reporter = peers.open(REPORTS)
    for value in last, past, past:
        reporter.send_multipart(report(peers, value))
    eventually(lambda: peers.status().reports_received == 3)
    [line] = [line for line in aggregator.log.splitlines() if "rejected a report" in line]
    assert cause in line and peers.status().reports_rejected == 2


def test_the_limits_of_requests(cluster, peers):
    aggregator = cluster.aggregator()
    peers.report_node(peers.open(REPORTS), "x1", 4)
    eventually(lambda: peers.status().nodes)
    status = peers.request(status={})

    def claim(**fields):
        return peers.ask(claim={"fit": {"gres": "gpu"}} | fields)

    limits = [
        ("one frame", 6, 7, lambda n: peers.exchange(*[b"e"] * (n - 1), b"", status)),
        ("over the limit", 256 * KIB, 256 * KIB + 1, lambda n: peers.exchange(padded(status, n))),
        ("unpacks to more", 10, 80_000, lambda n: peers.exchange(status + b"\xf8\x3e\1" * n)),
        ("64 items", 64, 65, lambda n: peers.ask(gpus={"filter": {"states": [5] * n}})),
        ("more than", 10**6, 10**6 + 1, lambda n: peers.ask(problems={"nodes": f"x[1-{n}]"})),
        ("owner's name", 63, 64, lambda n: claim(owner="o" * n)),
        ("a key has", 256, 257, lambda n: claim(key="k" * n)),
        ("a reason", 256, 257, lambda n: peers.ask(disable={"target": "x1", "reason": "r" * n})),
    ]
    for refused, (cause, last, past, ask) in enumerate(limits, 1):
        assert not ask(last).HasField("error"), cause
        assert cause in ask(past).error.message
        assert peers.status().requests_rejected == refused, cause
    assert peers.status().claims == 2
    assert 1 <= aggregator.log.count("rejected a request") <= 1 + peers.status().uptime_ms // 10000


def test_max_nodes_turns_away_only_new_nodes_and_forget_makes_room(cluster, peers):
    aggregator = cluster.aggregator("max_nodes = 2;")
    reporter = peers.open(REPORTS)
    for node in "x1", "x2", "x3", "x4":
        peers.report_node(reporter, node)
    reporter.send_multipart(peers.inventory(generation=2, devices=devices(2)))
    reporter.send_multipart(peers.load(generation=2, sequence=2, gpus=[{}, {}]))
    assert [row["node"] for row in cluster.wait_for_gpus(3)] == ["x1", "x1", "x2"]
    assert peers.status().reports_rejected == 2
    assert "x3 would be one more than max_nodes" in aggregator.log and "x4" not in aggregator.log

    cluster.cli("forget", "x1")
    peers.report_node(reporter, "x3")
    assert [row["node"] for row in cluster.wait_for_gpus(2)] == ["x2", "x3"]


def test_the_rate_of_loads_is_limited_for_each_node(cluster, peers):
    aggregator = cluster.aggregator()
    reporter = peers.open(REPORTS)
    reporter.send_multipart(peers.inventory())
    load = peers.load()
    for count, total in (5000, 5001), (20000, 25001):
        assert peers.status().reports_rejected == 0
        for _ in range(count):
            reporter.send_multipart(load)
        eventually(lambda: peers.status().reports_received == total)
    peers.report_node(reporter, "x2")
    eventually(lambda: peers.status().nodes_fresh == 2)

    status = peers.status()
    assert 25000 - status.reports_rejected - status.reports_dropped <= 5000 + status.uptime_ms / 2
    assert bool(status.reports_rejected) == ("x1 sends over 500 loads" in aggregator.log)
    assert aggregator.log.count("x1 sends over 500 loads") <= 1 + status.uptime_ms // 10000


def test_large_nodes_share_a_budget_and_forget_makes_room(cluster, peers):
    aggregator = cluster.aggregator()
    reporter = peers.open(REPORTS)

    def join(node):
        received = peers.status().reports_received
        reporter.send_multipart(peers.inventory(node, dev_links=[{}] * 4096,
                                                clock_tables=[{}] * 4096, dev_files=[""] * 4096))
        reporter.send_multipart(peers.load(node))
        while peers.status().reports_received < received + 2:
            continue
        return not peers.ask(node={"name": node}).HasField("error")
    count = next(number for number in range(1000) if not join(f"big{number}"))
    assert count > 100 and "such nodes already take 256 MiB" in aggregator.log
    peers.report_node(reporter, "x1")
    eventually(lambda: peers.status().nodes == count + 1)
    cluster.cli("forget", "big0")
    eventually(lambda: join("late"))


def test_claims_with_long_requests_share_a_budget(cluster, peers):
    cluster.aggregator("sharing = ({ mps = 1000; });")
    peers.report_node(peers.open(REPORTS), "x1", vendor="VENDOR_NVIDIA")
    eventually(lambda: peers.status().nodes)
    short = {"ttl_ms": 600_000, "fit": {"gres": "mps:1"}}
    long = peers.pb.Request(claim=short)
    long.claim.fit.MergeFromString(padded(b"", 60_000))
    ids = []
    while (reply := peers.exchange(long.SerializeToString())).claim.claim.id:
        ids.append(reply.claim.claim.id)
    assert "take 32 MiB already" in reply.error.message and len(ids) > 100
    assert peers.ask(claim=short).claim.claim.id
    peers.ask(release={"id": ids[0]})
    assert peers.exchange(long.SerializeToString()).claim.claim.id


def test_no_page_is_larger_than_its_limit(cluster, peers):
    cluster.aggregator()
    reporter = peers.open(REPORTS)
    for number in range(101):
        peers.report_node(reporter, f"x{number}", 10)
    eventually(lambda: peers.status().nodes == 101)
    for _ in range(11):
        peers.ask(claim={"fit": {"gres": "shard", "nodes": 100}, "ttl_ms": 600_000})
    claims, events = peers.ask(claims={}).claims, peers.ask(events={}).events
    assert sum(len(claim.places) for claim in claims.claims) == 1000 == len(events.events)
    rows = peers.ask(gpus={"page_size": 5000}).gpus
    snapshot = peers.ask(snapshot={"page_size": 5000}).snapshot
    assert (len(rows.gpus), sum(len(node.gpus) for node in snapshot.nodes)) == (1000, 500)
    assert all(page.next_page_token for page in (claims, events, rows, snapshot))


def test_descriptors_are_raised_and_running_out_is_told_and_survived(cluster, peers, machine):
    command = command_line("gpuroll-aggregator", [
        "-c", "/dev/null", "--listen", cluster.address, "--state-dir", cluster.folder])
    cluster.daemons.append(aggregator := Daemon(
        shutil.which("prlimit"), ["--nofile=40:150", *command], cluster.folder / "log"))
    aggregator.wait_for_log("from up to 150 connections")
    reporter = peers.open(REPORTS)
    assert peers.status().nodes == 0 and "too low" not in aggregator.log
    with ExitStack() as crowd:
        for _ in range(200):
            crowd.enter_context(socket.create_connection((cluster.host, REPORTS)))
        aggregator.wait_for_log("the limit of 150 descriptors is too low")
        peers.report_node(reporter, "x1")
        eventually(lambda: peers.status().nodes_fresh)
    machine.amd("0000:03:00.0")
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("free", "free")
    assert "claim" in cluster.ask("claim", "--gres", "gpu")


def test_a_keys_name_has_up_to_63_bytes(keys):
    keys.keygen("k" * 63, "--role", "reader")
    assert "up to 63" in keys.keygen("k" * 64, "--role", "reader", status=2).stderr
