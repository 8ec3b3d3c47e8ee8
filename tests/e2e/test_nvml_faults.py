"""A driver that loses GPUs, raises Xids, hangs, crashes, or has to be let go of."""

import os
import subprocess

import pytest

from harness import ENV, command_line, eventually
from machine import nvidia_uuid

RATES = "DeviceGetUtilizationRates"


@pytest.fixture
def running(cluster, nvml):
    """Starts an aggregator and an agent with this many idle GPUs."""
    def start(count):
        for i in range(count):
            nvml.add(f"0000:0{i + 1}:00.0")
        cluster.aggregator()
        agent = nvml.agent(cluster)
        cluster.wait_for_states(*["free"] * count)
        return agent
    return start


@pytest.mark.parametrize("answers", [
    {"*": "!15"}, {"DeviceGetHandleByIndex_v2": "!999"}, {RATES: "!15"}], ids=str)
def test_a_lost_gpu_keeps_its_row_and_hides_no_other(cluster, nvml, running, answers):
    running(4)
    before = nvml.lines.copy()
    nvml.set(2, answers)
    lost = cluster.wait_for_states("free", "free", "lost", "free")[2]
    assert (lost["device"]["uuid"], lost["device"]["pci"]) == (nvidia_uuid(2), "0000:03:00.0")
    assert lost["device"]["memory_bytes"] and "busy_percent" not in lost["load"]
    assert cluster.ask("free").items() >= {"whole": 3, "shard": 12}.items()

    nvml.lines = before
    nvml.set(2, {})
    assert cluster.wait_for_states(*["free"] * 4)[2]["load"]["busy_percent"] == 0


def test_a_gpu_lost_before_the_agent_started_is_told_from_a_hidden_one(nvml):
    nvml.add("0000:01:00.0")
    nvml.add("0000:02:00.0", {"DeviceGetHandleByIndex_v2": "!15"})
    assert [gpu.get("reason") for gpu in nvml.show()["gpus"]] == [None, "lost"]
    nvml.set(1, {"DeviceGetHandleByIndex_v2": "!4"})
    view = nvml.show()
    assert [gpu.get("reason") for gpu in view["gpus"]] == [None, None]
    assert {f["code"] for f in view["findings"]} == {"nvml-unlisted", "nvml-no-permission"}


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_the_agent_outlives_the_library_and_recovers(cluster, nvml, fault):
    nvml.machine.amd("0000:00:01.0")
    nvml.add("0000:01:00.0")
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("free", "free")

    nvml.set(0, {RATES: fault})
    amd, hung = cluster.wait_for_states("free", "hung")
    assert "busy_percent" in amd["load"] and "busy_percent" not in hung["load"]
    assert hung["device"]["memory_bytes"] and "driver-hung" in cluster.findings()

    nvml.set(0, {RATES: [7, 0]})
    assert cluster.wait_for_states("free", "free")[1]["load"]["busy_percent"] == 7
    assert [pid for _, pid in nvml.calls() if os.path.exists(f"/proc/{pid}")] == [
        nvml.calls()[-1][1]]


def test_a_driver_that_hangs_in_every_third_call_stays_hung(cluster, nvml):
    nvml.add("0000:01:00.0", {RATES: "after 2 0 0 | hang"})
    cluster.aggregator()
    nvml.agent(cluster, interval="500ms")

    def aged_but_not_yet_hung():
        return any("busy_percent" in r["load"] and r["load"].get("age_ms", 0) > 900 and
                   r["age_ms"] > 900 for r in cluster.gpus())
    eventually(aged_but_not_yet_hung)
    cluster.wait_for_states("hung")

    def stays_unavailable():
        assert cluster.ask("free")["whole"] == 0
        return len(nvml.calls()) >= 3
    eventually(stays_unavailable)
    assert cluster.ask("status")["nodes_fresh"] == 1


def test_show_ends_even_if_init_never_does(nvml):
    nvml.add("0000:01:00.0")
    nvml.set("-", {"Init_v2": "hang"})
    [gpu] = nvml.show()["gpus"]
    assert (gpu["reason"], gpu["device"]["uuid"]) == ("hung", nvidia_uuid(0))


def test_a_mismatched_library_is_a_finding_until_it_is_mended(cluster, nvml, running):
    nvml.set("-", {"Init_v2": "!18"})
    running(2)
    assert "driver/library mismatch" in cluster.findings()["nvml-mismatch"]["message"]
    assert not any("busy_percent" in row["load"] for row in cluster.gpus())

    nvml.set("-", {"Init_v2": "ok"})
    eventually(lambda: not cluster.findings())
    assert [row["load"]["busy_percent"] for row in cluster.gpus()] == [0, 0]


def test_gpus_that_nvml_knew_are_not_free_when_it_no_longer_starts(cluster, nvml, running):
    running(1)
    nvml.set("-", {"Init_v2": "!999"})
    nvml.set(0, {RATES: "crash"})
    eventually(lambda: "nvml-failed" in cluster.findings())
    assert cluster.gpus()[0]["reason"] == "hung"


@pytest.mark.parametrize("device, function", [
    (0, "DeviceGetMigMode"), ("0.1", "DeviceGetComputeInstanceId"), ("-", "DeviceGetCount_v2")])
def test_a_failed_call_never_changes_the_mig_layout(cluster, nvml, running, device, function):
    running(1)
    nvml.divide(0, {0: (1, 0, "3g.40gb", {}), 1: (2, 0, "3g.40gb", {})})
    cluster.wait_for_states("free", "free")
    nvml.set(device, {function: "!999"})
    assert [row["index"] for row in cluster.wait_for_states("lost", "lost")] == [0, 1]


def test_without_nvml_a_divided_card_is_not_offered_whole(nvml):
    nvml.add("0000:01:00.0")
    nvml.set("-", {"Init_v2": "!18"})
    nvml.machine.write("proc/driver/nvidia/capabilities/gpu0/mig/gi1/access", "DeviceFileMinor: 12")
    assert nvml.show()["gpus"][0]["reason"] == "unconfigured"


def test_an_xid_just_before_a_hang_is_kept(cluster, nvml):
    nvml.add("0000:01:00.0")
    cluster.aggregator()
    nvml.agent(cluster, interval="1h")
    cluster.wait_for_states("free")
    nvml.set(0, {RATES: "hang"})
    nvml.xid(0, 119)
    eventually(lambda: cluster.control("n1", "resume") and cluster.gpus()[0]["load"]["faults"])
    assert cluster.gpus()[0]["reason"] in ("faulty", "hung")


def test_application_xids_do_not_push_out_a_hardware_one(cluster, nvml, running):
    running(1)
    for number in [94] + [45] * 12:
        nvml.xid(0, number)
    eventually(lambda: cluster.gpus()[0]["load"]["faults_total"] == 13)
    assert [fault["xid"] for fault in cluster.gpus()[0]["load"]["faults"]] == [94] + [45] * 7


def test_the_node_keeps_reporting_while_nvml_starts_after_a_pause(cluster, nvml):
    nvml.machine.amd("0000:00:01.0")
    nvml.add("0000:01:00.0")
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("free", "free")
    cluster.control("n1", "pause")
    nvml.set("-", {"Init_v2": "hang"})
    cluster.control("n1", "resume")
    assert cluster.wait_for_states("free", "paused") and cluster.wait_for_states("free", "hung")


def test_an_application_xid_is_a_timed_event_that_leaves_the_gpu_usable(cluster, nvml, running):
    running(2)
    for count in 1, 2:
        nvml.xid(1, 31)
        eventually(lambda: cluster.gpus()[1]["load"].get("faults_total") == count)
    other, row = cluster.wait_for_states("free", "free")
    first, second = row["load"]["faults"]
    assert (first["xid"], second["xid"], first["kind"]) == (31, 31, "application")
    assert first["age_ms"] > second["age_ms"] and other["load"]["faults_total"] == 0
    assert cluster.findings() == {}


def test_a_hardware_xid_holds_until_a_reset(cluster, nvml, running):
    running(3)
    nvml.xid(0, 48)
    nvml.xid(1, 94)
    nvml.xid(2, 79)
    cluster.wait_for_states("faulty", "free", "lost")
    findings = cluster.findings()
    assert "Xid 48" in findings["gpu-faulty"]["message"]
    assert "Xid 79" in findings["gpu-lost"]["message"]
    assert "Xid 94" in findings["gpu-xid"]["message"]

    cluster.control("n1", "pause")
    cluster.control("n1", "resume")
    assert cluster.wait_for_states("free", "free", "free")[0]["load"]["faults"][0]["xid"] == 48


@pytest.mark.parametrize("answers, reason, code", [
    ({"DeviceGetTotalEccErrors:1": 1}, "faulty", None),
    ({"DeviceGetRemappedRows": [0, 8, 0, 1]}, "faulty", None),
    ({"DeviceGetFieldValues:230": 1}, "faulty", None),
    ({RATES: "!16"}, "faulty", None),
    ({"DeviceGetCurrentClocksEventReasons": 0x40}, None, "gpu-throttled"),
    ({"DeviceGetCurrentClocksEventReasons": 0x1, "DeviceGetTotalEccErrors:0": 5}, None, None)])
def test_health(nvml, answers, reason, code):
    nvml.add("0000:01:00.0", answers)
    view = nvml.show()
    assert view["gpus"][0].get("reason") == reason
    assert [f["code"] for f in view["findings"]] == ([code] if code else [])


def test_pause_lets_go_of_the_driver_and_resume_finds_the_new_layout(cluster, nvml, running):
    running(1)
    cluster.control("n1", "pause")
    assert [call for call, _ in nvml.calls()] == ["init", "shutdown"]
    cluster.wait_for_states("paused")

    nvml.divide(0, {0: (1, 0, "3g.40gb", {}), 1: (2, 0, "3g.40gb", {})})
    received = cluster.ask("status")["reports_received"]
    eventually(lambda: cluster.ask("status")["reports_received"] > received + 3)
    assert len(nvml.calls()) == 2 and "agent-paused" in cluster.findings()

    cluster.control("n1", "resume")
    assert [row["device"]["instance"] for row in cluster.wait_for_states("free", "free")] == [
        "gi1-ci0", "gi2-ci0"]


def test_a_timed_pause_ends_by_itself_even_if_the_driver_hung(cluster, nvml, running):
    running(1)
    nvml.set(0, {RATES: "hang"})
    cluster.wait_for_states("hung")
    cluster.control("n1", "pause", "--for", "2s")
    assert not any(os.path.exists(f"/proc/{pid}") for _, pid in nvml.calls())
    nvml.set(0, {RATES: [3, 0]})
    assert cluster.wait_for_states("free")[0]["load"]["busy_percent"] == 3


def test_pause_with_no_agent_says_where_it_looked(cluster):
    assert str(cluster.folder / "n9") in cluster.control("n9", "pause", status=3).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_cannot_pause(cluster, running):
    running(1)
    # Descriptors reach the program and the folder, which that user may not walk to.
    program = os.open(command_line("gpuroll-agent", [])[0], os.O_RDONLY)
    folder = os.open(cluster.folder / "n1", os.O_RDONLY)
    result = subprocess.run(
        [f"/proc/self/fd/{program}", "pause", "--state-dir", f"/proc/self/fd/{folder}"],
        user=65534, pass_fds=[program, folder], env=ENV, capture_output=True, text=True)
    os.close(program)
    os.close(folder)
    assert result.returncode == 3 and "only root" in result.stderr
    assert cluster.wait_for_states("free")
