"""Clients race for GPUs while aggregators and three etcd members fail. GPUROLL_CHAOS_SECONDS and
GPUROLL_CHAOS_SEED make a longer or another run."""

import json
import os
import random
import signal
import socket
import socketserver
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.client import parse_headers

import pytest

import race
from elected import COMPACTING, Elected, start_node
from etcd import Member
from harness import PORT, eventually
from network import Star

MEMBERS = ["192.0.2.11", "192.0.2.12", "192.0.2.13"]
HEADS = ["192.0.2.21", "192.0.2.22"]


class Site:
    """The clients and the nodes are at the hub."""

    def __init__(self, network, make_cluster, folder):
        self.network, self.members, self.daemons = network, {}, {}
        self.heads = {host: make_cluster() for host in HEADS}
        for host in MEMBERS:
            with network.on(host):
                self.members[host] = Member(folder, host, MEMBERS, COMPACTING)
        for host, head in self.heads.items():
            head.address, head.flags = f"{host}:{PORT}", ["--insecure"]
            self.start(host)
        self.addresses = [head.address for head in self.heads.values()]
        for name in "n1", "n2":
            start_node(self.heads[HEADS[0]], name, self.addresses)

    def start(self, host):
        with self.network.on(host):
            if host in self.members:
                self.members[host].start()
            else:
                urls = json.dumps([member.url for member in self.members.values()])
                self.daemons[host] = self.heads[host].aggregator(
                    f'etcd = {{ endpoints = {urls}; lease = "2s"; }};')

    def fail(self, kind, host):
        """Gives the function that mends it."""
        daemon = self.members.get(host) or self.daemons[host]
        if kind == "kill":
            daemon.kill()
            return lambda: self.start(host)
        if kind == "stop":
            daemon.process.send_signal(signal.SIGSTOP)
            return lambda: daemon.process.send_signal(signal.SIGCONT)
        # Cut off from etcd, an aggregator still hears its clients.
        self.network.cut(host, MEMBERS if kind == "cut from etcd" else None)
        return lambda: self.network.mend(host)


@pytest.fixture
def site(make_cluster, tmp_path):
    try:
        network = Star(MEMBERS + HEADS)
    except PermissionError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"network namespaces need root: {error}")
    with network.on(network.HUB):
        yield (made := Site(network, make_cluster, tmp_path / "etcd"))
    for member in made.members.values():
        member.kill()
    network.close()


def test_no_promise_is_broken_whatever_fails(site, open_client):
    seed = os.environ.get("GPUROLL_CHAOS_SEED", "1")
    draw, history, terms, faults = random.Random(seed), race.History(), set(), 0
    racers = [race.Racer(open_client(site.addresses[::1 - 2 * (i % 2)], insecure=True, timeout=2),
                         history, i) for i in range(5)]
    asker = racers.pop()

    def leader():
        found = eventually(lambda: (news := race.until_answered(asker.client.leader)).name and news)
        terms.add(found.term)
        return found.endpoint.split("/")[-1].split(":")[0]

    with ThreadPoolExecutor(len(racers)) as pool:
        end_race = race.start_race(pool, racers, seed)
        try:
            deadline = time.monotonic() + int(os.environ.get("GPUROLL_CHAOS_SECONDS", 35))
            while time.monotonic() < deadline or len(terms) < 3:
                before = len(history.grants)
                eventually(lambda: len(history.grants) > before + 5)
                hosts = {draw.choice([leader()] * 3 + HEADS + MEMBERS)
                         for _ in range(draw.randint(1, 3))}
                mends = [site.fail(draw.choice(["kill", "stop", "cut", "cut from etcd"]), host)
                         for host in sorted(hosts)]
                faults += len(mends)
                time.sleep(draw.uniform(0.5, 5))
                for mend in mends:
                    mend()
        finally:
            end_race()

    # What a new leader reads from etcd is what counts.
    for host in HEADS:
        site.fail("kill", host)
    site.start(HEADS[0])
    eventually(lambda: race.until_answered(asker.client.leader).leading)
    asker.list()
    for racer in racers:
        for grant in list(racer.held):
            racer.release(grant)
    print(f"seed {seed}: {faults} faults, {len(terms)} terms, {len(history.grants)} claims")
    assert race.check(history) == []
    assert not race.until_answered(asker.client.claims).claims


class Delay(socketserver.ThreadingTCPServer):
    """A slow network between one aggregator and etcd. While it is `stalled` nothing gets through,
    and transactions are kept to arrive later. `alter` rewrites each of them."""

    daemon_threads = True

    def __init__(self, member, alter):
        super().__init__((member.host, 0), DelayedConnection)
        self.member, self.alter, self.stalled, self.kept = member, alter, False, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        pass  # Either side may hang up.

    def deliver(self):
        for body in self.kept:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"{self.member.url}/v3/kv/txn", body).read()


class DelayedConnection(socketserver.StreamRequestHandler):
    def pass_answers(self, etcd):
        try:
            while data := etcd.recv(65536):
                self.connection.sendall(data)
        except OSError:
            pass

    def handle(self):
        with socket.create_connection((self.server.member.host, 12379)) as etcd:
            threading.Thread(target=self.pass_answers, args=[etcd], daemon=True).start()
            while line := self.rfile.readline():
                body = self.rfile.read(int(parse_headers(self.rfile).get("Content-Length", 0)))
                if b"/txn" in line and b"VERSION" in body:
                    body = json.dumps(self.server.alter(json.loads(body))).encode()
                    if self.server.stalled:
                        self.server.kept.append(body)
                if not self.server.stalled:
                    etcd.sendall(b"%sHost: etcd\r\nContent-Length: %d\r\n\r\n%s" %
                                 (line, len(body), body))


def without_the_term(transaction):
    return transaction | {"compare": [c for c in transaction["compare"] if c["target"] != "CREATE"]}


@pytest.mark.parametrize("alter", [dict, without_the_term])
def test_only_the_terms_compare_stops_a_late_write(make_cluster, tmp_path, open_client, alter):
    both = Elected(make_cluster, tmp_path / "etcd")
    first, second = both.heads
    delay, history = Delay(both.etcd, alter), race.History()
    try:
        both.daemons[first] = first.aggregator(
            both.settings().replace(":12379", f":{delay.server_address[1]}"))
        both.wait_for_leader(first)
        both.start(second)
        both.start_nodes()
        both.wait_for_free(first, 16)
        racer = race.Racer(open_client(both.addresses), history, "racer")
        racer.claim("gpu:1")
        delay.stalled = True
        racer.claim("gpu:1")  # The first aggregator writes it, and the second grants it.
        assert delay.kept and second.ask("status")["authority"]
        delay.deliver()

        both.daemons[second].kill()
        both.start(second)
        both.wait_for_leader(second)
        racer.list()
    finally:
        delay.shutdown()
        both.etcd.kill()
    assert len(history.grants) == 2 and history.listings
    assert ["granted twice" in each for each in race.check(history)] == [True] * (alter is not dict)


def test_the_check_finds_each_kind_of_fault():
    def faults(*grants, **others):
        return " ".join(race.check(race.History(list(grants), **others)))

    first = race.Grant("a", {"g0"}, 5, asked=0, granted=1, release_asked=4, released=5)
    assert not faults(first, race.Grant("b", {"g0"}, 6, 2, 4.5))
    assert "granted twice" in faults(first, race.Grant("b", {"g0"}, 6, 2, 3))
    assert "out of order" in faults(first, race.Grant("b", {"g1"}, 4, 2, 3))
    assert "claim a was lost" in faults(first, listings=[(2, 3, {"b": {"g1"}})])
    assert "claim a was lost" in faults(first, missed=["a"])
    assert "release of a was lost" in faults(first, listings=[(6, 7, {"a": {"g0"}})])
