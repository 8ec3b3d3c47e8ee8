"""`gpuroll run --claim` uses a claim that the caller already holds."""

import shlex
import signal
import subprocess

import pytest
import zmq

from harness import ENV, PATIENCE, command_line, eventually, run
from test_claims import claim, held

FIRST, SECOND = "n1/0000:03:00.0", "n1/0000:04:00.0"
HOLD = "--", "sh", "-c", "echo $GPUROLL_GPUS $GPUROLL_SHARES; read line"


def line(cluster, *args, node="n1"):
    return ["run", *cluster.flags, "-a", cluster.address, "--timeout", "20s",
            "--state-dir", cluster.folder / node, *args]


def gpus_of(cluster, *args, node="n1"):
    return run("gpuroll", *line(cluster, *args, node=node), "--", "printenv",
               "GPUROLL_GPUS").stdout.strip()


def refusal(cluster, *args, status, node="n1"):
    result = run("gpuroll", *line(cluster, *args, node=node), "--", "echo", "ran", status=status)
    assert result.stdout == ""
    return result.stderr


def finish(job):
    job.communicate("\n", PATIENCE)
    return job.returncode


@pytest.fixture
def start(cluster):
    started = []

    def start_job(*args):
        started.append(subprocess.Popen(
            command_line("gpuroll", line(cluster, *args)), env=ENV, text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        return started[-1]

    yield start_job
    for job in started:
        with job:
            job.kill()


def test_runs_divide_the_claim_and_one_too_many_waits(cluster, pair, start):
    mine = claim(cluster, "gpu:2", "--ttl", "1h")["id"]
    one = "--claim", mine, "--gres", "gpu:1"
    jobs = [start(*one, *HOLD) for _ in range(2)]
    on = {job.stdout.readline().strip(): job for job in jobs}
    assert set(on) == {FIRST, SECOND}
    assert "add --wait" in refusal(cluster, *one, status=1)
    assert "other runs" in refusal(cluster, "--claim", mine, "--wait", "50ms", status=1)

    third = start(*one, "--wait", "1m", *HOLD)
    assert "waiting for other runs" in third.stderr.readline()
    on[SECOND].terminate()
    assert on[SECOND].wait(PATIENCE) == 128 + signal.SIGTERM
    assert third.stdout.readline().strip() == SECOND
    on[FIRST].kill()
    assert gpus_of(cluster, *one, "--wait", "1m") == FIRST

    fourth = start("--claim", mine, "--wait", "1m", *HOLD)
    assert "waiting for other runs" in fourth.stderr.readline()
    assert held(cluster) == [mine]
    cluster.cli("release", mine)
    assert "there is no claim" in fourth.stderr.readline() and finish(fourth) == 1


def test_parts_are_chosen_by_name_type_or_shares(cluster, pair, start):
    mine = claim(cluster, "gpu:2")["id"]
    assert gpus_of(cluster, "--claim", mine) == f"{FIRST},{SECOND}"
    for name in "1", "n1:1", SECOND:
        assert gpus_of(cluster, "--claim", mine, "--gpu", name) == SECOND
    assert gpus_of(cluster, "--claim", mine, "--gres", "gpu:mi210") == FIRST
    for flag, value, status, words in (
            ("--gpu", "2", 2, "not among"), ("--gpu", "0,0", 2, "twice"),
            ("--gres", "gpu:3", 1, "does not fit"), ("--gres", "gpu:t4:1", 1, "does not fit"),
            ("--gres", "gpu:0", 2, "NAME[:TYPE]"), ("--gres", "shard", 2, "is for gpu"),
            ("--ttl", "1h", 2, "for a new claim")):
        assert words in refusal(cluster, "--claim", mine, flag, value, status=status)
    cluster.cli("release", mine)

    shares = "--claim", claim(cluster, "shard:3")["id"], "--gres"
    assert start(*shares, "shard:2", *HOLD).stdout.readline().split()[1] == "2"
    refusal(cluster, *shares, "shard:2", status=1)
    assert start(*shares, "shard", *HOLD).stdout.readline().split()[1] == "1"
    assert "other runs" in refusal(cluster, *shares, "gpu", status=1)


def test_a_long_lease_is_left_alone_and_a_short_one_is_kept_alive(cluster, pair, start):
    def lease():
        [found] = cluster.ask("claims")["claims"]
        return found["ttl_ms"], found["expires_in_ms"]

    def wait_for_uptime(ms):
        until = cluster.ask("status")["uptime_ms"] + ms
        eventually(lambda: cluster.ask("status")["uptime_ms"] > until)

    mine = claim(cluster, "gpu", "--ttl", "1h")["id"]
    wait_for_uptime(1500)
    before = lease()
    gpus_of(cluster, "--claim", mine)
    after = lease()
    assert after[0] == 3600_000 and 3000_000 < after[1] < before[1]

    job = start("--claim", mine, *HOLD)
    job.stdout.readline()
    cluster.cli("renew", mine, "--ttl", "6s")
    wait_for_uptime(6500)
    assert held(cluster) == [mine] and lease()[0] == 6000 and finish(job) == 0


def test_keeping_a_claim_alive_neither_restarts_nor_shortens_its_lease(cluster, pair, pb, connect):
    queries = connect(zmq.REQ, cluster.queries_endpoint)
    mine = claim(cluster, "gpu", "--ttl", "1h")["id"]

    def renew(**fields):
        queries.send(pb.Request(renew={"id": mine, **fields}).SerializeToString())
        return pb.Reply.FromString(queries.recv())

    def left(at_least_ms):
        return renew(at_least_ms=at_least_ms).renew.claim.expires_in_ms

    eventually(lambda: left(0) < 3599_000)
    assert 3000_000 < left(1000) < 3599_000
    assert left(3599_500) == 3599_500
    assert left(2**63 - 1) == 3600_000
    assert "not both" in renew(at_least_ms=1000, ttl_ms=1000).error.message


def test_a_released_claim_is_replaced_for_the_part_in_use_or_the_command_stops(
        cluster, pair, start):
    mine = claim(cluster, "gpu:2", "--ttl", "3s")["id"]
    kept, stopped = (start("--claim", mine, "--gpu", index, *HOLD) for index in "01")
    assert kept.stdout.readline() and stopped.stdout.readline()
    cluster.cli("disable", SECOND)
    cluster.cli("release", mine)
    assert "took its GPUs back" in kept.stderr.readline()
    assert stopped.wait(PATIENCE) == 3 and "stopping the command" in stopped.stderr.read()
    assert [found["indexes"] for found in cluster.ask("claims")["claims"]] == [[0]]
    assert finish(kept) == 0 and held(cluster) == []


def test_each_node_runs_its_own_part(cluster, pair, tmp_path, machine):
    other = type(machine)(tmp_path / "other")
    other.amd("0000:07:00.0")
    cluster.agent("n2", other, interval="2s")
    cluster.wait_for_gpus(3)
    both = claim(cluster, "gpu", "-N", "2")["id"]
    assert gpus_of(cluster, "--claim", both, node="n2") == "n2/0000:07:00.0"
    assert gpus_of(cluster, "--claim", both) == FIRST
    here = claim(cluster, "gpu")["id"]
    assert "run this on n1" in refusal(cluster, "--claim", here, node="n2", status=2)


def test_only_the_owner_may_use_a_claim_and_is_told_how(cluster, keys, machine, start):
    machine.amd("0000:03:00.0")
    cluster.flags = keys.flags()
    cluster.aggregator()
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("free")
    owner = "--identity", "controller"
    theirs = claim(cluster, "gpu", *owner)["id"]
    assert "belongs to controller" in refusal(cluster, "--claim", theirs, status=3)
    assert "--claim" not in refusal(cluster, "--gres", "gpu", status=1)
    assert f"add --claim {theirs}" in refusal(cluster, "--gres", "gpu", *owner, status=1)
    waiting = start("--gres", "gpu", *owner, "--wait", "1m", *HOLD)
    assert f"add --claim {theirs}" in waiting.stderr.readline()


@pytest.mark.parametrize("reserved", [False, True])
def test_a_command_divides_what_its_own_run_has(cluster, pair, start, reserved):
    inner = shlex.join(command_line("gpuroll", line(cluster, "--gres", "gpu:1")))
    inner += " --claim $GPUROLL_CLAIM"
    script = (f"{inner} -- sh -c 'echo $GPUROLL_GPUS; \"$@\"' sh "
              f"env GPUROLL_RUN=$GPUROLL_RUN GPUROLL_GPUS=$GPUROLL_GPUS {inner} -- "
              f"printenv GPUROLL_GPUS; {inner} --gpu 1 -- {inner} -- printenv GPUROLL_GPUS; read x")
    outer = ["--claim", claim(cluster, "gpu:2")["id"]] if reserved else ["--gres", "gpu:2"]
    job = start(*outer, "--", "sh", "-c", script)
    assert [job.stdout.readline().strip() for _ in range(3)] == [FIRST, SECOND, SECOND]
    assert "other run" in refusal(cluster, "--claim", held(cluster)[0], status=1)
    assert finish(job) == 0 and len(held(cluster)) == reserved


def test_a_command_divides_the_gpus_that_its_run_has_taken_back(cluster, pair, start):
    inner = shlex.join(command_line("gpuroll", line(cluster, "--gres", "gpu:1")))
    job = start("--gres", "gpu:2", "--ttl", "3s", "--", "sh", "-c", "echo $GPUROLL_CLAIM; read x; "
                f"{inner} --claim $GPUROLL_CLAIM -- printenv GPUROLL_CLAIM GPUROLL_GPUS")
    cluster.cli("release", job.stdout.readline().strip())
    eventually(lambda: "took its GPUs back" in job.stderr.readline())
    [new] = eventually(lambda: held(cluster))
    assert "another run" in refusal(cluster, "--claim", new, status=1)
    assert job.communicate("\n", PATIENCE)[0].split() == [new, FIRST]
