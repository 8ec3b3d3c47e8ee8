"""The simulated fleet."""

import pytest

from harness import ROOT, eventually, run


def test_a_fleet_follows_from_its_seed_however_it_is_split(make_cluster):
    def hardware(*runs):
        cluster = make_cluster()
        cluster.aggregator()
        for args in runs:
            cluster.sim("--gpus", 2, *args)
        return [(row["id"], row["device"]) for row in cluster.wait_for_gpus(24)]

    whole = hardware(["--nodes", 12, "--seed", 5])
    assert whole == hardware(["--nodes", 5, "--seed", 5], ["--nodes", 7, "--first", 6, "--seed", 5])
    assert whole != hardware(["--nodes", 12, "--seed", 6])
    assert len({device["model"] for _, device in whole}) == 3


def test_simulated_nodes_are_marked_in_every_view(cluster):
    cluster.aggregator()
    cluster.sim("--nodes", 16, "--scenario", ROOT / "conf/scenario.conf", interval="1s")
    cluster.wait_for_gpus(128)
    eventually(cluster.findings)
    for command in ["status", "gpus", "free", "inventory", "problems", "node sim0001",
                    "topo sim0001", "gres list"]:
        for form in [], ["--csv"], ["--json"]:
            assert "simulated" in cluster.cli(*command.split(), *form).stdout.lower()
    assert all(row["simulated"] for row in cluster.gpus())
    assert cluster.ask("status")["nodes_simulated"] == 16


def test_a_scenario_injects_faults_and_ends_them(cluster, tmp_path):
    (path := tmp_path / "scenario.conf").write_text("""faults = (
        { fault = "lost_gpu"; nodes = "sim0001"; gpu = 1; },
        { fault = "hung_driver"; nodes = "sim[0002-0003]"; at = "1s"; until = "6s"; },
        { fault = "silent_node"; nodes = "sim0004"; at = "2s"; });""")
    cluster.aggregator()
    cluster.sim("--nodes", 4, "--gpus", 2, "--scenario", path)

    def reasons():
        return [row.get("reason") for row in cluster.gpus()]
    eventually(lambda: reasons() == [None, "lost"] + ["hung"] * 4 + ["stale"] * 2)
    assert cluster.findings()["driver-hung"]["nodes"] == "sim[0002-0003]"
    eventually(lambda: reasons() == [None, "lost"] + [None] * 4 + ["stale"] * 2)


@pytest.mark.parametrize("fault, cause", [
    ('fault = "lost-gpu"; nodes = "sim0001";', "did you mean 'lost_gpu'"),
    ('fault = "lost_gpu"; nodes = "sim0001"; gpu = 8;', "only 8 GPUs"),
    ('fault = "silent_node";', "needs nodes"),
    ('fault = "silent_node"; nodes = "sim0001"; at = 5;', "a duration"),
])
def test_a_bad_scenario_is_refused(tmp_path, fault, cause):
    (path := tmp_path / "scenario.conf").write_text(f"faults = (\n{{ {fault} }});")
    message = run("gpuroll-sim", "--scenario", path, status=2).stderr
    assert f"{path}:2" in message and cause in message
