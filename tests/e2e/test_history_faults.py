"""Whatever happens to the history's files, claims and the live view go on."""

import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from harness import ENV, ROOT, eventually
from machine import write
from test_history import claim, rows, seconds


def finish_a_claim(cluster):
    job = claim(cluster, "shard", "--wait", "20s")
    assert cluster.ask("job", job)["total"]["state"] == "running"
    cluster.cli("release", job)
    return job


def is_remembered(cluster, job):
    return cluster.cli("job", job, status=(0, 1, 3)).returncode == 0


@pytest.mark.parametrize("name", ["ledger.db", "series.db"])
def test_a_damaged_file_is_set_aside(cluster, pair, name):
    old = finish_a_claim(cluster)
    pair.aggregator.stop()
    path = cluster.folder / "history" / name
    damaged = path.read_bytes()[:100] + b"\xa5" * (path.stat().st_size - 100)
    path.write_bytes(damaged)
    cluster.aggregator()
    assert name in eventually(lambda: cluster.findings().get("history-damaged"))["message"]
    assert is_remembered(cluster, finish_a_claim(cluster))
    assert is_remembered(cluster, old) == (name == "series.db")

    assert path.with_suffix(".db.damaged").read_bytes() == damaged
    path.with_suffix(".db.damaged").unlink()
    eventually(lambda: not cluster.findings())


def test_a_newer_format_is_left_alone(cluster, pair):
    finish_a_claim(cluster)
    pair.aggregator.stop()
    path = cluster.folder / "history/ledger.db"
    with closing(sqlite3.connect(path)) as file:
        file.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    cluster.aggregator()
    finding = eventually(lambda: cluster.findings().get("history-failing"))
    assert "newer gpuroll" in finding["message"]
    job = claim(cluster, "shard", "--wait", "20s")
    assert "newer gpuroll" in cluster.ask("job", job)["history_failure"]
    assert "newer gpuroll" in cluster.cli("report", status=3).stderr
    assert path.read_bytes() == before


def test_files_that_are_removed_are_made_again(cluster, pair):
    job = claim(cluster, "gpu")
    before = eventually(lambda: (held := seconds(cluster, job, "gpu_hours")) > 1 and held)
    shutil.rmtree(cluster.folder / "history")
    eventually(lambda: seconds(cluster, job, "gpu_hours") > before)
    assert seconds(cluster, job) < seconds(cluster, job, "gpu_hours") - 0.5


def test_a_disk_that_fills_up_is_left_to_the_claims(cluster, machine):
    (state := cluster.folder / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", state]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a small disk needs root")
    try:
        machine.amd("0000:03:00.0")
        cluster.aggregator("sharing = ({ shard = 4; });", "--state-dir", state)
        cluster.agent("n1", machine)
        cluster.wait_for_states("free")
        old, long = finish_a_claim(cluster), claim(cluster, "shard")
        assert is_remembered(cluster, old)
        (state / "filler").write_bytes(bytes(shutil.disk_usage(state).free - (2 << 20)))
        assert "nearly full" in eventually(
            lambda: cluster.findings().get("history-failing"))["message"]
        lost = finish_a_claim(cluster)
        assert is_remembered(cluster, old) and not is_remembered(cluster, lost)
        text = cluster.cli("report").stdout
        assert "out of date" in text and "measured" not in text
        assert "nearly full" in cluster.cli("report", "--csv").stderr

        (state / "filler").unlink()
        eventually(lambda: not cluster.findings())
        cluster.cli("release", long)
        total = cluster.ask("job", long)["total"]
        assert total["gpu_hours"] == pytest.approx(total["elapsed_ms"] / 3.6e6 / 4, rel=0.02)
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


def test_a_history_that_hangs_does_not_hold_up_a_running_job(cluster, pair):
    job = claim(cluster, "gpu")
    eventually(lambda: seconds(cluster, job) > 0)
    with closing(sqlite3.connect(cluster.folder / "history/ledger.db", timeout=20)) as file:
        file.execute("BEGIN IMMEDIATE")
        answer = eventually(lambda: "history_failure" in (one := cluster.ask("job", job)) and one)
        assert answer["total"]["state"] == "running" and answer["gpus"]
        finish_a_claim(cluster)
        assert "locked" in eventually(lambda: cluster.findings().get("history-failing"))["message"]
    eventually(lambda: not cluster.findings())


def test_a_wall_clock_that_jumps_adds_and_loses_no_time(cluster, machine, tmp_path):
    library, offset = tmp_path / "clock.so", tmp_path / "offset"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/tools/jumping_clock.c"],
                   check=True)
    machine.amd("0000:03:00.0")
    cluster.aggregator(env={"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(offset),
                            "ASAN_OPTIONS": ENV["ASAN_OPTIONS"] + ":verify_asan_link_order=0"})
    cluster.agent("n1", machine)
    cluster.wait_for_states("free")
    job = claim(cluster, "gpu")
    for jump in 0, 800 * 86400, -3600, -800 * 86400, 0:
        offset.write_text(str(jump))
        before = seconds(cluster, job)
        eventually(lambda: seconds(cluster, job) > before + 0.6)
    held = cluster.ask("job", job)["gpus"][0]["holders"][0]["held_ms"] / 1000
    cluster.cli("release", job)
    assert seconds(cluster, job, "gpu_hours") == pytest.approx(held, abs=1.5)
    row, = rows(cluster, "--since", "1000d")
    assert 3600 * row["gpu_hours"] == pytest.approx(seconds(cluster, job, "gpu_hours"))


@pytest.mark.parametrize("how", ["forget", "forget_after", "max_nodes", "inventory"])
def test_the_use_of_gpus_that_have_left_is_kept(cluster, how):
    """Their last records are written after the node's own memory has been freed."""
    aggregator = cluster.aggregator(
        {"forget_after": 'forget_after = "2s";', "max_nodes": "max_nodes = 2;"}.get(how, ""))
    sim = cluster.sim("--nodes", 2, "--gpus", 4)
    cluster.wait_for_gpus(8)
    before = {row["node"] for row in eventually(lambda: rows(cluster, "--by", "node"))}
    time.sleep(0.5)
    sim.kill()
    if how in ("forget", "max_nodes"):
        cluster.wait_for_states(*["stale"] * 8)
    if how == "forget":
        cluster.cli("forget", "sim0001")
    elif how == "max_nodes":
        cluster.sim("--nodes", 2, "--first", 10, "--gpus", 1)
    elif how == "inventory":
        cluster.sim("--nodes", 2, "--gpus", 1)
    eventually(lambda: len(cluster.gpus()) == {"forget": 4, "forget_after": 0}.get(how, 2))
    assert before <= {row["node"] for row in rows(cluster, "--by", "node")}
    assert aggregator.stop() == 0


def test_the_use_of_a_renamed_node_is_kept_under_both_names(cluster, machine, tmp_path):
    def name_it(name):
        write(slurm_conf, f"GresTypes=gpu\nNodeName={name} NodeHostname=n1 Gres=gpu:1")

    machine.nvidia("0000:01:00.0", 0)
    machine.process(1, "systemd")
    write(gres_conf := tmp_path / "gres.conf", "Name=gpu File=/dev/nvidia0")
    files = ["--slurm-conf", slurm_conf := tmp_path / "slurm.conf", "--gres-conf", gres_conf]
    name_it("g1")
    aggregator = cluster.aggregator("", *files)
    cluster.agent("n1", machine)
    cluster.wait_for_states("free")
    job = claim(cluster, "gpu")
    eventually(lambda: seconds(cluster, job, "gpu_hours") > 2)
    name_it("g2")
    aggregator.reload()
    eventually(lambda: {row["node"] for row in rows(cluster, "--by", "node")} == {"g1", "g2"})
    cluster.cli("release", job)
    total = cluster.ask("job", job)["total"]
    assert 3600 * total["gpu_hours"] == pytest.approx(total["elapsed_ms"] / 1000, abs=0.5)
    assert aggregator.stop() == 0
