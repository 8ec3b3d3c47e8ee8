"""Claims on nodes outside Slurm, on an aggregator that polls Slurm."""

import pytest

from controller import Replay, node_line
from harness import eventually, run
from machine import Machine, write
from test_claims import claim
from test_usage import say

IDLE = "gpu:0(IDX:N/A)"


@pytest.fixture
def site(cluster):
    """Slurm has n1. lab1 is named in claim_nodes, and lab2 is not."""
    site = Replay(cluster, {"n1": "gpu:1"}, "Name=gpu File=/dev/nvidia0")
    site.say(node_line("n1", "gpu:1", IDLE))
    site.start()
    for name in "lab1", "lab2":
        machine = Machine(cluster.folder / f"machine-{name}")
        machine.amd("0000:03:00.0")
        cluster.agent(name, machine, interval="300ms")
    set_claim_nodes(site, "lab1")
    cluster.wait_for_states("free", "unconfigured", "free")
    return site


def set_claim_nodes(site, nodes):
    config = site.cluster.config
    kept = config.read_text().split("claim_nodes")[0]
    write(config, f'{kept}claim_nodes = "{nodes}"; sharing = ({{ shard = 2; }});')
    site.aggregator.reload()


def refusal(cluster, node):
    return cluster.cli("claim", "--gres", "gpu", "-w", node, status=3).stderr


def holders(cluster, node):
    gpu, = cluster.ask("node", node)["gpus"]
    return [holder.get("claim") or holder["job"] for holder in gpu["holders"]]


def test_only_the_named_nodes_are_claimed(site, cluster):
    assert all("only authority" in refusal(cluster, node) for node in ("n1", "lab2"))
    first, second = claim(cluster, "shard"), claim(cluster, "shard")
    assert holders(cluster, "lab1") == [first["id"], second["id"]]
    assert claim(cluster, "gpu", status=1)["verdict"] == "busy"  # Though n1 is free.
    assert "lab1" not in " ".join(f["nodes"] for f in cluster.ask("problems")["findings"])


def test_they_are_claimed_while_the_controller_is_down_but_its_nodes_are_not(site, cluster):
    site.command("scontrol", "exit 1")
    cluster.wait_for_states("free", "unconfigured", "allocation_unknown")
    assert claim(cluster, "gpu")["node"] == "lab1" and "only authority" in refusal(cluster, "n1")


def test_a_node_in_slurm_conf_is_not_claimed_even_if_a_poll_misses_it(site, cluster):
    set_claim_nodes(site, "lab1,n1")
    site.say(node_line("n2", "gpu:1", IDLE))
    cluster.wait_for_states("free", "unconfigured", "allocation_unknown")
    assert cluster.findings()["claim-node-in-slurm"]["nodes"] == "n1"
    assert "only authority" in refusal(cluster, "n1")


def test_a_claimed_node_that_joins_slurm_is_slurms_alone(site, cluster):
    id = claim(cluster, "gpu")["id"]
    site.say(node_line("n1", "gpu:1", IDLE) + node_line("lab1", "gpu:1", IDLE))
    eventually(lambda: "claim-node-in-slurm" in cluster.findings())
    assert site.free("-w", "lab1") == (0, 0, 0)
    assert "cannot be renewed" in cluster.cli("renew", id, status=3).stderr

    site.command("squeue", "exit 1")
    eventually(lambda: "slurm-unreachable" in cluster.findings())
    assert "only authority" in refusal(cluster, "lab1")


def test_a_claim_on_a_node_that_leaves_claim_nodes_runs_out(site, cluster):
    id = claim(cluster, "gpu", "--ttl", "10s", "--key", "k")["id"]
    set_claim_nodes(site, "lab2")
    assert holders(cluster, "lab1") == [id]
    assert "cannot be renewed" in cluster.cli("renew", id, status=3).stderr
    cluster.cli("claim", "--gres", "gpu", "--ttl", "10s", "--key", "k", status=3)
    eventually(lambda: not cluster.ask("claims")["claims"])


@pytest.mark.parametrize("nodes, jobs", [
    (node_line("d1", "gpu:1", IDLE, rest="NodeAddr=10.0.0.1 NodeHostName=LAB1.example.org"), {}),
    (node_line("d1", "gpu:1", IDLE, rest="NodeAddr=lab1 NodeHostName=d1"), {}),
    (node_line("lab1", "gpu:1", IDLE), {}),
    ("", {7: ("user1", {"lab1": "gpu:1(IDX:0)"})}),
], ids=["host", "address", "name", "job"])
def test_a_node_that_slurm_has_listed_stays_slurms_until_forgotten(site, cluster, nodes, jobs):
    n1 = node_line("n1", "gpu:1", IDLE)
    say(site, n1 + nodes, jobs)
    eventually(lambda: "claim-node-in-slurm" in cluster.findings())
    say(site, n1.replace("MIXED", "MIXED+DRAIN"), {})
    eventually(lambda: cluster.gpus("-w", "n1")[0].get("reason") == "drained")
    assert "only authority" in refusal(cluster, "lab1")

    site.command("scontrol", "exit 1")
    assert site.aggregator.stop() == 0
    cluster.aggregator('claim_nodes = "lab1";', "--slurm", "--insecure",
                       "--slurm-conf", site.folder / "slurm.conf", env={"PATH": "/nonexistent"})
    eventually(lambda: cluster.ask("status")["nodes_fresh"] == 3)
    assert "only authority" in refusal(cluster, "lab1")
    cluster.cli("forget", "lab1")
    eventually(lambda: site.free() == (1, 0, 0))
    assert claim(cluster, "gpu")["node"] == "lab1"


def test_no_set_of_nodes_mixes_the_two_kinds(site, cluster):
    assert cluster.ask("fit", "--gres", "gpu")["nodes_fitting"] == 2
    assert cluster.ask("fit", "--gres", "gpu", "--nodes", "2", status=1)["fits"] == []
    assert "2 in_slurm" in cluster.cli("claim", "--gres", "gpu", "--nodes", "2", status=1).stderr
    set_claim_nodes(site, "lab[1-2]")
    fits = cluster.ask("fit", "--gres", "gpu", "--nodes", "2")["fits"]
    assert [fit["node"] for fit in fits] == ["lab1", "lab2"]


def test_job_blames_the_filter_that_leaves_its_gpus_out(site, cluster):
    id = claim(cluster, "gpu")["id"]
    assert "that the filter selects" in cluster.cli("job", id, "-w", "zz", status=1).stderr


def test_a_gpu_that_was_claimed_before_slurm_came_is_not_free(cluster):
    site = Replay(cluster, {"n1": "gpu:2"}, "Name=gpu File=/dev/nvidia[0-1]")
    site.say(node_line("n1", "gpu:2", IDLE))
    aggregator, agent = cluster.aggregator(), site.start_agent("n1")
    cluster.wait_for_states("free", "free")
    id = claim(cluster, "gpu")["id"]
    assert agent.stop() == 0 and aggregator.stop() == 0

    site.start()
    eventually(lambda: site.not_counted() == {"allocated": 1})
    assert cluster.gpus()[0]["holders"][0]["claim"] == id
    assert "cannot be renewed" in cluster.cli("renew", id, status=3).stderr
    assert "it has claims" in cluster.findings()["claim-node-in-slurm"]["message"]
    cluster.cli("release", id)
    assert site.free() == (2, 0, 0) and not cluster.findings()


def test_a_bad_host_list_is_named(tmp_path):
    write(path := tmp_path / "aggregator.conf", 'claim_nodes = "lab[1-";')
    said = run("gpuroll-aggregator", "-c", path, "--check-config", status=2).stderr
    assert f"{path}:1" in said and "claim_nodes" in said
