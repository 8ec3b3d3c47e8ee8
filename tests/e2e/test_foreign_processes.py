"""Whose the processes on a claimed GPU are, and whose load they count as."""

import os
from types import SimpleNamespace

import pytest

from fake_nvml import COMPUTE, RATES, FakeNvml, processes
from harness import eventually
from machine import GIB
from test_claims import claim
from test_library import call
from web import fetch

OWN, OTHER, CONTAINER, DISPLAY, MPS = range(4301, 4306)


@pytest.fixture
def card(cluster, machine, tmp_path):
    machine.write("etc/passwd", "user2:x:4242:4242::/:/bin/sh")
    machine.process(OWN, uid=os.geteuid())
    machine.process(OTHER)
    machine.process(CONTAINER, uid=4243, cgroup=f"0::/system.slice/docker-{'ab' * 32}.scope")
    machine.process(DISPLAY, "Xorg")
    machine.process(MPS, "nvidia-cuda-mps")
    nvml = FakeNvml(machine, tmp_path / "nvml")
    nvml.add("0000:03:00.0")

    def run(loads):
        """`loads` maps a pid to its load. Each process has 2 GiB."""
        nvml.set(0, {RATES: [sum(loads.values()), 0],
                     COMPUTE: processes(*((pid, 2 * GIB) for pid in loads)),
                     "DeviceGetProcessUtilization":
                         [word for pid in loads for word in (pid, 9, loads[pid])] or None})
        eventually(lambda: [p["pid"] for p in cluster.gpus()[0]["load"].get("processes", [])]
                   == sorted(loads))

    def start(config=""):
        cluster.aggregator("sharing = ({ shard = 4; });" + config)
        nvml.agent(cluster)
        cluster.wait_for_states("free")

    return SimpleNamespace(run=run, start=start, holders=lambda: cluster.gpus()[0]["holders"])


@pytest.mark.parametrize("gres", ["gpu", "shard"])
def test_another_users_process_is_reported_and_not_charged(card, cluster, gres):
    card.start()
    claim(cluster, gres)
    card.run({OWN: 20, OTHER: 70})
    assert f"pid {OTHER} (user2)" in cluster.findings()["foreign-process"]["message"]
    eventually(lambda: card.holders()[0].get("busy_percent") == 20)
    assert card.holders()[0]["memory_bytes"] == 2 * GIB
    rejected, = claim(cluster, "shard", status=1)["rejected"]
    assert rejected["reason"] == {"gpu": "allocated", "shard": "foreign_process"}[gres]

    card.run({OWN: 20})
    assert "foreign-process" not in cluster.findings()
    claim(cluster, "shard", status=int(gres == "gpu"))


def test_hidden_names_stay_hidden(card, cluster):
    card.start("hide_names = true;")
    claim(cluster, "shard")
    card.run({OTHER: 70})
    eventually(lambda: "foreign-process" in fetch(cluster.host, "/api/v1/events").text)
    for query in "problems", "events":
        assert "user2" not in fetch(cluster.host, f"/api/v1/{query}").text


@pytest.mark.parametrize("pid", [CONTAINER, MPS])
def test_work_that_could_be_the_owners_is_no_alarm_and_no_zero(card, cluster, pid):
    card.start()
    claim(cluster, "shard")
    eventually(lambda: card.holders()[0].get("recent_busy_percent") == 0)
    card.run({pid: 95})
    eventually(lambda: not {"busy_percent", "recent_busy_percent"} & card.holders()[0].keys())
    assert "foreign-process" not in cluster.findings()


def test_a_display_server_and_an_owner_that_is_no_account_raise_no_alarm(card, cluster):
    card.start()
    id = claim(cluster, "shard")["id"]
    card.run({OWN: 20, DISPLAY: 5})
    assert "foreign-process" not in cluster.findings()

    call(cluster.address, "claim fit.gres shard owner controller")
    cluster.cli("release", id)
    card.run({OTHER: 95})
    holder, = card.holders()
    assert holder["user"] == "controller" and "busy_percent" not in holder
    assert "foreign-process" not in cluster.findings()


def test_a_claim_on_shares_has_its_part_of_its_owners_load(card, cluster):
    card.start()
    claim(cluster, "shard")
    eventually(lambda: card.holders()[0].get("recent_busy_percent") == 0)
    card.run({OWN: 95})
    eventually(lambda: card.holders()[0].get("recent_busy_percent", 0) > 50)
    assert card.holders()[0]["busy_percent"] == 95

    claim(cluster, "shard")
    eventually(lambda: [holder.get("busy_percent") for holder in card.holders()] == [47.5, 47.5])
    assert not any("memory_bytes" in holder for holder in card.holders())
