"""The queue, bookings of memory, limits and named cards, with the real programs."""

import json
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from fake_nvml import COMPUTE, processes
from harness import ENV, FIXTURES, PATIENCE, command_line, eventually, run
from machine import GIB


class Waiters:
    """`gpuroll claim --wait` in the background."""

    def __init__(self, cluster):
        self.cluster, self.processes = cluster, {}

    def notes(self):
        return [waiter["note"] for waiter in self.cluster.ask("queue")["waiting"]]

    def start(self, note, *args):
        self.processes[note] = subprocess.Popen(
            command_line("gpuroll", ["claim", "-a", self.cluster.address, "--wait", "5m", "--json",
                                     "--ttl", "1h", "--note", note, *args]),
            env=ENV, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        eventually(lambda: note in self.notes())
        return self.processes[note]

    def granted(self, note):
        out, self.said = self.processes.pop(note).communicate(timeout=PATIENCE)
        return json.loads(out)["claim"]


@pytest.fixture
def waiters(cluster):
    yield (made := Waiters(cluster))
    for process in made.processes.values():
        process.kill()
        process.communicate()


def memory(total, used):
    return {"DeviceGetMemoryInfo_v2": [total, 0, used]}


def claim(cluster, *args, status=0):
    return cluster.ask("claim", "--ttl", "1h", *args, status=status).get("claim")


def refusal(cluster, *args, status=1):
    return cluster.cli("claim", *args, status=status).stderr


def test_waiters_are_served_in_order_across_a_restart(cluster, pair, waiters):
    claim(cluster)
    held = claim(cluster)
    for note in "abcdef":
        waiters.start(note)
    listed = cluster.ask("queue")["waiting"]
    assert [(w["position"], w["gres"]) for w in listed] == [(i, "gpu:1") for i in range(1, 7)]
    pair.aggregator.kill()
    cluster.aggregator()
    assert [w["id"] for w in cluster.ask("queue")["waiting"]] == [w["id"] for w in listed]
    for position, note in enumerate("abcdef", 1):
        cluster.cli("release", held["id"])
        held = waiters.granted(note)
        assert held["note"] == note and f"at position {position} in" in waiters.said
    assert "nobody is waiting" in cluster.cli("queue").stdout


def test_a_gpu_is_never_shown_as_free_on_its_way_to_a_waiter(cluster, pair, waiters):
    first = claim(cluster, "--gres", "gpu:2")
    waiters.start("next", "--gres", "gpu:2")
    watcher = cluster.watch("--json")
    cluster.cli("release", first["id"])
    watcher.wait_for_log(waiters.granted("next")["id"])
    assert '"state":"free"' not in watcher.log and '"reason":"planned"' in watcher.log


def test_waiting_costs_no_requests(cluster, pair, waiters):
    claim(cluster, "--gres", "gpu:2")
    waiters.start("a")

    def quiet_for_longer_than_a_poll():
        before = cluster.ask("status")["requests_received"]
        time.sleep(1.5)
        return cluster.ask("status")["requests_received"] == before + 1
    eventually(quiet_for_longer_than_a_poll)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_gpus_are_kept_for_a_waiter_until_it_goes(cluster, pair, waiters, how):
    held = claim(cluster)
    large = waiters.start("large", "--gres", "gpu:2")
    cluster.wait_for_states("allocated", "planned")
    assert cluster.ask("free")["whole"] == 0 and cluster.ask("fit", status=1)["verdict"] == "busy"
    assert "kept for the queue" in refusal(cluster)
    waiters.start("small", "--gres", "shard:1")
    large.send_signal(how)
    if how == signal.SIGSTOP:
        cluster.cli("release", held["id"])
    assert waiters.granted("small")["kind"] == "shard" and waiters.notes() == []


def test_a_wait_ends_and_what_can_never_fit_does_not_wait(cluster, pair):
    claim(cluster, "--gres", "gpu:2")
    assert "is busy now" in refusal(cluster, "--wait", "300ms")
    assert "can never fit" in refusal(cluster, "--gres", "gpu:3", "--wait", "1h")
    assert cluster.ask("queue") == {"waiting": []}


def test_a_claim_whose_id_cannot_be_printed_is_released(cluster, pair):
    with open("/dev/full", "w") as full:
        line = command_line("gpuroll", ["claim", "-a", cluster.address, "--timeout", "20s"])
        assert subprocess.run(line, env=ENV, stdout=full).returncode == 3
    assert not cluster.ask("claims")["claims"]


def test_a_stored_queue_opens(cluster):
    with closing(sqlite3.connect(cluster.folder / "aggregator.db")) as store:
        store.executescript((FIXTURES / "compat/store-1-queue.sql").read_text())
    cluster.aggregator('claim_grace = "1h";')
    assert [(w["note"], w["gres"]) for w in cluster.ask("queue")["waiting"]] == [
        ("first", "gpu:2"), ("second", "mem:20G")]
    [booking] = cluster.ask("claims")["claims"]
    assert (booking["kind"], booking["shares"]) == ("memory", [8 * GIB])


@pytest.fixture
def card(cluster, nvml):
    """One card of 24G. Returns a function that says which of root's processes use how much."""
    def use(**gib):
        used = {int(pid[1:]): size * GIB for pid, size in gib.items()}
        for pid in used:
            nvml.machine.process(pid, "python", 0)
        nvml.set(0, {COMPUTE: processes(*used.items()), **memory(24 * GIB, sum(used.values()))})
        eventually(lambda: cluster.gpus()[0]["load"].get("memory_used_bytes") == sum(used.values()))

    nvml.add("0000:03:00.0", memory(24 * GIB, 0))
    use.aggregator = cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("free")
    return use


def test_bookings_never_add_up_to_more_than_the_card(cluster, card, waiters):
    first = claim(cluster, "--mem", "20G")
    assert (first["gres"], first["shares"]) == ("mem:20G", [20 * GIB])
    assert cluster.wait_for_states("shared")[0]["booked_bytes"] == 20 * GIB
    assert "too_little_free_memory" in refusal(cluster, "--mem", "20G")
    assert "can never fit" in refusal(cluster, "--mem", "25G")
    for gres in "gpu", "shard":
        assert "is busy now" in refusal(cluster, "--gres", gres)
    card(p10=18)
    card.aggregator.kill()
    cluster.aggregator()
    cluster.wait_for_states("shared")
    refusal(cluster, "--mem", "5G")
    claim(cluster, "--mem", "4G")

    waiters.start("next", "--mem", "20G")
    cluster.cli("release", first["id"])
    assert waiters.notes() == ["next"]
    card()
    assert waiters.granted("next")["shares"] == [20 * GIB]


def test_a_second_booking_does_not_hide_the_first_ones_work(cluster, card):
    claim(cluster, "--mem", "10G")
    card(p10=9)
    claim(cluster, "--mem", "10G")
    card(p10=8)
    assert cluster.ask("users")["users"][0]["memory_bytes"] == 8 * GIB


def test_what_was_there_before_a_booking_is_not_part_of_it(cluster, card):
    card(p10=10)
    refusal(cluster, "--mem", "15G")
    claim(cluster, "--mem", "8G")
    card(p10=10, p11=7)
    refusal(cluster, "--mem", "7G")
    assert cluster.ask("fit", "--mem", "6G")["verdict"] == "fits"
    assert "over-booking" not in cluster.findings()
    card(p10=10, p11=11)
    assert "more than the 8" in cluster.findings()["over-booking"]["message"]
    refusal(cluster, "--mem", "4G")


def test_no_booking_goes_beside_work_that_has_lost_its_claim(cluster, card):
    whole = claim(cluster)
    card(p10=8)
    cluster.cli("release", whole["id"])
    card(p10=9)
    assert "occupied" in refusal(cluster, "--mem", "2G")
    card()
    card(p11=8)
    claim(cluster, "--mem", "2G")


def test_mem_with_gres_asks_for_large_cards_and_bookings_share_one(cluster, nvml):
    for bus, gib in enumerate([24, 24, 80], 1):
        nvml.add(f"0000:0{bus}:00.0", memory(gib * GIB, 0))
    cluster.aggregator("")
    nvml.agent(cluster)
    cluster.wait_for_states("free", "free", "free")
    assert "can never fit" in refusal(cluster, "--gres", "gpu:2", "--mem", "40G")
    assert claim(cluster, "--gres", "gpu:1", "--mem", "40G")["indexes"] == [2]
    assert claim(cluster, "--mem", "10G", "--gpu", "1")["indexes"] == [1]
    assert [claim(cluster, "--mem", "10G")["indexes"] for _ in range(2)] == [[1], [0]]


def test_a_card_is_named_in_any_way(cluster, running):
    running(4)
    gpus = cluster.gpus()
    assert claim(cluster, "--gpu", f"n1:3,{gpus[1]['id']}")["indexes"] == [1, 3]
    assert claim(cluster, "--gpu", gpus[2]["device"]["uuid"])["indexes"] == [2]
    assert "is busy now" in refusal(cluster, "--gpu", "2")
    assert "can never fit" in refusal(cluster, "--gpu", "n2:0")
    assert "on several nodes" in refusal(cluster, "--gpu", "n1:0,n2:0", status=2)
    assert "is not an index" in refusal(cluster, "--gpu", "n1:x", status=2)


def test_a_limit_counts_parts_and_is_named(cluster, pair, waiters):
    cluster.config.write_text("""sharing = ({ shard = 4; });
        limits = ({ user = "nobody"; gpus = 0; }, { gpus = 1; max_ttl = "2h"; });""")
    pair.aggregator.reload()
    assert "can never fit; the limit for" in refusal(cluster, "--gres", "gpu:2", "--wait", "1h")
    assert "a lease of 2h" in refusal(cluster, "--ttl", "3h", status=3)
    held = claim(cluster, "--gres", "shard:3")
    assert "a lease of 2h" in cluster.cli("renew", held["id"], "--ttl", "3h", status=3).stderr
    assert "is 1 GPU, of which" in (text := refusal(cluster, "--gres", "shard:2"))
    assert "holds 0.75" in text
    waiters.start("whole")
    cluster.wait_for_states("shared", "free")
    assert cluster.ask("queue")["waiting"][0]["obstacle"] == "limit"
    assert "first request in the queue" in refusal(cluster, "--gres", "shard:1", "--wait", "1ms")
    cluster.cli("release", held["id"])
    assert waiters.granted("whole") and "the limit for" in waiters.said

    cluster.config.write_text('limits = ({ max_ttl = "1m"; });')
    pair.aggregator.reload()
    [held] = cluster.ask("claims")["claims"]
    assert cluster.ask("renew", held["id"], "--ttl", "1h")["claim"]["ttl_ms"] == 60000


def test_a_limit_that_cannot_apply_is_refused(tmp_path):
    path = tmp_path / "a.conf"
    path.write_text('limits = ({ gpus = 4; },\n{ user = "a"; gpus = 8; });')
    text = run("gpuroll-aggregator", "-c", path, "--check-config", status=2).stderr
    assert f"{path}:2:" in text and "line 1 matches first" in text
