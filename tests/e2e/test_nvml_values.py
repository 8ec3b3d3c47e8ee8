"""What the agent reads through NVML."""

import re

import pytest

from fake_nvml import COMPUTE, GRAPHICS, processes
from harness import BUILD, show
from machine import GIB, nvidia_uuid


def codes(view):
    return [finding["code"] for finding in view["findings"]]


def test_a_gpu_with_everything(nvml):
    nvml.add("0000:af:00.0", minor=5, answers={
        "DeviceGetMemoryInfo_v2": [80 * GIB, GIB, 7 * GIB], "DeviceGetUtilizationRates": [61, 17],
        "DeviceGetDecoderUtilization": 2, "DeviceGetEncoderUtilization": 3,
        "DeviceGetJpgUtilization": 4, "DeviceGetOfaUtilization": 5,
        "GpmQueryDeviceSupport": 1, "GpmMetricsGet": [60, 48, 0, 0, 33],
        "DeviceGetPowerUsage": 412345, "DeviceGetEnforcedPowerLimit": 700000,
        "DeviceGetTotalEnergyConsumption": 5_000_000_500, "DeviceGetTemperatureV": 63,
        "DeviceGetFieldValues:82": 70, "DeviceGetFieldValues:230": 0, "DeviceGetClockInfo:0": 1980,
        "DeviceGetClockInfo:1": 1975, "DeviceGetClockInfo:2": 2619,
        "DeviceGetCurrentClocksEventReasons": 0x5, "DeviceGetTotalEccErrors:0": 9,
        "DeviceGetTotalEccErrors:1": 0, "DeviceGetRemappedRows": [2, 1, 0, 0],
        "DeviceGetCudaComputeCapability": [9, 0], "DeviceGetSerial": "123",
        "DeviceGetNvLinkState:0": 1, "DeviceGetNvLinkRemoteDeviceType:0": 2,
        "DeviceGetNvLinkState:1": 0, "DeviceGetNvLinkState:2": 1, "DeviceGetNvLinkState:17": 1,
        "DeviceGetNvLinkRemotePciInfo_v2:2": "00000000:B0:00.0",
        "DeviceGetNvLinkRemotePciInfo_v2:17": "00000000:B0:00.0"})
    view = nvml.show()
    [gpu] = view["gpus"]
    assert view["findings"] == [] and "reason" not in gpu
    assert gpu["device"].items() >= {
        "pci": "0000:af:00.0", "minor": 5, "vendor_index": 0, "uuid": nvidia_uuid(5),
        "memory_bytes": 80 * GIB, "driver_version": "580.65.06", "compute_capability": "9.0",
        "serial": "123", "files": ["/dev/nvidia5"],
        "links": [{"switched": True, "count": 1}, {"peer": "0000:b0:00.0", "count": 2}]}.items()
    assert gpu["load"].items() >= {
        "busy_percent": 61, "memory_busy_percent": 17, "memory_used_bytes": 7 * GIB,
        "sm_active_percent": 48, "tensor_active_percent": 33, "power_watts": 412.345,
        "power_limit_watts": 700, "energy_joules": 5_000_000.5, "temperature_celsius": 63,
        "memory_temperature_celsius": 70, "graphics_clock_mhz": 1980, "sm_clock_mhz": 1975,
        "memory_clock_mhz": 2619, "source": "nvml", "processes_complete": True}.items()
    assert {e["class"]: e["busy_percent"] for e in gpu["load"]["engines"]} == {
        "decoder": 2, "encoder": 3, "graphics": 61, "jpeg": 4, "optical-flow": 5}
    assert gpu["load"]["health"] == {
        "throttled": True, "throttles": ["power_cap"], "corrected_errors": 9,
        "uncorrected_errors": 0, "rows_remapped_corrected": 2, "rows_remapped_uncorrected": 1,
        "repair_pending": False, "repair_failed": False, "reset_required": False}


def test_an_older_driver_is_asked_in_the_older_way(nvml):
    nvml.add("0000:01:00.0", plain=True, answers={
        "DeviceGetMemoryInfo": [16 * GIB, GIB], "DeviceGetTemperature:0": 40,
        "DeviceGetRetiredPagesPendingStatus": 1})
    view = nvml.show()
    load = view["gpus"][0]["load"]
    assert (load["memory_used_bytes"], load["temperature_celsius"]) == (GIB, 40)
    assert "busy_percent" not in load and not load["processes_complete"]
    assert codes(view) == ["gpu-repair-pending"]


def test_addresses_join_whatever_their_spelling_and_order(nvml):
    for minor, address in enumerate(["0003:00:00.0", "0000:af:00.0", "0002:00:00.0"]):
        nvml.add(address, {"DeviceGetUtilizationRates": [10 * minor, 0]})
    assert [(g["device"]["pci"], g["device"]["vendor_index"], g["load"]["busy_percent"])
            for g in nvml.show()["gpus"]] == [
        ("0000:af:00.0", 1, 10), ("0002:00:00.0", 2, 20), ("0003:00:00.0", 0, 0)]


def test_a_gpu_known_only_to_nvml_counts(nvml):
    nvml.add("0000:01:00.0")
    nvml.machine.unplug("0000:01:00.0")
    [gpu] = nvml.show()["gpus"]
    assert gpu["device"]["files"] == ["/dev/nvidia0"] and "reason" not in gpu


@pytest.mark.parametrize("answer", ["!3", [0, 0, 0]])
def test_unified_memory_is_unknown_not_zero(nvml, answer):
    nvml.add("000f:01:00.0", {"DeviceGetMemoryInfo_v2": answer}, model="NVIDIA GB10")
    [gpu] = nvml.show()["gpus"]
    assert gpu["device"]["pci"] == "000f:01:00.0" and gpu["load"]["busy_percent"] == 0
    assert "memory_bytes" not in gpu["device"] and "memory_used_bytes" not in gpu["load"]


def test_a_name_that_is_not_utf8_reaches_the_cluster_as_text(cluster, nvml):
    nvml.add("0000:01:00.0", {"DeviceGetName": '\xf8\x91\xa2"'})
    nvml.add("0000:02:00.0", {"DeviceGetName": '\xf8\x91\xa2"'})
    nvml.machine.unplug("0000:02:00.0")
    cluster.aggregator()
    nvml.agent(cluster)
    assert [row["device"]["model"] for row in cluster.wait_for_gpus(2)] == ["NVIDIA H100", '???"']


@pytest.mark.parametrize("v2, v3_size", [(True, 32), (False, 32), (False, 24)])
def test_process_records_of_either_size(nvml, v2, v3_size):
    records = [(4401 + i, GIB) for i in range(3)]
    nvml.add("0000:01:00.0", {
        COMPUTE: processes(*records) if v2 else None,
        "DeviceGetComputeRunningProcesses_v3": processes(*records, size=v3_size)})
    assert [(p["pid"], p["memory_bytes"])
            for p in nvml.show()["gpus"][0]["load"]["processes"]] == records


def test_long_process_lists(nvml):
    nvml.add("0000:01:00.0", {COMPUTE: processes(*((pid, 1) for pid in range(1, 101)))})
    nvml.add("0000:02:00.0", {COMPUTE: processes(*((pid, 1) for pid in range(1, 401)))})
    assert [(len(g["load"]["processes"]), g["load"]["processes_complete"])
            for g in nvml.show()["gpus"]] == [(100, True), (256, False)]


def test_mig_slices_are_rows_with_no_load_of_the_card(cluster, nvml):
    nvml.add("0000:01:00.0", {"DeviceGetPowerUsage": 250000}, minor=1)
    nvml.divide(0, {
        0: (1, 0, "3g.40gb", {"DeviceGetMemoryInfo_v2": [40 * GIB, 0, 9 * GIB],
                              COMPUTE: processes((700, 9 * GIB, 1, 0))}),
        4: (13, 0, "", {"DeviceGetName": None, "DeviceGetAttributes_v2": [1, 1, 9728]})})
    nvml.machine.write("proc/driver/nvidia-caps/mig-minors", "\n".join([
        "gpu0/gi1/access 12", "gpu1/gi1/access 147", "gpu1/gi1/ci0/access 148",
        "gpu1/gi13/access 255"]))
    nvml.machine.write("proc/driver/nvidia/capabilities/gpu1/mig/gi13/ci0/access",
                       "DeviceFileMinor: 256\nDeviceFileMode: 292")
    cluster.aggregator()
    nvml.agent(cluster)

    big, small = cluster.wait_for_states("occupied", "free")
    assert (big["id"], big["type"]) == ("n1/0000:01:00.0/gi1-ci0", "nvidia_h100_3g.40gb")
    assert (small["device"]["profile"], small["device"]["uuid"]) == ("1g.10gb", "MIG-13-0")
    for row, minors in (big, [147, 148]), (small, [255, 256]):
        assert row["device"]["files"] == [
            "/dev/nvidia1", *(f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in minors)]
        assert not {"busy_percent", "idle_ms", "power_watts"} & set(row["load"])
        assert row["load"]["card_power_watts"] == 250 and row["shares"]["total"] == 4
    assert big["load"]["memory_used_bytes"] == 9 * GIB
    assert cluster.gpus("--max-busy", "100") == []
    assert [g["profile"] for g in cluster.ask("inventory")["groups"]] == ["1g.10gb", "3g.40gb"]


def test_gpm_gives_a_slice_its_load_only_if_it_is_its_own(nvml):
    nvml.add("0000:01:00.0", {
        "GpmQueryDeviceSupport": 1, "GpmMetricsGet:1": [90, 80, 0, 0, 70],
        "GpmMetricsGet:2": [50] * 5, COMPUTE: processes((700, GIB, 2, 1))})
    nvml.divide(0, {0: (1, 0, "3g.40gb", {}), 1: (2, 0, "1c.2g.20gb", {COMPUTE: None}),
                    2: (2, 1, "1c.2g.20gb", {COMPUTE: None})})
    assert [(g["load"].get("busy_percent"), len(g["load"]["processes"]))
            for g in nvml.show()["gpus"]] == [(90, 0), (None, 0), (None, 1)]


def test_mig_with_no_instance_can_run_nothing(nvml):
    nvml.add("0000:01:00.0")
    nvml.divide(0, {})
    assert nvml.show()["gpus"][0]["reason"] == "unconfigured"


def test_lack_of_privilege_gives_a_hint(nvml):
    nvml.add("0000:01:00.0", {COMPUTE: "!4", GRAPHICS: "!4"})
    view = nvml.show()
    assert not view["gpus"][0]["load"]["processes_complete"]
    assert codes(view) == ["nvml-no-permission"] and "root" in view["findings"][0]["fix"]


def test_a_missing_library_leaves_the_procfs_inventory(machine, tmp_path):
    machine.nvidia("0000:01:00.0", 0)
    view = show(machine, "--nvml", tmp_path / "absent.so")
    assert view["gpus"][0]["device"]["uuid"] == nvidia_uuid(0) and "reason" not in view["gpus"][0]
    assert codes(view) == ["nvml-missing"] and "absent.so" in view["findings"][0]["message"]
    assert codes(show(machine)) == []


def test_every_symbol_exists_in_real_drivers(captures):
    binary = (BUILD / "bin" / "gpuroll-agent").read_bytes()
    wanted = {name.decode() for name in re.findall(rb"(?<=\0)nvml[A-Z]\w+(?=\0)", binary)}
    lists = list((captures / "nvml-symbols").glob("*.txt"))
    assert len(wanted) > 50 and lists
    for path in lists:
        assert wanted <= set(path.read_text().split()), path.name
