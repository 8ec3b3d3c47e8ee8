"""A name server or a directory service that hangs holds up nothing but the name that it owes."""

import json
import os

import pytest

from fake_nvml import COMPUTE, RATES, FakeNvml, processes
from harness import PORT, eventually, run
from machine import GIB
from test_local_users import NOBODY, nobody, public  # noqa: F401
from test_stopping import stalling

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
HUNG_NAME = f"spare.test:{PORT}"


@pytest.fixture
def stall(tmp_path):
    (flag := tmp_path / "stall").touch()
    return flag


def start_agent(cluster, machine, aggregators, env, *args):
    machine.amd("0000:03:00.0")
    return cluster.start("gpuroll-agent", "-a", aggregators, "--insecure", "--node", "n1",
                         "--sysroot", machine, "--state-dir", cluster.folder / "n1",
                         "--interval", "200ms", *args, ready="reporting as", env=env)


def test_an_agent_reports_by_address_while_a_spare_name_hangs(cluster, machine, stall):
    agent = start_agent(cluster, machine, f"{HUNG_NAME},{cluster.address}",
                        stalling("lookup", stall))
    agent.wait_for_log("lookup is stalled")
    cluster.aggregator()
    cluster.wait_for_gpus(1)


def test_an_agent_follows_a_name_that_moves_while_another_hangs(make_cluster, machine, stall):
    old, new, head = make_cluster(), make_cluster(), stall.with_name("head")
    head.write_text(old.host)
    aggregator = old.aggregator()
    new.aggregator()
    start_agent(old, machine, f"{HUNG_NAME},head.test:{PORT}",
                stalling("lookup", stall) | {"HEAD_FILE": str(head)})
    old.wait_for_gpus(1)
    head.write_text(new.host)
    aggregator.kill()
    new.wait_for_gpus(1)


def test_a_reload_gets_away_from_a_name_that_hangs(cluster, machine, stall):
    machine.amd("0000:03:00.0")
    config, head = stall.with_name("agent.conf"), stall.with_name("head")
    head.write_text(cluster.host)
    config.write_text(f'aggregators = ["{HUNG_NAME}"];')
    cluster.aggregator()
    agent = cluster.start(
        "gpuroll-agent", "-c", config, "--insecure", "--node", "n1", "--sysroot", machine,
        "--state-dir", cluster.folder / "n1", ready="lookup is stalled",
        env=stalling("lookup", stall) | {"HEAD_FILE": str(head)})
    config.write_text(f'aggregators = ["head.test:{PORT}"];')
    agent.reload()
    cluster.wait_for_gpus(1)


@pytest.mark.parametrize("order", ["{name},{address}", "{address},{name}"])
def test_a_command_is_answered_and_ends_while_a_name_hangs(cluster, pair, stall, order):
    result = run("gpuroll", "status", "--json", "--insecure", "--timeout", "4s", "-a",
                 order.format(name=HUNG_NAME, address=cluster.address),
                 env=stalling("lookup", stall))
    assert json.loads(result.stdout)["nodes"] == 1


def test_a_command_claims_nothing_without_its_users_name(cluster, pair, stall):
    result = run("gpuroll", "claim", "--gres", "gpu", "-a", cluster.address, "--timeout", "300ms",
                 status=3, env=stalling("user", stall))
    assert "has not named the user" in result.stderr
    assert cluster.ask("status")["claims"] == 0


def test_free_answers_and_warns_without_its_users_name(cluster, pair, stall):
    result = run("gpuroll", "free", "--json", "-a", cluster.address, "--timeout", "4s",
                 env=stalling("user", stall))
    assert json.loads(result.stdout)["whole"] == 2
    assert "the directory service does not answer" in result.stderr


def test_an_agent_reports_while_its_freq_group_is_not_found(cluster, machine, stall):
    (config := stall.with_name("agent.conf")).write_text('freq_group = "root";')
    cluster.aggregator()
    agent = start_agent(cluster, machine, cluster.address, stalling("user", stall), "-c", config)
    agent.wait_for_log("user is stalled")
    cluster.wait_for_gpus(1)


def test_a_process_has_no_user_until_the_name_is_found(cluster, machine, stall, tmp_path):
    machine.process(4301, uid=NOBODY)
    nvml = FakeNvml(machine, tmp_path / "nvml")
    nvml.add("0000:03:00.0")
    cluster.aggregator()
    nvml.agent(cluster, env=stalling("user", stall))
    cluster.wait_for_states("free")
    cluster.ask("claim", "--gres", "gpu")
    nvml.set(0, {RATES: [50, 0], COMPUTE: processes((4301, 2 * GIB))})

    def listed():
        return cluster.gpus()[0]["load"].get("processes")

    [process] = eventually(listed)
    assert process["uid"] == NOBODY and "user" not in process
    assert "foreign-process" not in cluster.findings()
    stall.unlink()
    eventually(lambda: listed()[0].get("user") == "nobody")
    assert "foreign-process" in cluster.findings()


@as_root
def test_an_unnamed_caller_keeps_its_claims_and_makes_no_new_one(
        cluster, pair, stall, nobody):  # noqa: F811
    old = nobody("claim", "--gres", "gpu", "--ttl", "10m")["claim"]
    roots = cluster.ask("claim", "--gres", "shard", "--ttl", "10m")["claim"]
    pair.aggregator.kill()
    aggregator = cluster.aggregator(env=stalling("user", stall) | {"STALL_UID": str(NOBODY)})
    assert nobody("status")["claims"] == 2
    aggregator.wait_for_log("user is stalled")
    cluster.wait_for_gpus(2)

    assert f"name the user {NOBODY}" in nobody("claim", "--gres", "shard", status=3)
    assert "belongs to root" in nobody("release", roots["id"], status=3)
    nobody("renew", old["id"])
    nobody("release", old["id"])
    stall.unlink()
    eventually(lambda: "the user nobody" in nobody("forget", "n1", status=3))
    assert nobody("claim", "--gres", "shard")["claim"]["owner"] == "nobody"
