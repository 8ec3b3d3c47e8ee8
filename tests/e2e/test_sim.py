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


def test_a_scenario_degrades_hardware_and_mends_it(cluster, tmp_path):
    kinds = ("narrow_pcie links_down low_power_limit odd_firmware ecc_off corrected_errors "
             "rising_errors hot_gpu throttled_gpu port_down slow_port missing_adapter").split()
    faults = [f'fault = "{kind}"; nodes = "sim0001"; gpu = {gpu}; lasted = "1m"; until = "5s";'
              for gpu, kind in enumerate(kinds)]
    faults += ['fault = "odd_driver"; nodes = "sim0002";',
               'fault = "stuck_collective"; nodes = "sim[0003-0004]";']
    (path := tmp_path / "scenario.conf").write_text(
        "faults = (" + ",".join(f"{{ {fault} }}" for fault in faults) + ");")
    cluster.aggregator()
    cluster.sim("--nodes", 4, "--gpus", 13, "--scenario", path)
    rows = cluster.wait_for_gpus(52)
    nics = cluster.ask("node", "sim0001")["nics"]
    card, load = ({kind: row[part] for kind, row in zip([*kinds, "none"], rows)}
                  for part in ("device", "load"))
    assert load["narrow_pcie"]["symptoms"] == {"pcie": {"width": 4, "expected_width": 16}}
    assert [card[kind]["card"]["links_up"] for kind in ("links_down", "none")] == [12, 18]
    assert card["low_power_limit"]["card"]["power_limit_watts"] == 350
    assert card["odd_firmware"]["firmware"] != card["none"]["firmware"]
    assert card["none"]["card"]["ecc"] and not card["ecc_off"]["card"]["ecc"]
    assert load["corrected_errors"]["health"]["corrected_errors"] == 250000
    assert load["rising_errors"]["symptoms"]["recent_corrected_errors"] > 1200
    assert load["hot_gpu"]["temperature_celsius"] == 91
    assert load["throttled_gpu"]["symptoms"]["throttled_ms"] >= 60000
    assert "symptoms" not in load["none"]
    assert len(nics) == 12 and "down_ms" in nics[9]["ports"][0]
    assert nics[10]["ports"][0]["rate_gbps"] == 100
    assert rows[13]["device"]["driver_version"] != card["none"]["driver_version"]
    assert len({row["holders"][0]["job"] for row in rows[26:]}) == 1
    assert all(row["load"]["busy_percent"] == 100 and row["load"]["power_watts"] < 140
               for row in rows[26:])
    eventually(lambda: cluster.gpus()[1]["device"]["card"]["links_up"] == 18)


@pytest.mark.parametrize("fault, cause", [
    ('fault = "odd_driver"; nodes = "sim0001"; gpu = 1;', "hits a whole node"),
    ('fault = "lost-gpu"; nodes = "sim0001";', "did you mean 'lost_gpu'"),
    ('fault = "lost_gpu"; nodes = "sim0001"; gpu = 8;', "only 8 GPUs"),
    ('fault = "silent_node";', "needs nodes"),
    ('fault = "silent_node"; nodes = "sim0001"; at = 5;', "a duration"),
])
def test_a_bad_scenario_is_refused(tmp_path, fault, cause):
    (path := tmp_path / "scenario.conf").write_text(f"faults = (\n{{ {fault} }});")
    message = run("gpuroll-sim", "--scenario", path, status=2).stderr
    assert f"{path}:2" in message and cause in message
