"""The aggregator's state folder."""

import resource
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from harness import FIXTURES, eventually, run
from test_claims import claim, connect, held, reclaim


def start_fails(cluster, status):
    return run(
        "gpuroll-aggregator",
        "--listen",
        f"{cluster.host}:17620",
        "--state-dir",
        cluster.folder,
        status=status,
    ).stderr


def test_a_second_aggregator_is_locked_out(cluster):
    cluster.aggregator()
    assert "another aggregator uses" in start_fails(cluster, 3)


def run_sql(statement):
    def edit(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)
    return edit


@pytest.mark.parametrize(
    "spoil, words",
    [
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:6000]), "damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes().replace(b"shard:3", b"shard:1")),
            "checksum",
        ),
        (run_sql("DROP TABLE state"), "damaged"),
        (run_sql("PRAGMA application_id = 7"), "not gpuroll's"),
        (run_sql("PRAGMA user_version = 2"), "newer gpuroll"),
    ],
)
def test_a_damaged_or_newer_store_is_refused_untouched(cluster, pair, spoil, words):
    claim(cluster, "shard:3")
    assert pair.aggregator.stop() == 0
    spoil(path := cluster.folder / "aggregator.db")
    before = path.read_bytes()
    message = start_fails(cluster, 2)
    assert words in message and str(path) in message and path.read_bytes() == before


def test_an_unreadable_known_node_is_dropped_and_the_claims_are_kept(cluster, pair):
    kept = claim(cluster, "shard:3")["id"]
    assert pair.agent.stop() == 0 and pair.aggregator.stop() == 0
    spoil = run_sql("UPDATE state SET value = x'ff' WHERE key = 'node/n1'")
    spoil(cluster.folder / "aggregator.db")
    aggregator = cluster.aggregator()
    assert held(cluster) == [kept] and "node/n1" in aggregator.log
    assert aggregator.stop() == 0
    assert "node/n1" not in cluster.aggregator().log and held(cluster) == [kept]


def test_a_store_of_format_1_opens_whole(cluster):
    with closing(sqlite3.connect(cluster.folder / "aggregator.db")) as db:
        db.executescript((FIXTURES / "compat" / "store-1.sql").read_text())
    cluster.aggregator()
    assert [
        (c["gres"], c["fence"], c["indexes"], c["shares"]) for c in cluster.ask("claims")["claims"]
    ] == [("shard:3", 1, [0], [3])]
    assert cluster.ask("claims")["claims"][0]["places"][0]["uuids"] == [
        cluster.gpus()[0]["device"].get("uuid", "")]
    assert [(r["reason"], r.get("disabled_reason")) for r in cluster.gpus()] == [
        ("stale", None), ("stale", "fan noise")]


def test_stored_deadlines_and_capacities_are_read(cluster):
    with closing(sqlite3.connect(cluster.folder / "aggregator.db")) as db:
        db.executescript((FIXTURES / "compat" / "store-1-deadlines.sql").read_text())
    cluster.aggregator("sharing = ({ shard = 8; });")
    older, newer = cluster.ask("claims")["claims"]
    assert 2000 <= older["ttl_ms"] - older["expires_in_ms"] < 60000 < newer["expires_in_ms"]
    assert [holder["shares"] for holder in cluster.gpus()[0]["holders"]] == [6, 2]


def test_a_failing_disk_refuses_new_claims_and_harms_nothing_else(cluster, pair):
    def limit_files(size):
        resource.prlimit(
            pair.aggregator.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        )

    kept, released = claim(cluster, "shard:3")["id"], claim(cluster, "gpu")["id"]
    limit_files(2000)
    for _ in range(2):
        assert "keeps its GPUs" in cluster.cli("release", released, status=3).stderr
    cluster.cli("claim", "--gres", "gpu", status=1)
    assert "cannot be stored" in cluster.cli("claim", "--gres", "shard", status=3).stderr
    assert "a restart may undo it" in cluster.cli("disable", "n1:0", status=3).stderr
    cluster.cli("renew", kept)
    for _ in range(2):
        assert "may undo" in cluster.cli("renew", kept, "--ttl", "1h", status=3).stderr
    assert "store-failing" in [f["code"] for f in cluster.ask("problems")["findings"]]
    cluster.wait_for_states("disabled", "allocated")
    assert "aggregator.db" in cluster.ask("status")["store_failure"]
    assert held(cluster) == [kept, released]

    limit_files(resource.RLIM_INFINITY)
    new = claim(cluster, "gpu", "--wait", "20s")["id"]
    assert "store_failure" not in cluster.ask("status")
    cluster.cli("renew", kept, "--ttl", "1h")
    pair.aggregator.kill()
    cluster.aggregator()
    cluster.wait_for_states("disabled", "allocated")
    assert held(cluster) == [kept, new]


def test_with_no_folder_it_runs_and_grants_once_there_is_one(cluster, machine):
    machine.amd("0000:03:00.0")
    (obstacle := cluster.folder / "file").touch()
    aggregator = cluster.aggregator("", "--state-dir", obstacle / "state")
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("free")
    assert "no store" in aggregator.log
    assert "store-failing" in [f["code"] for f in cluster.ask("problems")["findings"]]
    cluster.cli("claim", "--gres", "gpu", status=3)
    obstacle.unlink()
    claim(cluster, "gpu")


def test_what_died_while_it_was_down_is_missing(cluster, pair, machine):
    other = cluster.agent("n2", machine, interval="600ms")
    cluster.wait_for_gpus(4)
    claim(cluster, "gpu", "-w", "n2")
    for daemon in pair.aggregator, pair.agent, other:
        daemon.kill()
    machine.unplug("0000:04:00.0")

    aggregator = cluster.aggregator()
    assert cluster.ask("fit", "--gres", "gpu:2", "-N", 2, status=1)["verdict"] == "busy"
    assert "age_ms" not in cluster.ask("inventory")
    cluster.agent("n1", machine, interval="600ms")
    for _ in range(2):
        rows = cluster.wait_for_states("free", "stale", "stale")
        findings = cluster.findings()
        assert "age_ms" not in rows[1] and rows[1]["holders"]
        assert (
            findings["node-stale"]["nodes"] == "n2"
            and "missing" in findings["node-stale"]["message"]
        )
        assert (
            findings["gpu-missing"]["nodes"],
            "0000:04:00.0" in findings["gpu-missing"]["message"],
        ) == ("n1", True)
        assert aggregator.stop() == 0
        aggregator = cluster.aggregator()

    cluster.cli("forget", "n[1-2]")
    aggregator.kill()
    cluster.aggregator()
    eventually(lambda: cluster.wait_for_states("free") and not cluster.findings())


def back_up(folder):
    with closing(sqlite3.connect(folder / "aggregator.db")) as db:
        with closing(sqlite3.connect(backup := folder.parent / "backup.db")) as copy:
            db.backup(copy)
    return backup


@pytest.mark.parametrize("spoil", [
    lambda state, backup: shutil.rmtree(state),
    lambda state, backup: (state / "aggregator.db").unlink(),
    lambda state, backup: backup.rename(state / "aggregator.db"),
    lambda state, backup: shutil.copyfile(backup, state / "aggregator.db"),
], ids=["folder", "file", "replaced", "overwritten"])
@pytest.mark.parametrize("idle", [True, False])
def test_a_store_that_vanishes_is_written_anew(cluster, machine, spoil, idle):
    machine.amd("0000:03:00.0")
    machine.amd("0000:04:00.0")
    state = cluster.folder / "state"
    aggregator = cluster.aggregator("sharing = ({ shard = 4; });", "--state-dir", state)
    agent = cluster.agent("n1", machine, interval="600ms")
    cluster.wait_for_states("free", "free")
    gone = claim(cluster, "shard")["id"]
    backup = back_up(state)
    cluster.cli("release", gone)
    kept = [claim(cluster, "shard")["id"]]
    cluster.cli("disable", "n1:1")
    spoil(state, backup)
    if idle:
        eventually(lambda: "written anew" in aggregator.log)
        assert aggregator.stop() == 0
    else:
        kept.append(claim(cluster, "shard")["id"])
        aggregator.kill()
    agent.kill()
    cluster.aggregator("", "--state-dir", state)
    assert held(cluster) == kept
    assert ["disabled_reason" in gpu for gpu in cluster.gpus()] == [False, True]


@pytest.mark.parametrize("restored", [True, False])
def test_after_the_store_goes_back_holders_come_first(cluster, pair, pb, restored):
    old = claim(cluster, "gpu")
    backup = back_up(cluster.folder)
    cluster.cli("release", old["id"])
    lost = claim(cluster, "gpu", "--ttl", "6s")
    pair.aggregator.kill()
    (cluster.folder / "aggregator.db").unlink()
    if restored:
        backup.rename(cluster.folder / "aggregator.db")
    cluster.aggregator()
    cluster.wait_for_states("allocated" if restored else "recovering", "recovering")
    assert claim(cluster, "gpu", status=1)["verdict"] == "busy"
    assert cluster.ask("free")["whole"] == 0
    assert "store-went-back" in [f["code"] for f in cluster.ask("problems")["findings"]]
    again = eventually(lambda: reclaim(cluster, pb, lost).claim.fence)
    other = claim(cluster, "gpu", "--wait", "20s")
    assert other["indexes"] == [1] and 2**53 > other["fence"] > again > lost["fence"]


def test_fences_rise_after_the_whole_folder_is_lost(cluster, pair):
    fence = claim(cluster, "gpu")["fence"]
    pair.aggregator.kill()
    cluster.aggregator("", "--state-dir", cluster.folder / "new")
    cluster.wait_for_states("free", "free")
    assert claim(cluster, "gpu")["fence"] > fence


def test_fences_rise_past_the_mark_when_the_clock_is_behind(cluster, pair):
    assert pair.aggregator.stop() == 0
    (cluster.folder / "aggregator.mark").write_text(f"1 {4 * 10**15} 0 0 0\n")
    cluster.aggregator()
    cluster.wait_for_states("free", "free")
    assert claim(cluster, "gpu")["fence"] == 4 * 10**15 + 1


def test_a_deadline_and_the_held_time_survive_a_restart(cluster, pair):
    week = 7 * 24 * 3600 * 1000
    kept = claim(cluster, "gpu", "--ttl", "7d")["id"]
    time.sleep(2)
    pair.aggregator.kill()
    cluster.aggregator()
    assert week - 60000 < cluster.ask("claims")["claims"][0]["expires_in_ms"] < week - 1000
    assert cluster.wait_for_states("allocated", "free")[0]["holders"][0]["held_ms"] >= 2000

    cluster.cli("renew", kept)
    written = (cluster.folder / "aggregator.db").read_bytes()
    cluster.cli("renew", kept)
    assert (cluster.folder / "aggregator.db").read_bytes() == written


def test_a_grant_is_secret_until_durable_and_undone_if_its_client_has_left(cluster, pair, pb):
    request = pb.Request(timeout_ms=100)
    request.claim.fit.gres, request.claim.ttl_ms = "gpu:2", 10**8
    with closing(sqlite3.connect(cluster.folder / "aggregator.db")) as db, connect(cluster) as sock:
        db.execute("BEGIN IMMEDIATE")
        sock.send(request.SerializeToString())
        time.sleep(0.3)
        assert [gpu["state"] for gpu in cluster.gpus()] == ["free", "free"]
        db.rollback()
        later = claim(cluster, "gpu:2", "--wait", "10s")["id"]
        assert held(cluster) == [later] and not sock.poll(0)


def test_a_folder_whose_lock_cannot_be_made_keeps_its_claims(cluster, pair):
    kept = claim(cluster, "gpu")["id"]
    assert pair.aggregator.stop() == 0
    (lock := cluster.folder / "aggregator.lock").unlink()
    lock.mkdir()
    cluster.aggregator()
    cluster.wait_for_states("allocated", "free")
    assert "store-failing" in [f["code"] for f in cluster.ask("problems")["findings"]]
    cluster.cli("renew", kept)
    cluster.cli("claim", "--gres", "gpu", status=3)
    lock.rmdir()
    claim(cluster, "gpu")
