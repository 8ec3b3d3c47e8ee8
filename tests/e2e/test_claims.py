"""Claims, and Slurm's own allocation cases."""

import itertools
import json
import re
import shutil
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
import zmq
from google.protobuf import json_format

from fake_nvml import COMPUTE, LIBRARY, processes
from harness import FIXTURES, eventually, run
from machine import write
from peers import REPORTS, Peers
from test_library import call

CASES = json.loads((FIXTURES / "slurm" / "alloc_cases.json").read_text())


def claim(cluster, gres, *args, status=0):
    reply = cluster.ask("claim", "--gres", gres, *args, status=status)
    return reply.get("claim") or reply["fit"]


def held(cluster):
    return [c["id"] for c in cluster.ask("claims")["claims"]]


def connect(cluster):
    sock = zmq.Context.instance().socket(zmq.REQ)
    sock.linger, sock.rcvtimeo = 0, 10000
    sock.connect(cluster.queries_endpoint)
    return sock


def reclaim(cluster, pb, lost):
    request = pb.Request()
    request.claim.owner = lost["owner"]
    json_format.ParseDict(
        {key: lost[key] for key in ("id", "places", "fence", "ttl_ms")}, request.claim.lost)
    with connect(cluster) as sock:
        sock.send(request.SerializeToString())
        return pb.Reply.FromString(sock.recv()).claim


def as_slurm_gave(job_gres):
    """The indexes and shares in `shard:3(0/4,3/4)` or `gpu:t4:1(IDX:1)`."""
    if "IDX" in job_gres:
        return [int(re.search(r"IDX:(\d+)\)", job_gres)[1])], []
    counts = list(map(int, re.findall(r"(\d+)/", job_gres)))
    return [i for i, count in enumerate(counts) if count], [count for count in counts if count]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_slurms_outcome_at_every_step(cluster, machine, tmp_path, case):
    n_gpus = sum(map(int, re.findall(r"gpu:(?:\w+:)?(\d+)\b", case["gres"])))
    machine.cpus([[0, core] for core in range(8)])
    machine.process(1, "systemd")  # So that it can be seen that nothing has a GPU open.
    for minor in range(n_gpus):
        machine.nvidia(f"0000:0{minor + 1}:00.0", minor)
    write(tmp_path / "gres.conf", case["gres_conf"])
    write(tmp_path / "slurm.conf", f"GresTypes=gpu,shard,mps\nNodeName=n1 Gres={case['gres']}\n"
          f"SelectTypeParameters=CR_Core,{case['select_param'] or ''}")
    cluster.aggregator(
        "", "--gres-conf", tmp_path / "gres.conf", "--slurm-conf", tmp_path / "slurm.conf"
    )
    cluster.agent("n1", machine, interval="5s")
    largest = max(row.get("shares", {}).get("total", 0) for row in cluster.wait_for_gpus(n_gpus))

    for step in case["steps"]:
        verdict = step["result"].replace("granted", "fits")
        name, *_, count = step["request"].split(":")
        if (
            name != "gpu"
            and int(count) > largest
            and case["select_param"] != "MULTIPLE_SHARING_GRES_PJ"
        ):
            verdict = "never"
        status = int(verdict != "fits")
        fit = cluster.ask("fit", "--gres", step["request"], status=status)
        assert fit["verdict"] == verdict, step
        granted = claim(cluster, step["request"], status=status)
        for place in [*fit["fits"], granted] * (not status):
            assert (place["indexes"], place["shares"]) == as_slurm_gave(step["job_gres"]), step


def test_the_life_of_a_claim(cluster, pair):
    first = claim(cluster, "shard:3", "--key", "k")
    assert (first["node"], first["indexes"], first["shares"]) == ("n1", [0], [3])
    assert claim(cluster, "shard:3", "--key", "k")["id"] == first["id"]
    assert "something else" in cluster.cli("claim", "--gres", "gpu", "--key", "k", status=2).stderr
    second = claim(cluster, "gpu")
    assert second["fence"] > first["fence"] and second["shares"] == []
    assert claim(cluster, "shard:2", status=1)["verdict"] == "busy"

    rows = cluster.wait_for_states("shared", "allocated")
    assert [(h["claim"], h.get("shares"), "job" in h) for r in rows for h in r["holders"]] == [
        (first["id"], 3, False), (second["id"], None, False)]
    assert (cluster.ask("free")["whole"], cluster.ask("free")["shard"]) == (0, 1)
    assert cluster.ask("users")["users"][0]["jobs"] == 2
    for command in ["claims"], ["gpus", "--csv"], ["node", "n1"], ["events"], ["job", first["id"]]:
        assert first["id"] in cluster.cli(*command).stdout
    assert (
        cluster.ask("claims", "-u", "nobody")["claims"]
        == cluster.ask("claims", "-w", "n2")["claims"]
        == []
    )

    assert cluster.ask("renew", first["id"], "--ttl", "1h")["claim"]["expires_in_ms"] == 3600000
    cluster.cli("release", second["id"])
    cluster.cli("release", second["id"], status=1)
    cluster.cli("renew", second["id"], status=1)
    assert held(cluster) == [first["id"]]
    cluster.cli("renew", first["id"], "--ttl", "100ms")
    assert claim(cluster, "gpu:2", "--wait", "20s")["indexes"] == [0, 1]


def test_the_library(cluster, pair):
    granted, again, listed = call(
        cluster.address, *["claim fit.gres gpu key k -- claim.id"] * 2, "claims -- claims"
    )
    assert granted == again and listed == "0 [1]"
    assert call(
        cluster.address, *[f"release id {granted[2:]} key r"] * 2, f"release id {granted[2:]}"
    )[1:] == ["0", f"2 there is no claim '{granted[2:]}'; it may have expired"]


def test_several_nodes_are_granted_whole_or_not_at_all(cluster, pair, machine):
    cluster.agent("n2", machine, interval="2s")
    cluster.wait_for_gpus(4)
    claim(cluster, "shard", "-w", "n2")
    assert claim(cluster, "gpu:2", "--nodes", 2, status=1)["nodes_fitting"] == 1
    assert len(held(cluster)) == 1
    places = claim(cluster, "gpu", "--nodes", 2)["places"]
    assert [(p["node"], p["indexes"]) for p in places] == [("n1", [0]), ("n2", [1])]


def test_a_silent_node_keeps_its_claims_and_gets_no_more(cluster, pair):
    kept = claim(cluster, "shard")["id"]
    pair.agent.kill()
    assert cluster.wait_for_states("stale", "stale")[0]["holders"][0]["claim"] == kept
    assert claim(cluster, "shard", status=1)["rejected"] == [{"reason": "stale", "count": 1}]
    cluster.cli("renew", kept)


def test_a_lease_waits_for_a_silent_node_and_for_no_other(cluster, pair, machine):
    other = cluster.agent("n2", machine, interval="100ms")
    eventually(lambda: cluster.ask("free")["whole"] == 4)
    kept = claim(cluster, "gpu", "--nodes", 2, "--ttl", "1500ms")["id"]
    other.process.send_signal(signal.SIGSTOP)
    eventually(lambda: cluster.ask("claims")["claims"][0]["lapsed_nodes"] == ["n1"])
    assert cluster.wait_for_states("free", "free", "stale", "stale")[2]["holders"]
    other.process.send_signal(signal.SIGCONT)
    cluster.wait_for_states("free", "free", "allocated", "free")
    assert "lapsed on n1" in cluster.cli("renew", kept).stderr

    other.kill()
    eventually(lambda: cluster.ask("claims")["claims"][0]["expires_in_ms"] == 0)
    cluster.cli("forget", "n2")
    assert held(cluster) == []


def test_a_lost_claim_gets_its_own_gpu_or_none(cluster, pair, pb):
    def refusal():
        return reclaim(cluster, pb, lost).fit.rejected[0].reason

    first, lost = claim(cluster, "gpu"), claim(cluster, "gpu")
    cluster.cli("release", lost["id"])
    rival = claim(cluster, "shard")
    assert refusal() == "claimed"
    for ended in first, rival:
        cluster.cli("release", ended["id"])
    cluster.cli("disable", "n1:1")
    assert refusal() == "disabled"
    cluster.cli("enable", "n1")
    pair.agent.kill()
    cluster.wait_for_states("stale", "stale")
    again = reclaim(cluster, pb, lost).claim
    assert list(again.indexes) == [1] and again.fence > rival["fence"]
    cluster.cli("forget", "n1")
    assert refusal() == "unknown"


def test_a_lost_claim_is_granted_over_its_own_work_only(cluster, nvml, machine, pb):
    machine.write("etc/passwd", "user2:x:4242:4242::/:/bin/sh")
    machine.process(4301)
    nvml.add("0000:03:00.0")
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("free")
    lost = claim(cluster, "gpu")
    cluster.cli("release", lost["id"])
    nvml.set(0, {COMPUTE: processes((4301, 2**31))})
    cluster.wait_for_states("occupied")
    assert reclaim(cluster, pb, lost | {"owner": "user1"}).fit.rejected[0].reason == "occupied"
    assert reclaim(cluster, pb, lost | {"owner": "user2"}).claim.fence > lost["fence"]


def test_a_repeated_key_takes_the_new_lease(cluster, pair):
    first = claim(cluster, "gpu", "--key", "k")
    assert claim(cluster, "gpu", "--key", "k", "--ttl", "1h")["id"] == first["id"]
    pair.aggregator.kill()
    cluster.aggregator()
    assert cluster.ask("claims")["claims"][0]["ttl_ms"] == 3600000


def test_more_shares_under_claims_do_not_overbook_the_card(cluster, pair):
    for _ in range(3):
        claim(cluster, "shard")
    cluster.config.write_text("sharing = ({ shard = 8; });")
    pair.aggregator.reload()
    assert "1 of 4 shares" in cluster.findings()["claim-shares-changed"]["message"]
    assert cluster.ask("free")["shard"] == 2 + 8


@pytest.mark.parametrize("claimed", [True, False])
def test_a_gpu_under_a_new_host_name_is_not_granted_again(cluster, nvml, claimed):
    nvml.add("0000:03:00.0")
    aggregator = cluster.aggregator()
    agent = nvml.agent(cluster, interval="200ms")
    cluster.wait_for_states("free")
    if claimed:
        undo = "release", claim(cluster, "gpu")["id"]
    else:
        cluster.cli("disable", "n1:0")
        undo = "enable", "n1"
    agent.kill()
    cluster.agent("n2", nvml.machine, "--nvml", LIBRARY, env=nvml.env)
    for _ in range(2):
        cluster.wait_for_states("stale", "allocation_unknown")
        assert "on n1" in cluster.findings()["gpu-renamed"]["message"]
        claim(cluster, "gpu", status=1)
        aggregator.kill()
        aggregator = cluster.aggregator()
    cluster.cli(*undo)
    cluster.wait_for_states("stale", "free")


@pytest.mark.parametrize("identity", [None, FIXTURES / "compat/identity-1"])
def test_a_card_without_a_uuid_is_recognised_under_a_new_name(cluster, machine, identity):
    machine.amd("0000:03:00.0")
    state = cluster.folder / "n1"
    if identity:
        state.mkdir()
        shutil.copy(identity, state / "identity")
    cluster.aggregator()
    agent = cluster.agent("n1", machine)
    [gpu] = cluster.wait_for_states("free")
    assert "uuid" not in gpu["device"]
    held = claim(cluster, "gpu")
    agent.kill()
    cluster.start("gpuroll-agent", "-a", cluster.address, "--node", "n2", "--sysroot", machine,
                  "--state-dir", state, "--interval", "200ms", ready="reporting as")
    cluster.agent("other", machine)
    cluster.wait_for_states("stale", "allocation_unknown", "free")
    cluster.cli("release", held["id"])
    cluster.wait_for_states("stale", "free", "free")
    assert not identity or (state / "identity").read_bytes() == identity.read_bytes()


def test_the_agent_of_a_running_machine_names_its_kernel(cluster, pb, connect):
    import gpuroll_report_pb2
    endpoint = f"tcp://{cluster.host}:17700"
    cluster.start("gpuroll-agent", "--publish", endpoint, "--state-dir", cluster.folder / "n1",
                  "-a", cluster.address, "--interval", "20ms", ready="reporting as")
    subscriber = connect(zmq.SUB, endpoint, subscribe=b"inventory/")
    inventory = gpuroll_report_pb2.Inventory.FromString(subscriber.recv_multipart()[1])
    assert inventory.boot_id == Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def test_two_agents_on_one_machine_grant_a_card_once(cluster, pb, connect):
    cluster.aggregator("")
    peers = Peers(cluster, pb, connect)
    reporter, began, sequence = peers.open(REPORTS), {}, itertools.count(1)

    def report(*nodes):
        for node in nodes:
            if node not in began:
                began[node] = time.monotonic()
                reporter.send_multipart(peers.inventory(node, boot_id="one kernel"))
            reporter.send_multipart(peers.load(
                node, sequence=next(sequence),
                uptime_ms=int((time.monotonic() - began[node]) * 1000)))
        return [gpu.get("reason", gpu["state"]) for gpu in cluster.gpus()]

    eventually(lambda: report("z") == ["free"])
    eventually(lambda: report("z", "a") == ["allocation_unknown", "free"])
    assert "by z" in cluster.findings()["gpu-doubled"]["message"]
    claim(cluster, "gpu", "-N", "2", status=1)
    assert claim(cluster, "gpu")["node"] == "z"
    claim(cluster, "gpu", status=1)


def test_machines_that_share_a_uuid_both_grant(cluster, nvml):
    nvml.add("0000:03:00.0")
    cluster.aggregator()
    nvml.agent(cluster, interval="200ms")
    cluster.wait_for_states("free")
    claim(cluster, "gpu")
    cluster.agent("n2", nvml.machine, "--nvml", LIBRARY, env=nvml.env)
    cluster.wait_for_states("allocated", "free")
    assert claim(cluster, "gpu")["node"] == "n2"


def test_a_lease_outlasts_a_restart_and_a_stall(cluster, pair):
    kept = claim(cluster, "gpu", "--ttl", "3s")["id"]
    pair.aggregator.process.send_signal(signal.SIGSTOP)
    time.sleep(3.2)
    pair.aggregator.process.send_signal(signal.SIGCONT)
    cluster.cli("renew", kept)
    pair.aggregator.kill()
    cluster.aggregator('claim_grace = "1h";')
    assert cluster.ask("claims")["claims"][0]["expires_in_ms"] > 3500000


def test_capacity_that_shrinks_is_a_finding(cluster, pair):
    kept = claim(cluster, "shard:3")["id"]
    for kind, words in ("shard", "has 2 shares, with 3 claimed"), ("mps", "has no shard"):
        cluster.config.write_text(f"sharing = ({{ {kind} = 2; }});")
        pair.aggregator.reload()
        assert words in cluster.findings()["claim-over-capacity"]["message"]
        assert held(cluster) == [kept]
        assert cluster.ask("fit", "--gres", kind)["fits"][0]["indexes"] == [1]


def test_a_card_divided_under_a_claim_is_not_given_out_again(cluster, nvml):
    nvml.add("0000:03:00.0")
    cluster.aggregator()
    nvml.agent(cluster, interval="500ms")
    cluster.wait_for_states("free")
    old = claim(cluster, "gpu")["id"]
    cluster.control("n1", "pause")
    nvml.divide(0, {0: (1, 0, "1g.10gb", {})})
    cluster.control("n1", "resume")
    cluster.wait_for_states("allocation_unknown")
    assert "is gone" in cluster.findings()["claim-over-capacity"]["message"]
    cluster.cli("release", old)
    cluster.wait_for_states("free")


def test_disable_and_enable(cluster, pair):
    kept = claim(cluster, "shard")["id"]
    assert cluster.ask("disable", "n1:0", "--reason", "fan noise")["targets"] == ["n1/0000:03:00.0"]
    pair.aggregator.kill()
    cluster.aggregator()
    row = cluster.wait_for_states("disabled", "free")[0]
    assert (row["disabled_reason"], row["holders"][0]["claim"]) == ("fan noise", kept)
    assert "fan noise" in cluster.findings()["gpu-disabled"]["message"]
    assert claim(cluster, "shard")["indexes"] == [1]

    cluster.cli("disable", "n[1]")
    cluster.wait_for_states("disabled", "disabled")
    assert "all of n1" in cluster.cli("enable", "n1/0000:03:00.0", status=3).stderr
    assert len(cluster.ask("enable", "n1")["targets"]) == 2
    cluster.wait_for_states("shared", "shared")
    assert cluster.cli("enable", "n1:1").stdout == "enabled nothing\n"
    for target in "n2", "n1:2", "n1/0000:09:00.0":
        cluster.cli("disable", target, status=1)


def test_only_the_authority_grants(make_cluster, machine):
    authority, other = make_cluster(), make_cluster()
    machine.amd("0000:03:00.0")
    running = authority.aggregator("authority = true;")
    other.aggregator()
    authority.agent("n1", machine, "-a", other.address, interval="1s")
    authority.wait_for_states("free")
    other.wait_for_states("allocation_unknown")
    assert other.ask("free")["whole"] == 0 and "not the authority" in other.cli("status").stdout
    assert "not the authority" in other.cli("claim", "--gres", "gpu", status=3).stderr
    assert "not the authority" in other.cli("disable", "n1", status=3).stderr
    assert "'typo'" in authority.cli("disable", "n1,typo", status=1).stderr
    claim(authority, "gpu")

    running.kill()
    both = ["-a", authority.address, "-a", other.address, "--timeout", "2s"]
    assert "no answer" in run("gpuroll", "claims", *both, status=3).stderr
    run("gpuroll", "status", *both)


def test_slurm_is_the_only_authority_on_its_nodes(cluster, tmp_path):
    write(tmp_path / "slurm.conf", "GresTypes=gpu")
    cluster.aggregator(
        "", "--slurm", "--slurm-conf", tmp_path / "slurm.conf", env={"PATH": "/nonexistent"}
    )
    assert "Slurm is the only authority" in cluster.cli("claim", "--gres", "gpu", status=3).stderr
    assert [f["code"] for f in cluster.ask("problems")["findings"]] == ["slurm-unreachable"]


def test_a_renamed_node_keeps_its_claims_and_what_is_disabled(cluster, machine, tmp_path):
    def name_it(name):
        write(slurm_conf, f"GresTypes=gpu\nNodeName={name} NodeHostname=n1 Gres=gpu:2")

    def is_called(name):
        eventually(
            lambda: [(row["node"], row.get("reason", row["state"])) for row in cluster.gpus()]
            == [(name, "allocated"), (name, "disabled")]
        )
        assert [(c["id"], c["node"]) for c in cluster.ask("claims")["claims"]] == [(first, name)]

    for minor in range(2):
        machine.nvidia(f"0000:0{minor + 1}:00.0", minor)
    machine.process(1, "systemd")
    write(gres_conf := tmp_path / "gres.conf", "Name=gpu File=/dev/nvidia[0-1]")
    files = ["--slurm-conf", slurm_conf := tmp_path / "slurm.conf", "--gres-conf", gres_conf]
    name_it("g1")
    aggregator = cluster.aggregator("", *files)
    cluster.agent("n1", machine, interval="500ms")
    cluster.wait_for_states("free", "free")
    first = claim(cluster, "gpu")["id"]
    cluster.cli("disable", "g1:1")
    name_it("g2")
    aggregator.reload()
    is_called("g2")

    cluster.cli("renew", first, "--ttl", "1h")  # All before it is then on disk.
    aggregator.kill()
    name_it("g3")
    cluster.aggregator("", *files)
    is_called("g3")
    cluster.cli("release", first)
    cluster.wait_for_states("free", "disabled")


class Racer(threading.Thread):
    """Claims, holds and releases, repeating each request until it is answered."""

    def __init__(self, number, race):
        super().__init__()
        self.number, self.race, self.failure = number, race, None

    def ask(self, **query):
        pb = self.race.pb
        while not self.race.over.is_set():
            with self.race.context.socket(zmq.REQ) as socket:
                socket.linger = 0
                socket.connect(self.race.endpoint)
                socket.send(pb.Request(**query).SerializeToString())
                if socket.poll(700):
                    return pb.Reply.FromString(socket.recv())
        raise TimeoutError

    def take_turn(self, turn):
        gres = "gpu:1" if (self.number + turn) % 7 == 0 else f"shard:{1 + (self.number + turn) % 3}"
        reply = self.ask(
            claim={"fit": {"gres": gres}, "key": f"{self.number}-{turn}", "ttl_ms": 600000}
        )
        assert not reply.HasField("error"), reply.error.message
        if not reply.claim.HasField("claim"):
            return time.sleep(0.1)
        self.race.hold(granted := reply.claim.claim)
        time.sleep(0.02 * (turn % 10))
        listed = self.ask(claims={}).claims.claims
        check_capacity(listed)
        assert granted.id in [c.id for c in listed], "an acknowledged claim is missing"
        self.race.let_go(granted)
        self.ask(release={"id": granted.id})

    def run(self):
        try:
            for turn in range(1000000):
                self.take_turn(turn)
        except TimeoutError:
            pass
        except AssertionError as failure:
            self.failure = failure


def check_capacity(claims):
    used = Counter()
    for one in claims:
        for index, shares in zip(one.indexes, one.shares or [4]):
            used[index] += shares
    assert max(used.values(), default=0) <= 4, "a GPU is over capacity, or both whole and shared"


class Race:
    def __init__(self, pb, endpoint):
        self.pb, self.endpoint, self.context = pb, endpoint, zmq.Context()
        self.over, self.lock, self.held, self.fences = threading.Event(), threading.Lock(), {}, []

    def hold(self, granted):
        with self.lock:
            self.held[granted.id] = granted
            self.fences.append(granted.fence)
            check_capacity(self.held.values())

    def let_go(self, granted):
        with self.lock:
            del self.held[granted.id]


def test_fifty_clients_race_for_sixteen_shards_through_crashes(cluster, machine, pb):
    for bus in range(4):
        machine.amd(f"0000:0{bus + 3}:00.0")
    aggregator = cluster.aggregator()
    cluster.agent("n1", machine, interval="1s")
    cluster.wait_for_gpus(4)

    race = Race(pb, cluster.queries_endpoint)
    racers = [Racer(number, race) for number in range(50)]
    for racer in racers:
        racer.start()
    try:
        for crash in range(8):
            goal = len(race.fences) + 10 + 3 * crash
            eventually(lambda: len(race.fences) >= goal or any(r.failure for r in racers))
            aggregator.kill()
            aggregator = cluster.aggregator()
    finally:
        race.over.set()
        for racer in racers:
            racer.join()
        race.context.term()
    assert [racer.failure for racer in racers if racer.failure] == []
    assert len(set(race.fences)) == len(race.fences) and set(race.held) <= set(held(cluster))
