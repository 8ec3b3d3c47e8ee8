"""Partitions, power cuts and lost packets, between a head node and a GPU node."""

import os
import time

import pytest

import gpuroll
from harness import PORT, eventually, run
from machine import Machine, write
from network import HEAD, NODE, Network
from test_claims import claim, held
from test_stream import await_equal, mirror, updates


@pytest.fixture
def network(cluster, keys):
    """The test runs on the head."""
    try:
        network = Network()
    except PermissionError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"network namespaces need root: {error}")
    cluster.address, cluster.flags = f"{HEAD}:{PORT}", keys.flags()
    with network.on(HEAD):
        yield network
    network.close()


@pytest.fixture
def busy(machine):
    return machine.amd("0000:03:00.0") / "gpu_busy_percent"


def states(watcher):
    return [row.get("reason", row["state"]) for u in updates(watcher) for row in u["gpus"]]


@pytest.mark.parametrize("deaf", [[HEAD, NODE], [HEAD], [NODE]], ids=["both", "head", "node"])
def test_a_partition_heals(network, cluster, machine, busy, deaf):
    cluster.aggregator()
    with network.on(NODE):
        cluster.agent("n1", machine)
        cluster.wait_for_states("free")
        watcher = cluster.watch("--json")

    network.lose(100, *deaf)
    cluster.wait_for_states("stale")
    watcher.wait_for_log('"kind":"lost"')
    eventually(lambda: network.connections(NODE, PORT) == 0)
    assert cluster.ask("free")["whole"] == 0
    write(busy, 90)
    network.heal()
    cluster.wait_for_states("occupied")
    await_equal(cluster, watcher)


@pytest.mark.parametrize("language", ["c", "python"])
def test_a_claim_that_was_held_up_is_not_made_after_its_timeout(
        network, cluster, machine, busy, keys, open_client, language):
    """TCP would go on sending it after the client has closed the connection."""
    cluster.aggregator()
    cluster.agent("n1", machine)
    cluster.wait_for_states("free")
    # The handshake's packets are shorter than the request's.
    network.run(HEAD, "nft", "-f", "-", text="""table ip loss { chain arrivals {
        type filter hook input priority 0; iifname cable meta length > 600 counter drop; }; }""")
    tags = {"long": "x" * 900}
    with network.on(NODE):
        if language == "c":
            run("gpuroll", "claim", *cluster.flags, "-a", cluster.address, "--timeout", "2s",
                "--tag", f"long={tags['long']}", status=3)
        else:
            with pytest.raises(gpuroll.Timeout):
                open_client(cluster.address, keys=keys.folder, timeout=2).claim("gpu:1", tags=tags)
    eventually(lambda: not network.run(NODE, "ss", "-Htn", f"dport = {PORT + 1}"))
    network.heal()
    assert not cluster.ask("claims")["claims"]


def test_reports_that_were_held_up_do_not_make_a_gpu_free(network, cluster, machine, busy):
    """The connection outlives so short a partition, and then delivers all that it has kept."""
    cluster.aggregator()
    with network.on(NODE):
        cluster.agent("n1", machine)
    cluster.wait_for_states("free")
    network.lose(100, HEAD)
    cluster.wait_for_states("stale")
    write(busy, 90)
    watcher = cluster.watch("--json")
    time.sleep(1.2)
    network.heal()
    eventually(lambda: "occupied" in states(watcher))
    assert "free" not in states(watcher)


def test_lost_packets_cost_no_claim_and_no_change(network, cluster, machine, busy):
    machine.amd("0000:04:00.0")
    cluster.aggregator("sharing = ({ shard = 8; }); stale_intervals = 500;")
    with network.on(NODE):
        cluster.agent("n1", machine, interval="50ms")
        cluster.wait_for_states("free", "free")
        watcher = cluster.watch("--json")
        write(busy, 90)
        cluster.wait_for_states("occupied", "free")
        network.lose(5, HEAD, NODE)
        granted = [claim(cluster, "shard", "--ttl", "1h")["id"] for _ in range(4)]
    eventually(lambda: network.lost(HEAD) and network.lost(NODE))
    write(busy, 0)
    cluster.wait_for_states("free", "shared")
    network.heal()
    assert held(cluster) == granted
    await_equal(cluster, watcher)


def test_a_node_loses_power_and_boots_with_other_gpus(network, cluster, machine, busy, tmp_path):
    cluster.aggregator()
    with network.on(NODE):
        agent = cluster.agent("n1", machine, interval="400ms")
    cluster.wait_for_states("free")
    old = claim(cluster, "gpu", "--ttl", "1h", "--wait", "20s")
    watcher = cluster.watch("--json")

    network.cut_power(NODE, agent)
    cluster.wait_for_states("stale")
    assert network.connections(HEAD, PORT) == 1
    network.plug_in()
    refitted = Machine(tmp_path / "refitted")
    refitted.nvidia("0000:17:00.0", 0)
    refitted.nvidia("0000:18:00.0", 1)
    refitted.process(1, "systemd")  # So that it can be seen that nothing has a GPU open.
    with network.on(NODE):
        cluster.agent("n1", refitted, interval="400ms")
    rows = cluster.wait_for_states("free", "free")
    assert {row["device"]["vendor"] for row in rows} == {"nvidia"}
    assert held(cluster) == [old["id"]] and "claim-over-capacity" in cluster.findings()
    await_equal(cluster, watcher)
    eventually(lambda: network.connections(HEAD, PORT) == 1)  # The half-open one has gone.


def test_the_head_loses_power(network, cluster, machine, busy):
    """A subscriber sends nothing, so TCP alone would never tell it (libzmq's issue 1245)."""
    aggregator = cluster.aggregator()
    with network.on(NODE):
        cluster.agent("n1", machine)
        cluster.wait_for_states("free")
        watcher = cluster.watch("--json")

    network.cut_power(HEAD, aggregator)
    write(busy, 90)
    network.plug_in()
    with network.on(HEAD):
        cluster.aggregator()
        cluster.wait_for_states("occupied")
    eventually(lambda: [row["state"] for row in mirror(watcher).values()] == ["occupied"])
    assert len({u["epoch"] for u in updates(watcher) if u["kind"] == "snapshot"}) == 2
