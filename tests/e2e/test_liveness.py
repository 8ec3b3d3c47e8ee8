"""The view follows the cluster: load, hardware, silence, restarts and name clashes."""

import signal
import time

import zmq

from harness import eventually
from machine import Machine, nvidia_uuid, write


def test_a_change_of_load_shows(cluster, machine):
    folder = machine.amd("0000:03:00.0", busy=3)
    cluster.aggregator()
    cluster.agent("n1", machine)
    assert cluster.wait_for_states("free")[0]["load"]["busy_percent"] == 3

    write(folder / "gpu_busy_percent", 87)
    assert cluster.wait_for_states("occupied")[0]["load"]["busy_percent"] == 87
    assert cluster.ask("free")["not_counted"] == [{"reason": "occupied", "count": 1}]


def test_a_killed_agent_turns_stale_and_can_be_forgotten(cluster, machine):
    machine.amd("0000:03:00.0")
    cluster.aggregator()
    agent = cluster.agent("n1", machine)
    cluster.wait_for_states("free")

    agent.kill()
    [row] = cluster.wait_for_states("stale")
    assert row["age_ms"] > 1000 and "busy_percent" not in row["load"]
    assert cluster.ask("free").items() >= {"whole": 0, "shard": 0}.items()
    assert cluster.gpus("--max-busy", "100") == []
    assert cluster.findings()["node-stale"]["nodes"] == "n1"

    assert cluster.ask("forget", "n1") == {"nodes": "n1", "count": 1}
    assert cluster.ask("status")["nodes"] == 0
    assert "n1" in cluster.cli("forget", "n1", status=1).stderr


def test_a_restarted_aggregator_gets_the_inventory_unasked(cluster, machine):
    """With this interval, no report is due for an hour."""
    machine.amd("0000:03:00.0")
    aggregator = cluster.aggregator()
    cluster.agent("n1", machine, interval="1h")
    cluster.wait_for_gpus(1)

    aggregator.kill()
    cluster.aggregator()
    assert cluster.wait_for_states("free")[0]["shares"]["total"] == 4


def test_a_live_node_that_is_forgotten_is_asked_for_its_inventory(cluster, machine):
    """The periodic inventory is a minute away, which is longer than a test waits."""
    machine.amd("0000:03:00.0")
    cluster.aggregator()
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_gpus(1)
    cluster.cli("forget", "n1")
    assert cluster.wait_for_gpus(1)[0]["node"] == "n1"


def test_an_agent_feeds_every_aggregator_and_the_cli_fails_over(make_cluster, machine):
    first, second = make_cluster(), make_cluster()
    machine.amd("0000:03:00.0")
    doomed = first.aggregator()
    first.agent("n1", machine, "-a", second.address)
    first.wait_for_gpus(1)
    second.aggregator()
    second.wait_for_gpus(1)

    doomed.kill()
    assert second.ask("status", "-a", first.address)["nodes"] == 1


def test_gpus_appear_vanish_and_return(cluster, machine):
    machine.nvidia("0000:01:00.0", 0)
    machine.process(1, "systemd")
    cluster.aggregator()
    cluster.agent("n1", machine)
    cluster.wait_for_states("free")
    machine.nvidia("0000:02:00.0", 1)
    cluster.wait_for_states("free", "free")

    machine.unplug("0000:01:00.0")
    lost, other = cluster.wait_for_states("lost", "free")
    assert (lost["device"]["uuid"], lost["index"], other["index"]) == (nvidia_uuid(0), 0, 1)
    assert "0000:01:00.0" in cluster.findings()["gpu-lost"]["message"]
    assert cluster.ask("free")["shard"] == 4

    machine.amd("0000:01:00.0", under="pci0000:00")
    assert cluster.wait_for_states("free", "free")[0]["device"]["vendor"] == "amd"


def test_a_gpu_that_leaves_the_bus_is_lost_though_its_driver_lists_it(cluster, machine):
    machine.nvidia("0000:01:00.0", 0)
    machine.process(1, "systemd")
    cluster.aggregator()
    agent = cluster.agent("n1", machine)
    cluster.wait_for_states("free")
    (machine.root / "sys/bus/pci/devices/0000:01:00.0").unlink()
    assert cluster.wait_for_states("lost")[0]["device"]["pci_id"] == "10de:1eb8"
    agent.wait_for_log("0000:01:00.0 lost")


def test_a_restart_with_a_shorter_interval_takes_over_at_its_own_pace(cluster, machine):
    folder = machine.amd("0000:03:00.0")
    cluster.aggregator()
    agent = cluster.agent("n1", machine, interval="1h")
    cluster.wait_for_states("free")
    agent.kill()
    write(folder / "gpu_busy_percent", 100)
    cluster.agent("n1", machine)
    assert cluster.wait_for_states("occupied")
    assert set(cluster.findings()) == {"gpu-use-unexplained"}


def test_a_uuid_that_comes_late_is_picked_up(cluster, machine):
    machine.nvidia("0000:01:00.0", 0, information="Model: Tesla T4\nDevice Minor: 0")
    cluster.aggregator()
    cluster.agent("n1", machine)
    eventually(lambda: cluster.ask("status")["reports_received"] > 6)
    machine.write("proc/driver/nvidia/gpus/0000:01:00.0/information", f"GPU UUID: {nvidia_uuid(9)}")
    assert eventually(lambda: cluster.gpus()[0]["device"].get("uuid")) == nvidia_uuid(9)


def test_two_machines_with_one_name_are_a_finding(cluster, machine, tmp_path):
    machine.amd("0000:03:00.0")
    other = Machine(tmp_path / "other")
    other.nvidia("0000:17:00.0", 0)
    other.process(1, "systemd")
    cluster.aggregator()
    first = cluster.agent("n1", machine, interval="1s")
    cluster.wait_for_gpus(1)
    cluster.agent("n1", other, "--state-dir", tmp_path / "state", interval="1s")

    def clash():
        assert [row["device"]["vendor"] for row in cluster.gpus()] == ["amd"]
        return cluster.findings().get("name-clash")
    assert eventually(clash)["nodes"] == "n1"
    assert cluster.ask("free")["whole"] == 0

    first.kill()
    assert cluster.wait_for_states("free")[0]["device"]["vendor"] == "nvidia"
    assert cluster.findings() == {}


def test_a_stopped_agent_is_stale_and_comes_back(cluster, machine):
    machine.amd("0000:03:00.0")
    cluster.aggregator()
    agent = cluster.agent("n1", machine)
    cluster.wait_for_states("free")
    agent.process.send_signal(signal.SIGSTOP)
    assert cluster.wait_for_states("stale")[0]["state"] == "unavailable"
    agent.process.send_signal(signal.SIGCONT)
    assert "reason" not in cluster.wait_for_states("free")[0]


def test_forget_takes_every_stale_node_that_has_no_claim(cluster, machine):
    machine.amd("0000:03:00.0")
    cluster.aggregator()
    sim = cluster.sim("--nodes", 300, "--gpus", 1, "--busy", 0, "--connections", 1, interval="1s")
    cluster.wait_for_gpus(300)
    cluster.ask("claim", "-w", "sim0007", "--ttl", "1h")
    sim.kill()
    cluster.agent("n1", machine, interval="2s")
    eventually(lambda: (s := cluster.ask("status"))["nodes"] == 301 and s["nodes_fresh"] == 1)
    assert "NODES" in cluster.cli("forget", status=2).stderr
    assert cluster.ask("forget", "--stale", "n1,sim0001")["nodes"] == "sim0001"
    assert cluster.ask("forget", "--stale") == {
        "nodes": "sim[0002-0006,0008-0300]", "count": 298, "kept": "sim0007"}
    assert "kept sim0007" in cluster.cli("forget", "--stale").stdout
    assert cluster.ask("status")["nodes"] == 2


def test_nodes_are_not_blamed_for_the_aggregators_own_stall(cluster, machine, pb, connect):
    machine.amd("0000:03:00.0")
    aggregator = cluster.aggregator()
    cluster.agent("n1", machine, interval="500ms")
    cluster.wait_for_states("free")
    client = connect(zmq.REQ, cluster.queries_endpoint)
    client.send(request := pb.Request(problems={}).SerializeToString())
    client.recv()
    aggregator.process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    client.send(request)
    aggregator.process.send_signal(signal.SIGCONT)
    findings = pb.Reply.FromString(client.recv()).problems.findings
    assert "node-stale" not in [finding.code for finding in findings]
