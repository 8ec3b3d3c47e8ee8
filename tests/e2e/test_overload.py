"""More reports than can be taken in make the view older, and do no other harm."""

import resource
import signal
import socket
import threading
from contextlib import ExitStack, contextmanager

import pytest

from harness import PATIENCE, eventually
from peers import MORE, QUERIES, REPORTS, Peers, devices, frame, greeting

IDLE = {"busy_percent": 0, "processes_complete": True}


@pytest.fixture
def peers(cluster, pb, connect):
    peers = Peers(cluster, pb, connect)
    peers.aggregator = cluster.aggregator()
    return peers


def on_wire(message):
    return frame(message[0], MORE) + frame(message[1])


def open_socket(peers, stack, port=REPORTS):
    return stack.enter_context(socket.create_connection((peers.cluster.host, port), PATIENCE))


def await_ready(raw):
    heard = b""
    while b"READY" not in heard:
        assert (more := raw.recv(4096))
        heard += more
    return raw


def open_raw(peers, stack):
    raw = open_socket(peers, stack)
    raw.sendall(greeting(b"PUB"))
    return await_ready(raw)


@contextmanager
def flooding(peers, nodes):
    """Each node has a connection, and sends loads that cost far more to read than to send."""
    over = threading.Event()
    gpus = peers.schema.Load(gpus=[IDLE | {"engines": [{}] * 100}] * 16).SerializeToString()

    def send(raws):
        sequence = 0
        while not over.is_set():
            sequence += 1
            for node, raw in raws.items():
                topic, head = peers.load(node, sequence=sequence, gpus=[])
                raw.sendall(on_wire([topic, head + gpus]))
            over.wait(0.01)

    with ExitStack() as stack:
        raws = {f"x{number}": open_raw(peers, stack) for number in range(nodes)}
        for node, raw in raws.items():
            raw.sendall(on_wire(peers.inventory(node, interval_ms=10, devices=devices(16))))
        thread = threading.Thread(target=send, args=(raws,))
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()


def test_a_fleet_that_is_too_fast_is_not_blamed_or_cut(cluster, peers):
    def behind():
        status = peers.status()
        return status.nodes == 400 and status.behind_ms and status.reports_dropped and status

    def only_the_aggregator_is_blamed():
        codes = [finding.code for finding in peers.ask(problems={}).problems.findings]
        return codes == ["aggregator-behind"] and peers.status().nodes_fresh < 400

    with flooding(peers, 400):
        eventually(behind)
        eventually(only_the_aggregator_is_blamed)
        eventually(lambda: "behind" in cluster.cli("status").stdout)
        peers.aggregator.wait_for_log("reports come faster than they can be taken in")
    peers.aggregator.wait_for_log("caught up with the reports")
    eventually(lambda: not peers.status().HasField("behind_ms"))
    assert set(cluster.findings()) == {"node-stale"}  # Now they really have stopped.
    assert (peers.status().connections_cut, peers.status().reports_rejected) == (0, 0)


def test_a_backlog_leaves_each_nodes_newest_inventory_and_load(cluster, peers):
    fault = {"faults_total": 1, "faults": [{"xid": 79}], "condition": "REASON_FAULTY"}
    nodes = [f"x{number}" for number in range(20)]
    reporter = peers.open(REPORTS)
    for node in nodes:
        peers.report_node(reporter, node)
    eventually(lambda: peers.status().nodes_fresh == len(nodes))

    def send_backlog(generation):
        first = 1000 * generation
        with ExitStack() as stack:
            raw = open_raw(peers, stack)
            backlog = [peers.load(node, generation=generation - 1, sequence=first + number,
                                  gpus=[IDLE] * (generation - 1))
                       for number in range(40) for node in nodes]
            backlog += [peers.inventory(node, generation=generation, devices=devices(generation))
                        for node in nodes]
            backlog += [peers.load(node, generation=generation, sequence=first + 100,
                                   gpus=[IDLE | fault] + [{"busy_percent": 90}] * (generation - 1))
                        for node in nodes]
            peers.aggregator.process.send_signal(signal.SIGSTOP)
            raw.sendall(b"".join(map(on_wire, backlog)))
            threading.Event().wait(0.5)
            peers.aggregator.process.send_signal(signal.SIGCONT)
            rows = cluster.wait_for_gpus(generation * len(nodes))
        assert {row.get("reason", row["state"]) for row in rows} == {"faulty", "occupied"}
        return peers.status().reports_dropped

    # The loop may find the socket empty before libzmq has read it, and then keep pace.
    assert any(send_backlog(generation) for generation in range(2, 12))
    events = cluster.ask("events")["events"]
    assert {event["node"] for event in events if event["kind"] == "fault"} == set(nodes)


def test_a_client_with_many_requests_in_flight_loses_no_reply(peers):
    client, request = peers.open(QUERIES), peers.request(status={})
    for in_flight in 14, 100:
        for _ in range(in_flight):
            client.send(request)
        for _ in range(3000):
            client.recv()
            client.send(request)
        for _ in range(in_flight):
            client.recv()
    assert peers.status().replies_dropped == 0


def test_handshakes_that_begin_at_once_are_all_answered(peers):
    """They do so after a restart. The pipes of some are closed while others' are being read."""
    for _ in range(300):
        with ExitStack() as stack:
            raws = [open_socket(peers, stack, port) for port in [REPORTS, QUERIES] * 20]
            peers.aggregator.process.send_signal(signal.SIGSTOP)
            for raw in raws:
                raw.sendall(greeting(b"")[:64])
            peers.aggregator.process.send_signal(signal.SIGCONT)
            for raw in raws:
                await_ready(raw)
    assert peers.status().connections_cut == 0


def test_a_new_fleet_has_time_to_report_before_its_connections_are_limited(peers):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        raws = [open_socket(peers, stack) for _ in range(6000)]
        for raw in raws:
            raw.sendall(greeting(b"PUB"))
        for number, raw in enumerate(raws[:500]):
            await_ready(raw).sendall(
                on_wire(peers.inventory(f"x{number}")) + on_wire(peers.load(f"x{number}")))
        eventually(lambda: peers.status().nodes_fresh == 500)
        assert peers.status().connections_cut == 0
        peers.aggregator.wait_for_log("more than 5096 connections")
        eventually(lambda: peers.status().connections_cut == 6000 - 5096)
