"""What each answer and each failure of NVML says about whether a GPU is fit for work."""

import re

import pytest

from fake_nvml import COMPUTE, GEFORCE, H100, H100_SXM, RATES, RECOVERY, UNCORRECTED
from harness import ROOT, eventually

FABRIC = "DeviceGetGpuFabricInfoV"


def add_cards(nvml, cases, healthy=H100):
    for i, answers in enumerate(cases):
        nvml.add(f"0000:{i + 1:02x}:00.0", healthy | answers)


def test_healthy_cards_raise_no_alarm(cluster, nvml):
    nvml.add("0000:01:00.0", H100)
    nvml.add("0000:02:00.0", GEFORCE, model="NVIDIA GeForce RTX 2080 SUPER")
    nvml.add("0000:03:00.0", H100 | {"DeviceGetRemappedRows": None})
    nvml.divide(2, {0: (1, 0, "3g.40gb", {}), 1: (2, 0, "3g.40gb", {})})
    nvml.log_xid("0000:01:00.0", 13)
    cluster.aggregator()
    nvml.agent(cluster, interval="50ms")
    eventually(lambda: cluster.ask("status")["reports_received"] > 40)
    cluster.wait_for_states(*["free"] * 4)
    assert not cluster.findings()


# The answers, the reason that they give, and words of the cause or the code of the warning.
SIGNS = [
    ({UNCORRECTED: 1, RECOVERY: None}, "faulty", "1 uncorrected error"),
    ({UNCORRECTED: 1}, None, "gpu-contained-error"),
    ({"DeviceGetRemappedRows": [0, 8, 0, 1]}, "faulty", "could not be remapped"),
    ({"DeviceGetRemappedRows": None, "DeviceGetFieldValues:145": 1}, "faulty", "remapped"),
    ({"DeviceGetRemappedRows": [0, 1, 1, 0]}, None, "gpu-repair-pending"),
    ({"DeviceGetRepairStatus": 1}, None, "gpu-repair-pending"),
    ({"DeviceGetSramEccErrorStatus": 1}, "faulty", "cannot be repaired"),
    ({"DeviceGetUnrepairableMemoryFlag_v1": 1}, "faulty", "cannot be repaired"),
    ({RECOVERY: 1}, "faulty", "reset"),
    ({RECOVERY: 2}, "faulty", "reboot"),
    ({RECOVERY: 3}, "unusable", "peer-to-peer"),
    ({RECOVERY: 4}, "faulty", "drain the GPU and reset"),
    ({RECOVERY: 5}, "unusable", "IMEX"),
    ({RECOVERY: 6}, "faulty", "reset"),
    ({RECOVERY: 7}, "faulty", "reboot"),
    ({RECOVERY: 99}, "unusable", "recovery action"),
    ({FABRIC: [1, 0]}, "unusable", "fabric has not started"),
    ({FABRIC: [2, 0, 0]}, "unusable", "fabric has not finished"),
    ({FABRIC: [3, 999]}, "unusable", "failed to join"),
    ({FABRIC: [3, 0, 2]}, "unusable", "unhealthy"),
    ({FABRIC: [3, 0, 3]}, None, None),
    ({FABRIC: [9, 0]}, "unusable", "unknown state"),
    ({FABRIC: None, "DeviceGetGpuFabricInfo": [1, 0]}, "unusable", "fabric has not started"),
    ({"DeviceGetComputeMode": 2}, "unusable", "prohibited"),
    ({"DeviceGetComputeMode": 3}, None, None),
    ({"DeviceGetTemperatureV": "!999", "DeviceGetPowerUsage": "!10"}, "unreadable", "temperature"),
    ({"DeviceGetCurrentClocksEventReasons": 0x40}, None, "gpu-throttled"),
]


def test_each_sign_of_health(nvml):
    add_cards(nvml, [answers for answers, *_ in SIGNS])
    view = nvml.show()
    for (answers, reason, words), gpu in zip(SIGNS, view["gpus"], strict=True):
        warnings = [f["code"] for f in view["findings"] if gpu["device"]["pci"] in f["message"]]
        assert gpu.get("reason") == reason, answers
        if reason:
            assert words in gpu["load"]["condition_detail"], answers
        assert warnings == ([words] if words and not reason else []), answers


def test_the_slices_of_a_card_share_its_condition(nvml):
    add_cards(nvml, [{FABRIC: [1, 0]}])
    nvml.divide(0, {0: (1, 0, "3g.40gb", {}), 1: (2, 0, "3g.40gb", {})})
    assert [gpu["reason"] for gpu in nvml.show()["gpus"]] == ["unusable"] * 2


CALLS = [call for call in H100 | dict.fromkeys([
    *(call for call in H100_SXM if ":" not in call), "DeviceGetTemperatureThreshold:1",
    "DeviceGetHandleByIndex_v2", "DeviceGetPciInfo_v3", "DeviceGetName", "DeviceGetUUID",
    "DeviceGetMinorNumber", "DeviceGetMemoryInfo_v2", RATES, COMPUTE, "DeviceGetNumaNodeId"])
    if call != "GpmMetricsGet"]  # Whether that is called within two samples depends on timing.
VITAL = {"DeviceGetMemoryInfo_v2", RATES, COMPUTE, UNCORRECTED, "DeviceGetRemappedRows", RECOVERY,
         FABRIC, "DeviceGetComputeMode"}
HARMLESS = [2, 3, 4, 6, 13, 21, 25, 26]  # "No such value", or "not for you".
BROKEN = [1, 9, 10, 17, 18, 999]


def expected_reason(call, status):
    if call == "DeviceGetHandleByIndex_v2":
        return None if status == 4 else "lost"  # That is how a cgroup hides a GPU.
    if status == 15 or (call == "DeviceGetPciInfo_v3" and status not in HARMLESS):
        return "lost"
    if status == 16:
        return "faulty"
    if call == "DeviceGetMigMode":
        return "lost" if status in BROKEN else "unconfigured" if status == 4 else None
    return "unreadable" if call in VITAL and status in BROKEN else None


@pytest.mark.parametrize("status", [*HARMLESS, *BROKEN, 15, 16])
def test_each_call_failing_in_turn(nvml, status):
    add_cards(nvml, [{call: f"!{status}"} for call in CALLS])
    # While any card is lost, one that NVML cannot name may be that card.
    unnamed = ["DeviceGetPciInfo_v3"] if status in HARMLESS and status != 4 else []
    expected = {call: expected_reason(call, status) for call in CALLS}
    expected |= dict.fromkeys(unnamed, "lost")
    shown = {call: gpu.get("reason") for call, gpu in zip(CALLS, nvml.show()["gpus"], strict=True)}
    # A card recovers with a reading in which nothing fails, and some calls are not made in each.
    # Whether `show` waits long enough for its second reading depends on the machine's load.
    assert shown == {call: None if call not in VITAL and status in (15, 16) and not shown[call]
                     else reason for call, reason in expected.items()}


def test_that_table_has_every_call_that_reads_a_whole_card():
    declared = set(re.findall(r"X\((Device\w+)", (ROOT / "agent/backends/nvml/api.h").read_text()))
    elsewhere = ("Set|Reset|Register|ApplicationsClock|ByPciBusId|Count_v2|"  # They read no card.
                 "Instance|MigDevice|Attributes|RemotePci|ProcessUtilization|"  # Not on this card.
                 "Processes_v3|MemoryInfo$|Temperature$|ThrottleReasons|RetiredPages|FabricInfo$")
    assert {name for name in declared if not re.search(elsewhere, name)} <= {
        call.split(":")[0] for call in CALLS}


@pytest.mark.parametrize("status, reason", [
    (4, None), (9, "unusable"), (15, "unusable"), (17, "unusable"), (18, "unusable"),
    (999, "unusable")])
def test_each_failure_to_start(nvml, status, reason):
    add_cards(nvml, [{}])
    nvml.set("-", {"Init_v2": f"!{status}"})
    assert nvml.show()["gpus"][0].get("reason") == reason


def test_readings_that_keep_failing_name_their_card_and_recover(cluster, nvml, running):
    running(2, H100)
    failing = [RATES, UNCORRECTED, "DeviceGetTemperatureV", "DeviceGetPowerUsage"]
    before = nvml.lines.copy()
    nvml.set(1, dict.fromkeys(failing, "!999"))
    cluster.wait_for_states("free", "unreadable")
    assert re.match(r"GPU 0000:02:00.0: .*load \(error 999\)",
                    cluster.findings()["gpu-unreadable"]["message"])
    nvml.lines = before
    nvml.set(1, {})
    cluster.wait_for_states("free", "free")


def test_a_fabric_that_is_not_up_is_a_finding_until_it_is(cluster, nvml):
    add_cards(nvml, [{FABRIC: [2, 0]}] * 2)
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("unusable", "unusable")
    finding = cluster.findings()["gpu-unusable"]
    assert "fabric" in finding["message"] and "nvidia-fabricmanager" in finding["fix"]
    for index in 0, 1:
        nvml.set(index, {FABRIC: [3, 0]})
    cluster.wait_for_states("free", "free")
