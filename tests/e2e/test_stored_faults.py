"""Xids, and how long a fault lasts."""

import shutil

import pytest

from controller import Replay, node_line
from fake_nvml import RATES, RECOVERY, UNCORRECTED, nvlinks
from gpu_node import finding
from harness import FIXTURES, eventually, run
from hgx_fleet import make_fleet, start_fleet
from machine import nvidia_uuid, write

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
BOOT_ID = "proc/sys/kernel/random/boot_id"


def restart(cluster, nvml, agent, *args):
    """Returns the new agent once the aggregator shows its reports."""
    agent.kill()
    eventually(lambda: cluster.gpus()[0].get("reason") == "stale")
    agent = nvml.agent(cluster, *args)
    eventually(lambda: cluster.gpus()[0].get("reason") not in ("stale", "starting"))
    return agent


def states(cluster):
    return [row.get("reason", row["state"]) for row in cluster.gpus()]


CATALOGUE = {
    "faulty": [46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 144, 150, 155, 156, 158],
    "lost": [79],
    "warning": [63, 92, 94, 154, 999],
    "harmless": [8, 11, 13, 25, 31, 32, 43, 45, 68, 69, 80, 106, 107, 137],
}


@pytest.mark.parametrize("verdict", CATALOGUE)
def test_xids_from_before_the_start_are_judged_by_the_catalogue(nvml, verdict):
    for i, xid in enumerate(CATALOGUE[verdict]):
        nvml.add(address := f"0000:{i + 1:02x}:00.0")
        nvml.log_xid(address, xid)
    view = nvml.show()
    assert [gpu["load"]["faults"][0]["xid"] for gpu in view["gpus"]] == CATALOGUE[verdict]
    assert {gpu.get("reason") for gpu in view["gpus"]} == {
        verdict if verdict in ("faulty", "lost") else None}
    assert len(view["findings"]) == (len(view["gpus"]) if verdict == "warning" else 0)


def test_a_site_changes_the_lists(nvml, tmp_path):
    nvml.add(FIRST, {RECOVERY: 0})
    nvml.add(SECOND)
    nvml.log_xid(FIRST, 92)
    nvml.log_xid(SECOND, 109)
    (config := tmp_path / "agent.conf").write_text("fatal_xids = [92];\nignored_xids = 109;")
    view = nvml.show("-c", config)
    assert ([gpu.get("reason") for gpu in view["gpus"]], view["findings"]) == (["faulty", None], [])
    for text, complaint in [("fatal_xids = [1];\nignored_xids = [1];", ":2: ignored_xids: 1 is in"),
                            ('fatal_xids = ["92"];', ":1: fatal_xids: expected whole numbers"),
                            ("fatal_xids = [-1];", "out of range")]:
        config.write_text(text)
        assert complaint in run("gpuroll-agent", "-c", config, "--check-config", status=2).stderr


def test_an_old_xid_is_still_a_fault_but_no_longer_listed(nvml):
    nvml.add(FIRST)
    nvml.machine.write("proc/uptime", "90000.12 1.00")
    nvml.log_xid(FIRST, 62, seconds=100)
    [gpu] = nvml.show()["gpus"]
    assert (gpu["reason"], gpu["load"]["faults"]) == ("faulty", [])


def test_an_xid_from_both_sources_counts_once(cluster, nvml, running):
    running(1)
    for count in 1, 2:
        nvml.xid(0, 31)
        nvml.log_xid(FIRST, 31)
        nvml.log_xid(FIRST, 100 + count)
        eventually(lambda: cluster.gpus()[0]["load"]["faults_total"] >= 2 * count)
    assert sorted(f["xid"] for f in cluster.gpus()[0]["load"]["faults"]) == [31, 31, 101, 102]


def test_the_recovery_action_decides(cluster, nvml, running):
    running(2, {RECOVERY: 0})
    nvml.set(0, {UNCORRECTED: 1})
    nvml.xid(0, 48)
    nvml.set(1, {RECOVERY: 1})
    nvml.xid(1, 74)
    eventually(lambda: all(row["load"]["faults"] for row in cluster.gpus()))
    assert states(cluster) == ["free", "faulty"]
    assert {"gpu-contained-error", "gpu-xid"} <= set(cluster.findings())
    nvml.set(1, {RECOVERY: 0})
    cluster.wait_for_states("free", "free")


@pytest.fixture
def faulty(cluster, nvml, running):
    """An agent whose first of two GPUs has raised Xid 74."""
    nvml.machine.write(BOOT_ID, "first-boot")
    agent = running(2)
    nvml.xid(0, 74)
    cluster.wait_for_states("faulty", "free")
    # The same Xid is in the log. A harmless one after it shows when the agent has read that far.
    nvml.log_xid(FIRST, 74)
    nvml.log_xid(FIRST, 13)
    eventually(lambda: 13 in [fault["xid"] for fault in cluster.gpus()[0]["load"]["faults"]])
    return agent


def test_a_fault_outlives_the_agent_but_not_a_reboot(cluster, nvml, faulty):
    (nvml.machine.root / "dev/kmsg").unlink()
    agent = restart(cluster, nvml, faulty)
    assert states(cluster) == ["faulty", "free"]
    assert "Xid 74" in cluster.findings()["gpu-faulty"]["message"]
    assert nvml.show("--state-dir", cluster.folder / "n1")["gpus"][0]["reason"] == "faulty"
    nvml.machine.write(BOOT_ID, "second-boot")
    restart(cluster, nvml, agent)
    assert states(cluster) == ["free", "free"]


@pytest.mark.parametrize("commands", [["clear"], ["pause", "resume"]], ids=str)
def test_a_forgiven_fault_does_not_return_from_the_log(cluster, nvml, faulty, commands):
    for command in commands:
        said = cluster.control("n1", command).stdout
    assert command != "clear" or f"GPU {FIRST}: Xid 74, NVLink error" in said
    cluster.wait_for_states("free", "free")
    agent = restart(cluster, nvml, faulty)
    assert states(cluster) == ["free", "free"]

    agent.kill()
    nvml.log_xid(SECOND, 119)
    restart(cluster, nvml, agent)
    assert states(cluster) == ["free", "faulty"]


def test_half_of_a_pause_and_resume_forgives_nothing(cluster, nvml, faulty):
    cluster.control("n1", "resume")
    cluster.control("n1", "pause")
    restart(cluster, nvml, faulty)
    assert states(cluster) == ["faulty", "free"]


def test_a_pause_that_runs_out_forgives_nothing(cluster, faulty):
    cluster.control("n1", "pause", "--for", "1s")
    faulty.wait_for_log("resuming")
    cluster.wait_for_states("faulty", "free")


def test_a_drained_node_is_resumed_only_when_its_fault_has_ended(cluster):
    site = Replay(cluster, {"n1": "gpu:1"}, "Name=gpu File=/dev/nvidia0")
    site.say(node_line("n1", "gpu:1", "gpu:0"))
    site.start('drain = "on"; drain_after = "1s"; resume_after = "0s";')
    site.nvml["n1"].xid(0, 74)
    site.aggregator.wait_for_log("drained n1")
    site.say(node_line("n1", "gpu:1", "gpu:0", "IDLE+DRAIN", "Reason=gpuroll: GPU 0 is faulty"))

    site.agents["n1"].kill()
    site.start_agent("n1")
    received = cluster.ask("status")["reports_received"]
    eventually(lambda: cluster.ask("status")["reports_received"] > received + 15)
    assert states(cluster) == ["faulty"] and len(site.updates) == 1
    cluster.control("n1", "clear")
    site.aggregator.wait_for_log("resumed n1")


def test_a_card_that_is_bound_again_has_been_reset(cluster, nvml, faulty):
    link = nvml.machine.root / "sys/bus/pci/devices" / FIRST / "driver"
    target = link.readlink()
    link.unlink()
    link.symlink_to("../vfio-pci")
    eventually(lambda: cluster.gpus()[0]["device"]["driver"] == "vfio-pci")
    link.unlink()
    link.symlink_to(target)
    cluster.wait_for_states("free", "free")


def test_a_replaced_card_has_no_fault(cluster, nvml, faulty):
    nvml.set(0, {"DeviceGetUUID": nvidia_uuid(9)})
    restart(cluster, nvml, faulty)
    cluster.wait_for_states("free", "free")


@pytest.mark.parametrize("sign, reason", [
    ({UNCORRECTED: 2}, "faulty"), ({RATES: "hang"}, "hung"), ({RATES: "!15"}, "lost"),
    ({RATES: "!999"}, "unreadable"), ({"DeviceGetComputeMode": 2}, "unusable")])
def test_a_card_is_not_mended_by_becoming_impossible_to_ask(cluster, nvml, running, sign, reason):
    nvml.machine.process(1, "systemd")
    agent = running(1)
    nvml.set(0, sign)
    cluster.wait_for_states(reason)
    agent = restart(cluster, nvml, agent, "--nvml", "/nonexistent")
    assert states(cluster) == [reason]
    nvml.set(0, {UNCORRECTED: 0, RATES: [0, 0], "DeviceGetComputeMode": 0})
    restart(cluster, nvml, agent)
    assert states(cluster) == ["free"]


@pytest.mark.parametrize("damage", [lambda b: b[:-2], lambda b: b"", lambda b: b"\xff" * 9,
                                    lambda b: b"\x08\x02" + b[2:]])
def test_a_file_that_cannot_be_read_frees_nothing(cluster, nvml, faulty, damage):
    faulty.kill()
    path = cluster.folder / "n1/faults"
    path.write_bytes(damaged := damage(path.read_bytes()))
    restart(cluster, nvml, faulty)
    assert "free" not in states(cluster) and path.read_bytes() == damaged
    assert str(path) in cluster.findings()["gpu-unusable"]["message"]
    cluster.control("n1", "clear")
    cluster.wait_for_states("free", "free")


def test_a_fault_that_cannot_be_saved_is_a_finding_until_it_is(cluster, nvml, running):
    running(1)
    (obstacle := cluster.folder / "n1/faults.new").mkdir()
    nvml.xid(0, 62)
    eventually(lambda: "faults-not-saved" in cluster.findings())
    obstacle.rmdir()
    eventually(lambda: "faults-not-saved" not in cluster.findings())
    assert b"Xid 62" in (cluster.folder / "n1/faults").read_bytes()


def test_format_1_opens(nvml, tmp_path):
    nvml.add(FIRST, nvlinks(12))
    nvml.machine.write(BOOT_ID, "first-boot")
    path = shutil.copy(FIXTURES / "compat/faults-1", tmp_path / "faults")
    # A repeated field 3 overrides the first, and names this test's machine.
    root = str(nvml.machine).encode()
    with open(path, "ab") as file:
        file.write(bytes([0x1A, len(root) & 0x7F | 0x80, len(root) >> 7]) + root)
    [gpu] = nvml.show("--state-dir", tmp_path)["gpus"]
    assert (gpu["reason"], gpu["load"]["condition_detail"]) == ("faulty", "Xid 74, NVLink error")
    assert gpu["device"]["card"]["links_expected"] == 18


def test_lost_links_outlive_a_reboot_until_they_are_up_or_cleared(cluster, recorded):
    def reboot(boot_id):
        assert node.agent.stop() == 0
        cluster.wait_for_states(*["stale"] * 8)
        write(node.root / BOOT_ID, boot_id)
        start_fleet(cluster, [node], interval="200ms")

    [node] = make_fleet(recorded, 1)
    cluster.aggregator("")
    start_fleet(cluster, [node], interval="200ms")
    for gpu in range(len(node.gpus)):
        node.links_down(gpu)
    node.port_uncabled(1)
    node.port_uncabled(2)
    finding(cluster, "nic-down", ", ".join(node.adapters[1:3]))
    finding(cluster, "nvlink-down", "all GPUs")

    reboot("second-boot")
    node.write_port(1, {"state": "4: ACTIVE", "phys_state": "5: LinkUp"})
    finding(cluster, "nic-down", f"adapter {node.adapters[2]}: port 1 is down")
    finding(cluster, "nvlink-down", "all GPUs: 6 of 18")

    cleared = cluster.control(node.name, "clear").stdout
    assert (cleared.count("links are down"), cleared.count("port 1 is down")) == (8, 1)
    eventually(lambda: not cluster.findings())
    reboot("third-boot")
    assert "down" not in cluster.control(node.name, "clear").stdout
