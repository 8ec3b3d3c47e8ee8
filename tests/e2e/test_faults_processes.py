"""Processes that are killed or stopped, and a wall clock that jumps."""

import random
import signal
import subprocess
import time

import pytest
import zmq

from harness import ENV, ROOT, Daemon, eventually
from machine import write
from test_claims import claim, held
from test_stream import await_equal

YEAR = 365 * 86400


def relaunch(cluster, daemon):
    """It does not wait, so that the next blow may fall while the new one starts."""
    daemon.kill()
    program, *args = daemon.process.args
    cluster.daemons.append(Daemon(program, args, cluster.folder / f"{len(cluster.daemons)}.log"))
    return cluster.daemons[-1]


@pytest.mark.parametrize("seed", [1, 2])
def test_any_process_is_killed_or_stopped_at_any_moment(cluster, machine, pb, connect, seed):
    dice = random.Random(seed)
    for address, busy in ("0000:03:00.0", 90), ("0000:04:00.0", 0), ("0000:05:00.0", 0):
        machine.amd(address, busy)
    daemons = [cluster.aggregator("stale_intervals = 10;"),
               cluster.agent("n1", machine, interval="50ms"), cluster.watch("--json")]
    granted = claim(cluster, "gpu", "--ttl", "1h", "--wait", "20s")
    observer, answers = connect(zmq.DEALER, cluster.queries_endpoint, reconnect_ivl=10), 0

    for _ in range(40):
        victim, blow = dice.randrange(3), dice.choice([signal.SIGKILL, signal.SIGSTOP, 0])
        assert daemons[victim].process.poll() is None, daemons[victim].log
        if blow == signal.SIGKILL:
            daemons[victim] = relaunch(cluster, daemons[victim])
        else:
            daemons[victim].process.send_signal(blow)
        observer.send(pb.Request(gpus={}).SerializeToString())
        time.sleep(dice.choice([0.005, 0.02, 0.06, 0.2, 0.6]) * dice.random())
        daemons[victim].process.send_signal(signal.SIGCONT)
        while observer.poll(0):
            rows = pb.Reply.FromString(observer.recv()).gpus.gpus
            assert len(rows) == 3 and pb.STATE_FREE not in (rows[0].state, rows[1].state)
            answers += 1

    cluster.wait_for_states("occupied", "allocated", "free")
    await_equal(cluster, daemons[2])
    daemons[1].wait_for_log("reporting as")
    assert answers and held(cluster) == [granted["id"]]
    eventually(lambda: set(cluster.findings()) == {"gpu-use-unexplained"})


def test_the_authority_hangs_and_dies_while_another_aggregator_goes_on(make_cluster, machine):
    first, second = make_cluster(), make_cluster()
    busy = machine.amd("0000:03:00.0") / "gpu_busy_percent"
    config = "stale_intervals = 200;"
    authority = first.aggregator(config + "authority = true;")
    second.aggregator(config)
    first.agent("n1", machine, "-a", second.address, interval="50ms")
    granted = claim(first, "gpu", "--ttl", "1h", "--wait", "20s")

    for percent, blow in (40, signal.SIGSTOP), (80, signal.SIGKILL):
        authority.process.send_signal(blow)
        seen = second.ask("status")["reports_received"]
        eventually(lambda: second.ask("status")["reports_received"] > seen + 20)
        write(busy, percent)
        eventually(lambda: second.gpus()[0]["load"]["busy_percent"] == percent)
        assert second.ask("free")["whole"] == 0
    events = second.ask("events")["events"]
    assert [e["kind"] for e in events if e.get("code") != "authority-missing"] == ["joined"]
    relaunch(first, authority)
    assert first.wait_for_states("allocated")[0]["holders"][0]["claim"] == granted["id"]


def test_a_wall_clock_that_jumps_moves_no_age_and_no_lease(cluster, machine, tmp_path):
    library, offset = tmp_path / "clock.so", tmp_path / "offset"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/tools/jumping_clock.c"],
                   check=True)
    env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET": str(offset),
           "ASAN_OPTIONS": ENV["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}
    busy = machine.amd("0000:03:00.0") / "gpu_busy_percent"
    config = "stale_intervals = 200;"
    aggregator = cluster.aggregator(config, env=env)
    cluster.agent("n1", machine, interval="100ms", env=env)
    watcher = cluster.start("gpuroll", "watch", "-a", cluster.address, "--timeout", "20s", "--json",
                            ready="snapshot", env=env)
    granted = claim(cluster, "gpu", "--ttl", "10m", "--wait", "20s")

    for percent, seconds in (1, YEAR), (2, -YEAR):
        write(offset, seconds)
        assert abs(int(subprocess.check_output(["date", "+%s"], env=ENV | env))
                   - time.time() - seconds) < 60
        write(busy, percent)
        eventually(lambda: cluster.gpus()[0]["load"]["busy_percent"] == percent)
        [lease] = cluster.ask("claims")["claims"]
        assert 480_000 < lease["expires_in_ms"] <= 600_000
        assert cluster.ask("status")["uptime_ms"] < 120_000 > cluster.gpus()[0]["load"]["idle_ms"]
    assert [e["kind"] for e in cluster.ask("events")["events"]] == ["joined", "allocation"]

    aggregator.kill()
    write(offset, YEAR)
    cluster.aggregator(config, env=env)
    cluster.wait_for_states("allocated")
    cluster.cli("renew", granted["id"], "--ttl", "200ms")
    write(offset, -YEAR)
    cluster.wait_for_states("free")
    cluster.cli("disable", "n1")
    assert cluster.ask("events")["events"][-1]["time"] < time.strftime("%Y-%m", time.gmtime())
    await_equal(cluster, watcher)
