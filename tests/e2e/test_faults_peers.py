"""Peers that break the protocol, flood or never read; and ones that are only newer."""

import itertools
import os
import random
import resource
import socket
import struct
import threading
from contextlib import ExitStack, suppress

import pytest
import zmq

from harness import PATIENCE, ageless, eventually
from machine import write
from peers import (COMMAND, LONG, MORE, PEER_KINDS, QUERIES, REPORTS, STREAM, Bystander, Peers,
                   frame, greeting)
from test_stream import await_equal

RAW_KINDS = {REPORTS: b"PUB", QUERIES: b"DEALER", STREAM: b"SUB"}
BOTH = pytest.mark.parametrize("peers", ["open", "keys"], indirect=True)


@pytest.fixture
def peers(request, cluster, pb, connect):
    if getattr(request, "param", "keys") == "open":
        return Peers(cluster, pb, connect)
    keys = request.getfixturevalue("keys")
    cluster.flags = keys.flags()
    return Peers(cluster, pb, connect, keys.curve("admin"))


@pytest.fixture
def bystander(peers, cluster, machine):
    return Bystander(cluster, machine)


@BOTH
def test_bytes_that_are_not_zeromq(peers, bystander):
    noise = random.Random(1).randbytes
    for port, kind in RAW_KINDS.items():
        hello = greeting(kind)
        curve = hello[:12] + b"CURVE".ljust(52, b"\0")
        for data in [
                *(hello[:length] for length in (0, 1, 10, 11, 40, 64, 70, len(hello) - 1)),
                *(start + noise(500) for start in (b"", hello[:10], hello[:64], curve) * 4),
                b"GET / HTTP/1.1\r\n\r\n", greeting(b"PUSH"),
                curve + frame(b"\5HELLO\1\0" + noise(192), COMMAND)]:
            peers.pour(port, [data])
        for data in [
                noise(500), hello, frame(b"cut short")[:-3], frame(b"no more", MORE),
                struct.pack(">BQ", LONG, 1 << 62), *(frame(body, COMMAND) for body in (
                    b"", b"\xff", b"\4PING", b"\4PING\0\1" + noise(99), b"\11SUBSCRIBE",
                    b"\6CANCELx", b"\5ERROR\xff"))]:
            assert peers.pour(port, [data], hello) == (not peers.curve)
    assert peers.status().nodes == 1
    bystander.check()


@BOTH
def test_no_older_protocol_gets_round_the_keys(peers, cluster):
    cluster.aggregator()
    wish = b"\7"
    peers.pour(QUERIES, [b"\1\0" + bytes([len(wish) + 1, 0]) + wish])
    peers.pour(QUERIES, [b"\xff" + bytes(8) + b"\x7f\1\5\0\0" + frame(wish)])
    peers.pour(QUERIES, [frame(wish)], greeting(b"DEALER"))
    peers.exchange(wish)
    # The old protocols cannot say who calls. The third peer may have gone before it is served.
    assert peers.status().requests_rejected in ((1,) if peers.curve else (1, 2))


@BOTH
def test_messages_that_make_no_sense(peers, bystander):
    noise = random.Random(2).randbytes
    topic, load = peers.load("n1")
    question = peers.request(node={"name": "n1"})
    junk = [[b"\7" + noise(size)] for size in (0, 9, 900)] + [
        [topic, load[:-1]], [topic, question], [b"inventory/n1/", load], [question[:-1]], [load],
        [b"\7"] * 300]
    sockets = {port: peers.open(port) for port in PEER_KINDS}
    for frames in junk:
        for peer in sockets.values():
            peer.send_multipart(frames)
        assert peers.pb.Reply.FromString(sockets[QUERIES].recv()).HasField("error")
    eventually(lambda: peers.status().reports_rejected == len(junk))

    for port, size in (REPORTS, 4 << 20), (QUERIES, 1 << 20), (STREAM, 1024):
        with sockets[port].get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            sockets[port].send(b"\7" * (size + 1))
            eventually(lambda: monitor.poll(0))
            sockets[port].disable_monitor()
        peers.open(port, zmq.PUSH).send(question)
    status = peers.status()
    assert (status.nodes, status.reports_rejected, status.requests_rejected) == (1, 9, 9)
    bystander.check()


@BOTH
def test_a_peer_that_pings_floods_and_leaves(peers, bystander):
    """This aborts libzmq 4.3.4 if the receiving queue has a bound."""
    messages = {REPORTS: peers.load(), QUERIES: [peers.request(free={})], STREAM: [b"\1change/"]}

    def flood():
        for port in PEER_KINDS:
            socket = peers.open(port, heartbeat_ivl=1, heartbeat_timeout=60000, linger=5000)
            for _ in range(3000):
                socket.send_multipart(messages[port])
            socket.close()
        status = peers.status()
        return min(status.reports_received, status.requests_received) > 6000
    eventually(flood)
    bystander.check()


def test_a_client_that_never_reads_loses_only_its_own_replies(peers, bystander):
    peers.report_node(peers.open(REPORTS), "x1", 5, serial="s" * 4000)
    eventually(lambda: peers.status().nodes == 2)
    deaf = peers.open(QUERIES, rcvhwm=1, rcvbuf=4096)
    for _ in range(1000):
        deaf.send(peers.request(node={"name": "x1"}))
    deaf.send(b"\7")
    eventually(lambda: peers.status().requests_rejected)
    bystander.check()

    dropped = peers.status().replies_dropped
    assert 0 < dropped < 1000 and "dropped a reply" in bystander.aggregator.log
    for _ in range(1001 - dropped):
        deaf.recv()
    assert not deaf.poll(100)


@pytest.mark.parametrize("peers", ["open"], indirect=True)
def test_peers_that_leave_much_unread_are_cut_off(peers, bystander):
    reporter = peers.open(REPORTS)
    peers.report_node(reporter, "x1", 200, serial="s" * 4000)
    eventually(lambda: peers.status().nodes == 2)
    deaf = peers.open(QUERIES, rcvhwm=1, rcvbuf=4096, reconnect_ivl=-1)
    for _ in range(120):
        deaf.send(peers.request(node={"name": "x1"}))
    bystander.aggregator.wait_for_log(f"on port {QUERIES}: it does not read")

    peers.open(STREAM, zmq.SUB, rcvhwm=1, rcvbuf=4096, reconnect_ivl=-1).subscribe(b"sample/")
    cuts, sequence = peers.status().connections_cut, itertools.count(2)
    gpus = [{"processes": [{"name": "p" * 4000}]}] * 200

    def flood():
        for _ in range(10):
            reporter.send_multipart(peers.load(sequence=next(sequence), gpus=gpus))
        return peers.status().connections_cut > cuts
    eventually(flood)
    bystander.check()


@pytest.mark.parametrize("peers", ["open"], indirect=True)
def test_unfinished_messages_share_one_budget(peers, bystander):
    """Each is well under the limit for one connection."""
    with ExitStack() as stack:
        for _ in range(40):
            raw = stack.enter_context(socket.create_connection((peers.cluster.host, REPORTS)))
            with suppress(ConnectionError):
                raw.sendall(greeting(b"PUB"))
                heard = b""
                while b"READY" not in heard:
                    heard += raw.recv(4096)
                raw.sendall(frame(bytes(100_000), MORE) * 20)
        eventually(lambda: peers.status().connections_cut >= 8)
    bystander.check()


@pytest.mark.parametrize("peers", ["open"], indirect=True)
def test_a_user_with_too_many_connections_loses_the_idlest(peers, cluster):
    aggregator = cluster.aggregator()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        raws = []
        while "more than 1024 connections" not in aggregator.log:
            assert len(raws) < 4000
            raws.append(stack.enter_context(socket.create_connection((cluster.host, STREAM))))
            raws[-1].settimeout(PATIENCE)
            raws[-1].sendall(greeting(b"SUB"))
            raws[-1].recv(1)
        while raws[0].recv(4096):
            continue
    assert len(raws) > 1024


@pytest.mark.parametrize("peers", ["open"], indirect=True)
def test_a_message_that_never_ends_is_cut_off(peers, bystander):
    for cuts, (port, kind) in enumerate(RAW_KINDS.items(), 1):
        assert peers.pour(port, [frame(bytes(1000), MORE) * 1000] * 500, greeting(kind))
        eventually(lambda: peers.status().connections_cut >= cuts)
    bystander.aggregator.wait_for_log(f"on port {REPORTS}: it has sent")
    bystander.check()


def test_a_flood_of_subscriptions_is_cut_off(peers, bystander):
    socket = peers.open(STREAM, reconnect_ivl=-1)

    def flood():
        for _ in range(500):
            socket.send(b"\1" + bytes(900) + os.urandom(50))
        return peers.status().connections_cut
    assert any(flood() for _ in range(100)) or eventually(lambda: peers.status().connections_cut)
    bystander.aggregator.wait_for_log(f"on port {STREAM}: it has sent")
    bystander.check()


def test_honest_traffic_is_never_cut_off(peers, bystander):
    """Each connection carries many times its allowance while the aggregator grows."""
    reporter = peers.open(REPORTS)
    for number in range(1, 41):
        peers.report_node(reporter, f"x{number}", 100, serial="s" * 4000)
        eventually(lambda: peers.exchange(bytes(200_000), b"", peers.request(
            status={})).status.nodes == 1 + number)
    assert peers.status().connections_cut == 0
    bystander.check()


def from_the_future(message):
    """Adds a field of each wire type, at every depth."""
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if field.label == field.LABEL_REPEATED else [value]:
                from_the_future(part)
    message.MergeFromString(b"\xf8\x3e\1\xf1\x3e12345678\xea\x3e\3\x1b\xff\0\xe5\x3e1234")
    return message


def modernise(old, new, pb, stopping):
    """Stands at `new` for the aggregator at `old`, and makes each side look newer to the other."""
    import gpuroll_report_pb2 as report
    import gpuroll_stream_pb2 as stream
    topics = {b"inventory": report.Inventory, b"load": report.Load, b"change": stream.Change,
              b"heartbeat": stream.Heartbeat, b"sample": stream.Sample}
    context, other = zmq.Context(), {}
    for port, kinds in {REPORTS: (zmq.XSUB, zmq.XPUB), QUERIES: (zmq.ROUTER, zmq.DEALER),
                        STREAM: (zmq.XPUB, zmq.XSUB)}.items():
        front, back = map(context.socket, kinds)
        front.bind(f"tcp://{new.host}:{port}")
        back.connect(f"tcp://{old.host}:{port}")
        other |= {front: back, back: front}
    while not stopping.is_set():
        for source in zmq.select(list(other), [], [], 0.1)[0]:
            *head, body = source.recv_multipart()
            if head:
                kind = {zmq.ROUTER: pb.Request, zmq.DEALER: pb.Reply}.get(source.type) or topics[
                    head[0].split(b"/")[0]]
                body = from_the_future(kind.FromString(body)).SerializeToString()
            other[source].send_multipart([*head, body])
    context.destroy(linger=0)


def test_newer_peers_send_fields_that_nobody_knows(make_cluster, machine, pb):
    cluster, front, stopping = make_cluster(), make_cluster(), threading.Event()
    busy = machine.amd("0000:03:00.0") / "gpu_busy_percent"
    cluster.aggregator("sharing = ({ shard = 4; }); stale_intervals = 100;")
    thread = threading.Thread(target=modernise, args=(cluster, front, pb, stopping))
    thread.start()
    try:
        watcher = front.watch("--json", "--load")
        front.agent("n1", machine)
        cluster.wait_for_states("free")
        first, again = (front.ask("claim", "--gres", "shard", "--key", "k") for _ in range(2))
        assert first["claim"]["id"] == again["claim"]["id"]
        for command in ["gpus"], ["free"], ["node", "n1"], ["claims"], ["events"]:
            assert ageless(front.ask(*command)) == ageless(cluster.ask(*command))
        front.cli("release", first["claim"]["id"])
        write(busy, 90)
        watcher.wait_for_log('"busy_percent":90')
        await_equal(cluster, watcher)
        assert '"kind":"change"' in watcher.log and cluster.ask("status")["reports_rejected"] == 0
    finally:
        stopping.set()
        thread.join()
