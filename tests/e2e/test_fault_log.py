"""`gpuroll faults`: the stored log of Xids and of findings about cards and adapters."""

import csv
import json
import sqlite3
from contextlib import closing

import pytest

from fake_nvml import H100_SXM, LIBRARY, RECOVERY, nvlinks
from harness import FIXTURES, eventually
from machine import nvidia_uuid
from test_fleet import simulate
from web import fetch

CARD = H100_SXM | {"DeviceGetSerial": "1650000001"}


def faults(cluster, *args):
    return cluster.ask("faults", *args)["faults"]


def codes(cluster, *args):
    return [fault["code"] for fault in faults(cluster, *args)]


def test_a_fault_is_logged_once_with_its_job_and_follows_its_card(cluster, nvml):
    nvml.add("0000:01:00.0", CARD)
    aggregator = cluster.aggregator()
    agent = nvml.agent(cluster)
    cluster.wait_for_states("free")
    assert "no faults since" in cluster.cli("faults").stdout
    claim = cluster.ask("claim", "--ttl", "1h")["claim"]
    nvml.xid(0, 13)
    eventually(lambda: codes(cluster) == ["xid"])
    cluster.cli("silence", "nvlink-down", "-w", "n1", "--for", "1h", "--reason", "known")
    nvml.set(0, nvlinks(12))
    xid, links = eventually(lambda: len(found := faults(cluster)) == 2 and found)
    common = {"node": "n1", "gpu": "n1/0000:01:00.0", "uuid": nvidia_uuid(0),
              "serial": "1650000001",
              "job": claim["id"], "user": claim["owner"]}
    assert xid.items() >= (common | {"xid": 13}).items() and xid["time"].endswith("Z")
    assert links.items() >= (common | {"message": "6 of 18 NVLinks are down"}).items()
    assert "end_time" not in links and "xid" not in links

    aggregator.kill()
    cluster.aggregator()
    cluster.wait_for_states("allocated")
    assert faults(cluster) == [xid, links]
    cluster.cli("release", claim["id"])
    nvml.set(0, nvlinks(18))
    eventually(lambda: "end_time" in faults(cluster)[1])

    agent.kill()
    nvml.set("-", {"EventSetWait_v2": None})
    cluster.agent("n2", nvml.machine, "--nvml", LIBRARY, env=nvml.env)
    moved = eventually(lambda: faults(cluster, "-w", "n2"))
    assert [(f["node"], f["moved_to"]) for f in moved] == [("n1", "n2")] * 2
    for name in "1650000001", nvidia_uuid(0):
        assert faults(cluster, "--card", name) == moved
    assert not faults(cluster, "--card", "1650000002") and not faults(cluster, "-w", "n3")
    assert codes(cluster, "-j", claim["id"], "--code", "xid") == ["xid"]
    assert not faults(cluster, "-j", "7") and not faults(cluster, "--until", "1h")

    [row, _] = csv.DictReader(cluster.cli("faults", "--csv").stdout.splitlines())
    assert row.items() >= (common | {"time": xid["time"], "code": "xid", "xid": "13"}).items()
    assert "Xid 13: " in cluster.cli("faults").stdout
    served = json.loads(fetch(cluster.host, "/api/v1/faults?since=1d&nodes=n2").text)
    assert served["faults"] == moved


def test_an_xid_that_came_before_a_job_did_not_hit_it(cluster, nvml, running):
    running(1, CARD | {RECOVERY: None})  # Otherwise the driver overrules the Xid 48.
    nvml.xid(0, 13)
    eventually(lambda: faults(cluster))
    claim = cluster.ask("claim")["claim"]["id"]
    nvml.xid(0, 48)
    eventually(lambda: [(f.get("xid"), f.get("job")) for f in faults(cluster)] in (
        [(13, None), (48, claim), (None, claim)], [(13, None), (None, claim), (48, claim)]))


def test_many_faults_come_in_pages_and_hidden_names_stay_hidden(cluster, keys):
    cluster.flags = keys.flags()
    keys.keygen("dashboard", "--role", "reader")
    cluster.aggregator("hide_names = true; stale_intervals = 100;")
    simulate(cluster, ("parallel_job", "sim0001"), ("port_down", "sim0001"),
             ("odd_driver", "sim0002"),
             ("hung_driver", "sim[0003-0130]"), nodes=130)
    found = eventually(lambda: len(found := faults(cluster)) == 1 + 128 * 8 and found)
    assert len({(f["node"], f.get("gpu")) for f in found}) == len(found)
    [port] = faults(cluster, "--code", "nic-down")
    assert port["adapter"] == "mlx5_0" and port["job"] and port["simulated"]

    hidden = faults(cluster, "--identity", "dashboard")
    hidden += json.loads(fetch(cluster.host, "/api/v1/faults").text)["faults"]
    assert len(hidden) == len(found) + 1000 and not any("job" in f or "user" in f for f in hidden)
    assert not faults(cluster, "--identity", "dashboard", "-j", port["job"])
    cluster.cli("silence", "nic-down", "-w", "sim0001", "--for", "1h", "--reason", "ask user1")
    [silence] = cluster.ask("silences", "--identity", "dashboard")["silences"]
    assert set(silence) == {"id", "code", "nodes", "expires_in_ms"}


def test_a_log_of_format_1_opens_whole(cluster):
    (cluster.folder / "history").mkdir()
    with closing(sqlite3.connect(cluster.folder / "history/faults.db")) as db:
        db.executescript((FIXTURES / "compat" / "fault-log-1.sql").read_text())
    cluster.aggregator()
    assert faults(cluster, "--since", "2025-01-01") == [
        {"time": "2025-03-01T12:00:00Z", "node": "g01", "gpu": "g01/0000:18:00.0", "uuid": "GPU-1",
         "serial": "1650000001", "code": "xid", "xid": 79, "job": "17_3", "user": "user1",
         "model": "NVIDIA H100", "message": "fallen off the bus", "moved_to": "g02"},
        {"time": "2025-03-01T12:01:00Z", "node": "g01", "adapter": "mlx5_4", "code": "nic-down",
         "message": "port 1 is down", "end_time": "2025-03-01T13:01:00Z"}]
    assert codes(cluster, "--since", "2025-03-01T12:30:00Z") == ["nic-down"]
    assert codes(cluster, "--since", "2025-01-01", "-j", "17") == ["xid"]


@pytest.mark.parametrize("args, cause", [
    (("--since", "soon"), "since"), (("--code", "nic-dwon"), "did you mean 'nic-down'"),
    (("-w", "g[1-"), "g[1-")])
def test_a_bad_request_is_refused(cluster, args, cause):
    cluster.aggregator()
    assert cause in cluster.cli("faults", *args, status=2).stderr
