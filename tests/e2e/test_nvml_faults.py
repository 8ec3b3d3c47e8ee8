"""A driver that loses GPUs, raises Xids, hangs, crashes, or has to be let go of."""

import ctypes
import os
import shutil
import subprocess

import pytest

from fake_nvml import LIBRARY, RATES
from harness import ENV, command_line, eventually
from machine import nvidia_uuid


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
    # Two helpers ran side by side, and either may have started last. One stays, and no zombie.
    eventually(lambda: len({pid for _, pid in nvml.calls() if os.path.exists(f"/proc/{pid}")}) == 1)


def test_a_helper_that_is_slow_to_die_leaves_no_zombie(cluster, nvml, running):
    """A parent cannot reap a traced child before its tracer has."""
    running(1)
    nvml.set(0, {RATES: "crash"})
    [spare] = eventually(lambda: [pid for _, pid in nvml.calls()[1:-2]
                                  if os.path.exists(f"/proc/{pid}")])
    ptrace_seize = 0x4206
    if ctypes.CDLL(None).ptrace(ptrace_seize, int(spare), None, None):
        pytest.skip("ptrace is not allowed here")
    nvml.set(0, {RATES: [0, 0]})
    cluster.wait_for_states("free")
    os.waitpid(int(spare), 0)
    eventually(lambda: not os.path.exists(f"/proc/{spare}"))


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


def test_a_mismatched_library_makes_gpus_unavailable_until_it_is_mended(cluster, nvml):
    nvml.add("0000:01:00.0")
    nvml.set("-", {"Init_v2": "!18"})
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("unusable")
    assert "driver/library mismatch" in cluster.findings()["nvml-mismatch"]["message"]
    cluster.cli("claim", "--gres", "gpu:1", status=1)

    nvml.set("-", {"Init_v2": "ok"})
    assert cluster.wait_for_states("free")[0]["load"]["busy_percent"] == 0
    assert not cluster.findings()


def test_a_library_that_is_upgraded_under_the_agent_is_noticed(cluster, nvml, tmp_path):
    nvml.add("0000:01:00.0")
    installed = shutil.copy(LIBRARY, tmp_path / "libnvidia-ml.so.1")
    cluster.aggregator()
    nvml.agent(cluster, "--nvml", installed)
    cluster.wait_for_states("free")
    nvml.set("-", {"Init_v2": "!18"})
    os.replace(shutil.copy(LIBRARY, tmp_path / "new"), installed)
    cluster.wait_for_states("unusable")


def test_a_slow_start_is_waited_for(cluster, nvml):
    nvml.add("0000:01:00.0")
    nvml.set("-", {"Init_v2": "sleep 25000 ok"})
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("starting")
    nvml.log_xid("0000:01:00.0", 31)
    assert cluster.wait_for_states("free")[0]["load"]["faults"][0]["xid"] == 31
    assert len(nvml.calls()) == 1
    assert not any("hung" in event["message"] for event in cluster.ask("events")["events"])


@pytest.mark.parametrize("answer", ["sleep 6000 0 0", "hang"])
def test_a_stuck_card_keeps_its_xid_and_the_others_stay_free(cluster, nvml, running, answer):
    running(8)
    nvml.set(0, {RATES: answer})
    cluster.wait_for_states("hung", *["free"] * 7)
    nvml.set(0, {RATES: [0, 0]})
    nvml.xid(0, 119)
    rows = cluster.wait_for_states("faulty", *["free"] * 7)
    assert [fault["xid"] for fault in rows[0]["load"]["faults"]] == [119]
    assert eventually(lambda: (row := cluster.gpus()[0])["load"].get("busy_percent") == 0 and row)[
        "reason"] == "faulty"
    assert {event["index"] for event in cluster.ask("events")["events"]
            if event["kind"] == "state"} == {0}


@pytest.mark.parametrize("function", [RATES, "DeviceGetHandleByIndex_v2"])
def test_cards_that_are_stuck_from_the_start_are_named_and_skipped(cluster, nvml, function):
    for i in range(4):
        nvml.add(f"0000:0{i + 1}:00.0", {function: "hang"} if i % 2 else {})
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("free", "hung", "free", "hung")
    assert cluster.findings()["driver-hung"]["message"].startswith("GPU 0000:02:00.0, 0000:04:00.0")
    nvml.set(2, {RATES: [3, 0]})
    eventually(lambda: cluster.gpus()[2]["load"]["busy_percent"] == 3)


def test_a_gpu_on_no_pci_bus_is_said_to_be_left_out(nvml):
    nvml.set("-", {"DeviceGetCount_v2": 1})
    nvml.set(0, {"DeviceGetHandleByIndex_v2": "ok", "DeviceGetName": "Orin (nvgpu)"})
    view = nvml.show()
    assert (view["gpus"], [f["code"] for f in view["findings"]]) == ([], ["gpu-left-out"])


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
