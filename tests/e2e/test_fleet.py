"""The findings about degraded hardware, and what admins can do with them."""

import csv
import sqlite3
from contextlib import closing

import pytest

import expected
from controller import Replay, node_line
from fake_nvml import nvlinks
from harness import FIXTURES, eventually, run
from hgx_fleet import make_fleet, start_fleet

HARDWARE = {"pcie-degraded", "nvlink-down", "nic-down", "nic-slow", "gpu-hot", "gpu-slowed",
            "errors-rising", "many-errors", "odd-one-out"}


def found(cluster, *args):
    findings = [f for f in cluster.ask("problems", *args)["findings"] if f["code"] in HARDWARE]
    assert all(f["fix"] for f in findings)
    return {(f["nodes"], f["code"], f["message"]) for f in findings}


def simulate(cluster, *faults, nodes=4):
    """Each fault is its name, its nodes and any further settings. The first four have H100s."""
    (path := cluster.folder / "scenario.conf").write_text("faults = (" + ",".join(
        f'{{ fault = "{name}"; nodes = "{where}"; {" ".join(rest)} }}'
        for name, where, *rest in faults) + ");")
    return cluster.sim("--nodes", nodes, "--scenario", path)


def odd(part, what, usual):
    return "odd-one-out", f"{part}: {what}, where most of its kind have {usual}"


def test_each_fault_planted_in_twelve_nodes_is_named_and_nothing_else_is(cluster, recorded):
    nodes = make_fleet(recorded)
    for node in nodes:
        node.port_uncabled(7)
    cluster.aggregator("stale_intervals = 40;")
    [first, *_] = start_fleet(cluster, nodes)
    nodes[0].port_down(1)
    nic = [f"adapter {name}" for name in nodes[0].adapters]
    gpu = [f"GPU {address}" for address in nodes[0].gpus]
    wanted = {("n01", "nic-down", f"{nic[1]}: port 1 is down")}
    eventually(lambda: found(cluster) == wanted)
    events = cluster.ask("events")["events"]
    assert [e["node"] for e in events if e.get("code") in HARDWARE] == ["n01"]

    nodes[1].slow_port(2)
    nodes[2].narrow_pcie(3)
    nodes[3].links_down(4)
    nodes[4].low_power_limit(5)
    nodes[5].corrected_errors(6)
    for node in nodes[6:9]:
        node.agent.kill()
    nodes[6].odd_firmware(7)
    nodes[7].odd_driver()
    nodes[8].corrected_errors(0)  # These three are there before their agents start.
    nodes[8].slow_port(0)
    nodes[8].ecc_off(1)
    for node in nodes[6:9]:
        node.start(cluster)
    wanted |= {
        ("n02", "nic-slow", f"{nic[2]}: port 1 runs at 100 of 400 Gb/s"),
        ("n03", "pcie-degraded", f"{gpu[3]}: PCIe runs on 4 of 16 lanes"),
        ("n04", "nvlink-down", f"{gpu[4]}: 6 of 18 NVLinks are down"),
        ("n05", *odd(gpu[5], "power limit 350 W", "700 W")),
        ("n06", "errors-rising", f"{gpu[6]}: at least 200000 corrected errors within an hour"),
        ("n07", *odd(gpu[7], "firmware 96.00.74.00.01", first["device"]["firmware"])),
        ("n08", *odd("all GPUs", "driver 570.86.15", first["device"]["driver_version"])),
        ("n09", "many-errors",
         f"{gpu[0]}: at least 250000 corrected errors since the driver was loaded"),
        ("n09", "nic-slow", f"{nic[0]}: port 1 runs on a single lane, at 100 Gb/s"),
        ("n09", *odd(gpu[1], "ECC off", "on"))}
    eventually(lambda: found(cluster) == wanted)
    assert [f["code"] for f in cluster.ask("node", "n05")["findings"]].count("odd-one-out") == 1


def test_the_recorded_machines_together_have_no_degraded_hardware(cluster, recorded, captures):
    cluster.aggregator("stale_intervals = 40;")
    names = expected.sections(captures)
    for name in names:
        cluster.agent(name, recorded(name), interval="1s")
    simulate(cluster, ("ecc_off", "sim0001"))  # Its finding shows that a survey has seen them all.
    eventually(lambda: cluster.ask("status")["nodes_fresh"] == len(names) + 4)
    assert [nodes for nodes, *_ in eventually(lambda: found(cluster))] == ["sim0001"]


def test_each_fault_of_the_simulator_is_named(cluster):
    codes = {"narrow_pcie": "pcie-degraded", "links_down": "nvlink-down", "port_down": "nic-down",
             "slow_port": "nic-slow", "hot_gpu": "gpu-hot", "throttled_gpu": "gpu-slowed",
             "rising_errors": "errors-rising", "corrected_errors": "many-errors",
             **dict.fromkeys(["low_power_limit", "odd_firmware", "odd_driver", "ecc_off",
                              "missing_adapter"], "odd-one-out")}
    h100s = [f"sim{rack * 24 + n:04}" for rack in range(4) for n in range(1, 5)]
    cluster.aggregator("stale_intervals = 40;")
    simulate(cluster, *((fault, node, 'lasted = "6m";') for fault, node in zip(codes, h100s)),
             nodes=76)
    eventually(lambda: sorted(f[:2] for f in found(cluster)) == list(zip(h100s, codes.values())))
    assert "sim0002 (simulated): GPU 0000:18:00.0: 6 of 18" in cluster.cli("problems").stdout


def test_inventory_groups_by_the_settings_of_cards_and_nodes(cluster):
    cluster.aggregator()
    simulate(cluster, ("low_power_limit", "sim0001"), ("ecc_off", "sim0002"),
             ("links_down", "sim0002"), ("odd_firmware", "sim0003"),
             ("missing_adapter", "sim0004"), ("lost_gpu", "sim0001"))
    cluster.wait_for_gpus(32)

    def by(fields, *keys):
        return [(*(group.get(key) for key in keys), group["gpus"], group["nodes"])
                for group in cluster.ask("inventory", "--by", fields)["groups"]]
    rest = 31, "sim[0001-0004]"
    assert by("power_limit", "power_limit_watts", "unavailable") == [
        (350, 1, 1, "sim0001"), (700, 0, *rest)]
    assert by("ecc,links", "ecc", "links") == [(False, 12, 1, "sim0002"), (True, 18, *rest)]
    assert by("firmware", "firmware") == [("96.00.99.00.01", *rest), ("96.00.9900", 1, "sim0003")]
    assert by("gpus,adapters", "node_gpus", "node_adapters") == [
        (8, 7, 8, "sim0004"), (8, 8, 24, "sim[0001-0003]")]
    assert by("pcie,clique", "pcie_width", "pcie_generation", "fabric_clique") == [
        (16, 5, None, 32, "sim[0001-0004]")]
    assert [row[:2] for row in by("node,ecc", "ecc")] == [
        (True, 8), (False, 1), (True, 7), (True, 8), (True, 8)]
    text = cluster.cli("inventory", "--by", "power_limit,ecc", "--csv").stdout
    rows = csv.DictReader(text.splitlines())
    assert [(float(row["power_limit_watts"]), row["ecc"]) for row in rows] == [
        (350, "on"), (700, "off"), (700, "on")]


SILENCE = "silence", "nic-down", "-w", "sim[0001-0002]", "--reason", "=cable on order"


def test_a_silence_hides_one_finding_on_some_nodes_and_survives_a_restart(cluster, keys):
    cluster.flags = keys.flags()
    aggregator = cluster.aggregator()
    simulate(cluster, ("port_down", "sim[0001-0003]", "gpu = 1;"), ("port_down", "sim0004"),
             ("narrow_pcie", "sim0001"))

    def shown():
        return sorted(f[:2] for f in found(cluster))
    everything = [("sim0001", "pcie-degraded"), ("sim0004", "nic-down"),
                  ("sim[0001-0003]", "nic-down")]
    silenced = [everything[0], ("sim0003", "nic-down"), everything[1]]
    eventually(lambda: shown() == everything)
    keys.keygen("user1", "--role", "controller")
    aggregator.reload()
    assert "admin" in cluster.cli(*SILENCE, "--for", "1h", "--identity", "user1", status=3).stderr

    other = cluster.ask(*SILENCE, "--for", "1h", "--match", "mlx5_0")["silence"]
    assert shown() == everything
    cluster.cli("unsilence", other["id"])
    cluster.cli(*SILENCE, "--for", "1h", "--match", "mlx5_1")
    made = cluster.ask(*SILENCE, "--for", "7d", "--match", "mlx5_1")["silence"]
    assert shown() == silenced and "1 silence is in force" in cluster.cli("problems").stdout

    aggregator.kill()
    cluster.aggregator()
    eventually(lambda: shown() == silenced)
    [kept] = cluster.ask("silences")["silences"]
    assert made["expires_in_ms"] - 60000 < kept.pop("expires_in_ms") < made.pop("expires_in_ms")
    assert kept == made and made["by"]
    assert "'=cable on order" in cluster.cli("silences", "--csv").stdout
    cluster.cli(*SILENCE, "--for", "300ms", "--match", "mlx5_1")
    eventually(lambda: shown() == everything)
    assert cluster.cli("silences").stdout == "no silences\n"
    cluster.cli("unsilence", made["id"], status=1)


@pytest.mark.parametrize("matches, left", [
    (["mlx5_1"], "mlx5_2, mlx5_3"), (["mlx5_3", "mlx5_1"], "mlx5_2"),
    (["adapter mlx5_2: port 1"], "mlx5_1, mlx5_3"), (["mlx5_1, mlx5_2"], "mlx5_3"),
    (["mlx5_1: port 2"], "mlx5_1, mlx5_2, mlx5_3"), (["port 1"], None)])
def test_a_silence_for_one_part_does_not_hide_the_others(cluster, matches, left):
    cluster.aggregator("stale_intervals = 40;")
    simulate(cluster, *(("port_down", "sim[0001-0002]", f"gpu = {n};") for n in (1, 2, 3)), nodes=2)
    eventually(lambda: [f[0] for f in found(cluster)] == ["sim[0001-0002]"])
    for words in matches:
        cluster.cli(*SILENCE, "--for", "1h", "--match", words)
    assert [f[2] for f in found(cluster)] == ([f"adapter {left}: port 1 is down"] if left else [])


@pytest.mark.parametrize("args, status, cause", [
    (("nic-dwon", "-w", "n1", "--for", "1h", "--reason", "x"), 2, "did you mean 'nic-down'"),
    (("nic-down", "-w", "n2", "--for", "1h", "--reason", "x"), 1, "no node 'n2'"),
    (("nic-down", "-w", "n1", "--reason", "x"), 2, "--for"),
    (("nic-down", "-w", "n1", "--for", "1h", "--reason", "x" * 300), 2, "at most 256"),
])
def test_a_bad_silence_is_refused(cluster, pair, args, status, cause):
    assert cause in cluster.cli("silence", *args, status=status).stderr
    assert not cluster.ask("silences")["silences"]


def test_stored_silences_are_read(cluster):
    """Of the two, one ended long ago."""
    with closing(sqlite3.connect(cluster.folder / "aggregator.db")) as db:
        db.executescript((FIXTURES / "compat" / "store-1-silences.sql").read_text())
    cluster.aggregator()
    [kept] = eventually(lambda: len(left := cluster.ask("silences")["silences"]) == 1 and left)
    assert kept.items() >= {"code": "nic-down", "nodes": "g[01-02]", "match": "mlx5_1",
                            "reason": "cable on order", "by": "user1"}.items()


def test_only_the_findings_that_a_site_names_drain_and_a_silence_resumes(cluster):
    site = Replay(cluster, {"n1": "gpu:3"}, "Name=gpu File=/dev/nvidia[0-2]")
    site.say(node_line("n1", "gpu:3", "gpu:0"))
    for gpu in range(3):
        site.nvml["n1"].set(gpu, nvlinks(12 if gpu else 18))
    site.start('drain = "on"; drain_after = "0s"; resume_after = "0s";')

    def wait_for_polls():
        for _ in range(3):
            age = cluster.ask("free", status=(0, 1))["allocation_age_ms"]
            eventually(lambda: cluster.ask("free", status=(0, 1))["allocation_age_ms"] <= age)
    eventually(lambda: found(cluster))
    wait_for_polls()
    assert not site.updates

    cluster.config.write_text(cluster.config.read_text().replace(
        'drain = "on";', 'drain = "on"; drain_findings = ["nvlink-down"];'))
    site.aggregator.reload()
    site.aggregator.wait_for_log("drained n1")
    assert site.updates == ["update nodename=n1 state=drain reason=gpuroll: "
                            "GPU 0000:02:00.0, 0000:03:00.0: 6 of 18 NVLinks are down"]
    site.say(node_line("n1", "gpu:3", "gpu:0", "IDLE+DRAIN", "Reason=gpuroll: NVLinks are down"))
    eventually(lambda: cluster.gpus()[0].get("reason") == "drained")
    wait_for_polls()
    assert len(site.updates) == 1
    cluster.cli("silence", "nvlink-down", "-w", "n1", "--for", "1h", "--reason", "known")
    site.aggregator.wait_for_log("resumed n1")


def test_links_that_are_down_since_a_reboot_drain_like_those_that_went_down(cluster):
    """No agent has seen these links up, so only the peers show that they are missing."""
    names = "n1", "n2", "n3", "n4", "n5"
    site = Replay(cluster, dict.fromkeys(names, "gpu:1"), "Name=gpu File=/dev/nvidia0")
    site.say("\n".join(node_line(name, "gpu:1", "gpu:0") for name in names))
    for name in names:
        site.nvml[name].set(0, nvlinks(12 if name == "n2" else 18) | {
            "DeviceGetEnforcedPowerLimit": 350000 if name == "n1" else 700000})
    site.start('drain = "on"; drain_after = "0s"; drain_findings = ["nvlink-down"];')
    eventually(lambda: len(found(cluster)) == 2)
    site.aggregator.wait_for_log("drained n2")
    assert set(site.updates) == {
        "update nodename=n2 state=drain reason=gpuroll: "
        "GPU 0000:01:00.0: 12 links to other GPUs, where most of its kind have 18"}


def test_an_unknown_finding_cannot_drain(tmp_path):
    path = tmp_path / "aggregator.conf"
    path.write_text('slurm = {\ndrain_findings = ["nic-dwon"]; };')
    message = run("gpuroll-aggregator", "-c", path, "--check-config", status=2).stderr
    assert f"{path}:2" in message and "did you mean 'nic-down'" in message
