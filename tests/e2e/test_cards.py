"""Claims, `disable` and the lock of `run` go by the cards, and not by names or addresses."""

import shutil
import signal
import sqlite3
import subprocess
import time
import uuid
from contextlib import closing

import pytest
import zmq
from google.protobuf import json_format

from fake_nvml import COMPUTE, LIBRARY, FakeNvml, processes
from harness import ENV, FIXTURES, PATIENCE, PORT, command_line, eventually
from machine import GIB, Machine, nvidia_uuid
from peers import REPORTS, Peers, devices
from relay import Relay
from test_claims import claim, held
from test_run_lifetime import state

WHOLE, SHARD, BOOKING = ("--gres", "gpu"), ("--gres", "shard"), ("--mem", "1G")


@pytest.fixture
def start(cluster):
    """Starts a run whose command prints its pid, and ends when it has read a line."""
    started = []

    def start_run(*args, address=cluster.address, state_dir=cluster.folder / "n1"):
        started.append(subprocess.Popen(
            command_line("gpuroll", ["run", "-a", address, "--state-dir", state_dir, *args, "--",
                                     "sh", "-c", "echo $$; read line"]),
            env=ENV, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            stderr=subprocess.PIPE))
        return started[-1]

    yield start_run
    for job in started:
        with job:
            job.kill()


def pid_of(job):
    return int(job.stdout.readline())


def wait_for_line(job, text):
    assert any(text in line for line in job.stderr)


def finish(job):
    job.communicate("\n", PATIENCE)
    return job.returncode


def boot(cluster, folder, minors, node="n1"):
    """Starts an agent on a machine that has the cards with these minors, in this order."""
    nvml = FakeNvml(Machine(folder), folder / "nvml")
    for slot, minor in enumerate(minors):
        nvml.add(f"0000:0{slot + 1}:00.0", minor=minor)
    return cluster.agent(node, nvml.machine, "--nvml", LIBRARY, env=nvml.env)


def take(cluster, how):
    """Takes the first GPU of n1, and gives the command that undoes it."""
    if how == "claim":
        return "release", claim(cluster, "gpu", "--ttl", "1h")["id"]
    return "enable", *cluster.ask("disable", how)["targets"]


@pytest.mark.parametrize("how", ["claim", "n1:0", "n1"])
@pytest.mark.parametrize("has_uuid", [True, False])
def test_a_card_stays_taken_when_its_old_node_is_forgotten(cluster, machine, how, has_uuid):
    for slot in 3, 4:
        machine.amd(f"0000:0{slot}:00.0", files={"unique_id": f"a{slot}"} if has_uuid else {})
    aggregator, agent = cluster.aggregator(), cluster.agent("n1", machine)
    cluster.wait_for_states("free", "free")
    undo = take(cluster, how)
    agent.kill()
    cluster.cli("forget", "n1")
    aggregator.kill()
    cluster.aggregator()
    if not has_uuid:
        (cluster.folder / "n1").rename(cluster.folder / "n2")
    cluster.agent("n2", machine)
    cluster.wait_for_states("allocation_unknown", "allocation_unknown" if how == "n1" else "free")
    assert "on n1" in cluster.findings()["gpu-renamed"]["message"]
    cluster.cli(*undo)
    cluster.wait_for_states("free", "free")


def test_the_store_says_which_cards_are_taken(cluster, tmp_path):
    """The fixture has a claim on the first card and has the second disabled, but knows no node."""
    with closing(sqlite3.connect(cluster.folder / "aggregator.db")) as store:
        store.executescript((FIXTURES / "compat/store-1-cards.sql").read_text())
    cluster.aggregator()
    boot(cluster, tmp_path / "machine", [2, 1, 0], node="n2")
    cluster.wait_for_states("free", "allocation_unknown", "allocation_unknown")


def test_a_card_stays_claimed_when_another_machine_gets_its_nodes_name(cluster, tmp_path):
    cluster.aggregator()
    agent = boot(cluster, tmp_path / "first", [0])
    cluster.wait_for_states("free")
    mine = claim(cluster, "gpu", "--ttl", "1h")
    agent.stop()
    boot(cluster, tmp_path / "other", [1])
    eventually(lambda: cluster.gpus()[0]["device"]["uuid"] == nvidia_uuid(1))
    boot(cluster, tmp_path / "again", [0], node="n2")
    cluster.wait_for_states("allocated", "allocation_unknown")
    cluster.cli("release", mine["id"])
    cluster.wait_for_states("free", "free")


def test_claims_and_disable_follow_their_cards_to_other_addresses(cluster, tmp_path):
    aggregator, agent = cluster.aggregator(), boot(cluster, tmp_path / "m", [0, 1, 2, 3])
    cluster.wait_for_states(*["free"] * 4)
    for minor in 0, 1:
        assert claim(cluster, "gpu", "--ttl", "1h")["places"][0]["uuids"] == [nvidia_uuid(minor)]
    cluster.cli("disable", "n1:2")
    first, second = held(cluster)
    taken = {0: [first], 1: [second], 2: "disabled", 3: []}

    def cards():
        return [(row["device"].get("uuid"),
                 row.get("reason") or [h["claim"] for h in row["holders"]])
                for row in cluster.gpus() if row.get("reason") != "lost"]

    # In the second order, the first claim's card has gone and the second's has its address.
    for number, minors in enumerate([[3, 2, 1, 0], [2, 3, 4, 1], [0, 1, 3, 2]]):
        agent.stop()
        agent = boot(cluster, tmp_path / f"m{number}", minors)
        wanted = [(nvidia_uuid(minor), taken.get(minor, [])) for minor in minors]
        eventually(lambda: cards() == wanted)
        assert ("claim-over-capacity" in cluster.findings()) == (0 not in minors)
        aggregator.stop()
        aggregator = cluster.aggregator()
        eventually(lambda: cards() == wanted)


def test_a_run_takes_its_card_back_at_its_new_address(cluster, tmp_path, start):
    cluster.aggregator()
    agent = boot(cluster, tmp_path / "before", [0, 1])
    cluster.wait_for_states("free", "free")
    job = start(*WHOLE, "--ttl", "2s")
    pid_of(job)
    agent.stop()
    boot(cluster, tmp_path / "after", [1, 0])
    cluster.wait_for_states("free", "allocated")
    cluster.cli("release", *held(cluster))
    wait_for_line(job, "took its GPUs back")
    assert cluster.ask("claims")["claims"][0]["places"][0]["uuids"] == [nvidia_uuid(0)]
    assert pid_of(start(*WHOLE)) and finish(job) == 0


@pytest.mark.parametrize("earlier, later, agent", [
    ([WHOLE], SHARD, "n1"), ([SHARD, SHARD], WHOLE, "n1"), ([WHOLE], BOOKING, "n1"),
    ([BOOKING], WHOLE, "n1"), ([WHOLE], WHOLE, "none")])
def test_commands_that_are_cut_off_are_paused_for_one_that_cannot_share(
        cluster, running, start, earlier, later, agent):
    running(1)
    with closing(Relay(cluster, PORT + 10)) as relay:
        pids = [pid_of(start(*request, "--ttl", "1s", "--node", "n1", address=relay.address,
                             state_dir=cluster.folder / agent)) for request in earlier]
        relay.open = False
        eventually(lambda: not held(cluster))
        assert "T" not in map(state, pids)
        pid_of(start(*later))
        assert set(map(state, pids)) == {"T"}


@pytest.mark.parametrize("earlier, later, agent", [
    (WHOLE, SHARD, "n1"), (SHARD, WHOLE, "n1"), (WHOLE, WHOLE, "none")])
def test_a_release_does_not_give_a_working_commands_gpu_to_a_waiter(
        cluster, running, start, earlier, later, agent):
    running(1)
    job = start(*earlier, "--node", "n1", state_dir=cluster.folder / agent)
    pid_of(job)
    waiter = start(*later, "--wait", "1m")
    wait_for_line(waiter, "in the queue")
    cluster.cli("release", *held(cluster))
    wait_for_line(job, "took its GPUs back")
    assert finish(job) == 0 and pid_of(waiter)


def test_two_agents_with_an_aggregator_each_do_not_share_a_card(
        cluster, make_cluster, pb, connect, start):
    """Other tests run on this kernel too, so the card has a UUID of its own."""
    clusters, card = (cluster, make_cluster()), f"GPU-{uuid.uuid4()}"
    for each in clusters:
        each.aggregator("")
        peers = Peers(each, pb, connect)
        reporter = peers.open(REPORTS)
        reporter.send_multipart(peers.inventory(
            "n1", boot_id="one kernel", agent_id=each.host, devices=devices(1, uuid=card)))
        reporter.send_multipart(peers.load("n1"))
        each.wait_for_states("free")
    first = start(*WHOLE, "--node", "n1")
    pid_of(first)
    second = start(*WHOLE, "--node", "n1", address=clusters[1].address)
    wait_for_line(second, "an earlier run")
    assert finish(first) == 0 and pid_of(second)


def back_up(cluster):
    with closing(sqlite3.connect(cluster.folder / "aggregator.db")) as store, \
            closing(sqlite3.connect(cluster.folder / "backup")) as backup:
        store.backup(backup)


def restore(cluster, aggregator):
    aggregator.stop()
    shutil.copy(cluster.folder / "backup", cluster.folder / "aggregator.db")
    return cluster.aggregator()


def test_runs_bring_back_all_of_a_claim_that_a_backup_lacks(cluster, machine, start):
    for slot in range(3):
        machine.amd(f"0000:0{slot + 1}:00.0")
    aggregator = cluster.aggregator()
    cluster.agent("n1", machine)
    cluster.wait_for_states("free", "free", "free")
    back_up(cluster)
    mine = claim(cluster, "gpu:3", "--ttl", "8h", "--note", "thesis")
    time.sleep(1)
    jobs = [start("--claim", mine["id"], *WHOLE) for _ in range(3)]
    assert all(map(pid_of, jobs))
    jobs[2].send_signal(signal.SIGSTOP)
    aggregator = restore(cluster, aggregator)
    eventually(lambda: held(cluster))
    [back] = cluster.ask("claims")["claims"]
    for key in "id", "places", "ttl_ms", "note", "owner":
        assert back[key] == mine[key]
    assert back["fence"] > mine["fence"]
    assert 7 * 3600_000 < back["expires_in_ms"] <= 8 * 3600_000 - 1000
    assert finish(jobs[0]) == finish(jobs[1]) == 0 and held(cluster) == [mine["id"]]

    # A run that slept through it all must not undo a release.
    cluster.cli("release", mine["id"])
    jobs[2].send_signal(signal.SIGCONT)
    wait_for_line(jobs[2], "took its GPUs back")
    assert [len(found["indexes"]) for found in cluster.ask("claims")["claims"]] == [1]


def test_a_lost_claim_comes_back_once_and_only_for_its_owner(cluster, pair, pb, connect):
    back_up(cluster)
    mine = claim(cluster, "gpu:2", "--ttl", "1h")
    restore(cluster, pair.aggregator)
    queries = connect(zmq.REQ, cluster.queries_endpoint)

    def take_back(owner=mine["owner"], **changes):
        request = pb.Request(claim={"owner": owner})
        for field in request.claim.lost, request.claim.lost_whole:
            json_format.ParseDict(mine | changes, field)
        queries.send(request.SerializeToString())
        return pb.Reply.FromString(queries.recv())

    assert "id is not" in take_back(id="../x").error.message
    assert "a lease lasts" in take_back(ttl_ms=2**62).error.message
    first, again = take_back().claim.claim, take_back().claim.claim
    assert first.id == again.id == mine["id"] and first.fence == again.fence
    assert take_back("user2").claim.fit.rejected[0].reason == "claimed"


def test_a_gpu_in_use_is_not_granted_when_its_claim_is_gone(cluster, nvml, machine):
    nvml.add("0000:01:00.0")
    aggregator = cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("free")
    back_up(cluster)
    claim(cluster, "gpu", "--ttl", "2s")
    machine.process(500, "python", 0)
    nvml.set(0, {COMPUTE: processes((500, GIB))})
    restore(cluster, aggregator)
    eventually(lambda: "store-went-back" not in cluster.findings())
    cluster.wait_for_states("occupied")
    assert not held(cluster)
    for gres in "gpu", "shard":
        assert claim(cluster, gres, status=1)["rejected"][0]["reason"] == "occupied"
