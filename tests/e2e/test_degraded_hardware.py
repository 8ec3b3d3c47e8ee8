"""What the agent reads of links, limits and errors, and which symptoms it finds in them."""

import struct

import pytest

from fake_nvml import H100_SXM, RATES, nvlinks
from harness import eventually, show
from hgx_fleet import make_fleet, start_fleet
from machine import pcie, write
from web import fetch, samples

GPU = "0000:04:00.0"
BRIDGES = ["0000:01:01.0", "0000:02:00.0", "0000:03:00.0"]  # A root port, and a switch.


def behind_switch(machine, files=({}, {}, {}), vendor=0x1000):
    """Adds the bridges, and gives the place of a device behind them."""
    under = "pci0000:01"
    for address, more in zip(BRIDGES, files):
        machine.pci(address, vendor, 1, None, pcie() | more, pci_class=0x060400, under=under)
        under += f"/{address}"
    return under


def shortfall(gpu):
    return gpu["load"].get("symptoms", {}).get("pcie")


def test_each_planted_fault_shows_in_the_reports_and_a_healthy_node_has_none(cluster, recorded):
    nodes = make_fleet(recorded)
    nodes[0].odd_firmware(1)
    nodes[1].odd_driver()
    nodes[2].port_uncabled(3)
    nodes[3].links_down(2)  # The node's other cards show how many it should have.
    cluster.aggregator("stale_intervals = 20;")
    start_fleet(cluster, nodes)
    nodes[4].port_down(1)
    nodes[5].slow_port(2)
    nodes[6].narrow_pcie(3)
    nodes[7].links_down(4)
    nodes[8].low_power_limit(5)
    nodes[9].corrected_errors(6)
    nodes[10].hot_gpu(7)

    def degraded():
        found = samples(fetch(cluster.host, "/metrics").text)
        return {(labels["node"], labels.get("device", labels.get("adapter")), labels["code"])
                for name in ("gpu", "rdma")
                for labels, _ in found.get(f"gpuroll_{name}_degraded", [])}
    gpus, adapters = nodes[0].gpus, nodes[0].adapters
    eventually(lambda: degraded() == {
        ("n04", gpus[2], "nvlink-down"), ("n05", adapters[1], "nic-down"),
        ("n06", adapters[2], "nic-slow"), ("n07", gpus[3], "pcie-degraded"),
        ("n08", gpus[4], "nvlink-down"), ("n10", gpus[6], "errors-rising")})
    eventually(lambda: cluster.gpus("-w", "n09")[5]["device"]["card"]["power_limit_watts"] == 350)
    rows = cluster.gpus()
    assert [row["id"] for row in rows if "hot_ms" in row["load"].get("symptoms", {})] == [
        f"n11/{gpus[7]}"]
    assert rows[1]["device"]["firmware"] != rows[0]["device"]["firmware"]
    assert rows[8]["device"]["driver_version"] != rows[0]["device"]["driver_version"]
    assert all(row["load"]["readings"]["pcie_replays"] == 0 for row in rows)
    assert "6 of 18 NVLinks are down" in cluster.cli("node", "n08").stdout
    assert "port 1 runs at 100 of 400 Gb/s" in cluster.cli("node", "n06").stdout


def test_nvml_gives_limits_links_and_the_history_of_the_memory(nvml):
    nvml.add(GPU, H100_SXM | {
        "DeviceGetEccMode": [1, 0], "DeviceGetMaxPcieLinkGeneration": 4,
        "DeviceGetCurrPcieLinkGeneration": 1, "DeviceGetPcieReplayCounter": 9,
        "DeviceGetFieldValues:5": 1 << 33, "DeviceGetFieldValues:29": 2,
        "DeviceGetFieldValues:30": 1,
        "DeviceGetFieldValues:161": [1] * 18, "DeviceGetFieldValues:163": [0] * 17 + [100],
        "DeviceGetFieldValues:138": [5000, 5000], "DeviceGetSramEccErrorStatus": [0, 1, 3],
        "DeviceGetRowRemapperHistogram": [2555, 1, 1, 1, 2],
        "DeviceGetGpuFabricInfoV": [3, 0, 1, 32766, 0xAB]})
    [gpu] = nvml.show()["gpus"]
    card = gpu["device"]["card"]
    del card["normal"]
    assert card == {
        "pcie": {"width": 16, "generation": 5, "slot_generation": 4}, "power_limit_watts": 700,
        "default_power_limit_watts": 700, "max_operating_celsius": 87, "slowdown_celsius": 89,
        "shutdown_celsius": 95, "memory_slowdown_celsius": 95, "ecc": True,
        "ecc_after_reset": False,
        "links_up": 18, "links_expected": 18, "fabric_clique": 32766,
        "fabric_cluster": "abababab-abab-abab-abab-abababababab", "firmwares": [
            {"name": "gsp", "version": "580.65.06"},
            {"name": "inforom", "version": "G520.0200.00.05"}]}
    assert gpu["load"]["readings"] == {
        "pcie_width": 16, "pcie_generation": 1, "pcie_replays": 9, "link_errors": 118,
        "lifetime_corrected_errors": 1 << 33, "lifetime_uncorrected_errors": 0,
        "sram_uncorrected_errors": 4, "retired_pages": 3, "banks_without_spare_rows": 2}
    assert "symptoms" not in gpu["load"]


def test_nvlink_traffic_is_a_rate_over_all_links(cluster, nvml, running):
    running(1, H100_SXM)
    eventually(lambda: cluster.gpus()[0]["load"].get("link_sent_bytes_per_second") == 0)
    nvml.set(0, {"DeviceGetFieldValues:138": [0] * 17 + [1 << 20]})
    load = eventually(
        lambda: (load := cluster.gpus()[0]["load"])["link_sent_bytes_per_second"] and load)
    assert load["link_sent_bytes_per_second"] > 1 << 27
    assert not load["link_received_bytes_per_second"]


def test_a_link_that_was_never_connected_is_not_expected(nvml):
    bridged = nvlinks(12) | {f"DeviceGetNvLinkRemoteDeviceType:{link}": 0 for link in range(18)}
    for number, answers in enumerate([bridged, bridged, nvlinks(0)], 1):
        nvml.add(f"0000:0{number}:00.0", answers)
    cards = [gpu["device"]["card"] for gpu in nvml.show()["gpus"]]
    assert [(card["links_up"], card.get("links_expected")) for card in cards] == [
        (12, 12), (12, 12), (0, None)]


@pytest.mark.parametrize("bridges, own, expected", [
    (({}, {}, {}), pcie(4), {"width": 4, "expected_width": 16}),
    (({}, {}, pcie(8, max_width=8)), pcie(8), None),  # The slot is narrow by design.
    (({}, {}, {}), pcie(16, 2.5), None),  # It is idle.
    (({}, pcie(2), {}), pcie(), {"width": 2, "expected_width": 16, "bridge": BRIDGES[1]}),
    (({}, {}, {"max_link_width": 32}), pcie(8), None),  # A virtual machine hides the slot.
])
def test_a_pcie_link_is_held_to_what_both_its_ends_can_do(machine, bridges, own, expected):
    machine.nvidia(GPU, 0, files=own, under=behind_switch(machine, bridges))
    assert shortfall(show(machine)["gpus"][0]) == expected


def test_without_a_slot_a_card_is_held_to_its_like(machine):
    machine.nvidia("0000:01:00.0", 0, files=pcie())
    machine.nvidia("0000:02:00.0", 1, files=pcie(4))
    assert list(map(shortfall, show(machine)["gpus"])) == [None, {"width": 4, "expected_width": 16}]


def test_a_radeon_is_judged_by_the_link_outside_its_own_switch(cluster, machine):
    under = behind_switch(machine, ({}, pcie(1, 2.5), {}), vendor=0x1002)
    folder = machine.amd(GPU, 0, pcie(), under=under)
    cluster.aggregator()
    cluster.agent("n1", machine, interval="100ms")
    [row] = cluster.wait_for_gpus(1)
    assert row["load"]["readings"] == {"pcie_width": 1, "pcie_generation": 1} and not shortfall(row)

    write(folder / "gpu_busy_percent", 99)
    slow = {"width": 1, "expected_width": 16, "generation": 1, "expected_generation": 5}
    eventually(lambda: shortfall(cluster.gpus()[0]) == slow)
    write(folder / "gpu_busy_percent", 0)
    eventually(lambda: cluster.gpus()[0]["load"]["busy_percent"] == 0)
    assert shortfall(cluster.gpus()[0]) == slow
    for name, text in pcie().items():
        write(folder.parents[1] / name, text)
    eventually(lambda: not shortfall(cluster.gpus()[0]))


def test_an_adapter_on_a_slow_link_with_rising_errors(cluster, machine):
    port = machine.nic("mlx5_0", GPU, files=pcie(16, 8), under=behind_switch(machine)) / "ports/1"
    write(port / "counters/symbol_error", 500)
    cluster.aggregator()
    cluster.agent("n1", machine, interval="100ms")
    eventually(lambda: cluster.ask("status")["nodes"])
    write(port / "counters/symbol_error", 507)
    eventually(lambda: cluster.ask("node", "n1")["nics"][0].get("symptoms") == {
        "pcie": {"width": 16, "expected_width": 16, "generation": 3, "expected_generation": 5},
        "recent_link_errors": 7})


def test_a_slice_has_its_cards_limits_and_symptoms(nvml):
    nvml.add(GPU, H100_SXM | {"DeviceGetTemperatureV": 91, RATES: None})
    nvml.divide(0, {slot: (slot + 1, 0, "3g.40gb", {}) for slot in range(2)})
    gpus = nvml.show()["gpus"]
    assert len(gpus) == 2
    for gpu in gpus:
        card = gpu["device"]["card"]
        assert card["power_limit_watts"] == 700 and "links_expected" not in card
        assert "hot_ms" in gpu["load"]["symptoms"] and gpu["load"]["readings"]["pcie_width"] == 16


def metrics_fields(revision):
    """The members of the kernel's struct gpu_metrics_v1_N, as names and `struct` codes."""
    ticks = [(name, "I") for name in ("ticks", "prochot", "power", "chip", "regulator", "memory")]
    fields = [("", "6H")] + {4: [("", "4H")], 5: [("", "36H")], 6: []}.get(revision, [("", "Q")])
    fields += [("", "2Q"), *(ticks if revision >= 6 else [("", "I")]), ("", "I4H2I3Q"),
               ("replays", "Q"), ("", "Q2I" if revision >= 5 else "Q"), ("read", "8Q"),
               ("written", "8Q"), *([("status", "8H"), ("", "H")] if revision >= 7 else []),
               ("", "Q22H")]
    rest = {6: "36H8Q", 7: "36H16Q", 8: "44H40Q"}.get(revision)
    return fields + [field for n in range(8 if rest else 0)
                     for field in (("", "0Q"), (f"busy{n}", "8I"), ("", rest))]


LISTED = {"ticks": (9, "I"), "prochot": (10, "I"), "power": (11, "I"), "memory": (14, "I"),
          "unknown": (77, "B"), "replays": (25, "Q"), "read": (29, "Q"), "written": (30, "Q"),
          "status": (31, "H"), "dies": (40, "I")}


def gpu_metrics(revision, **values):
    if revision == 9:
        body = struct.pack("<i", len(LISTED))
        for name, (number, code) in LISTED.items():
            items = values.get(name, [0])
            body += struct.pack(f"<Q{len(items)}{code}",
                                2 * "BHIQ".index(code) << 20 | number << 10 | len(items), *items)
        return struct.pack("<HBB", 4 + len(body), 1, 9) + body
    data, codes = bytearray(b"\xff" * 4000), "@HBB"
    for name, code in metrics_fields(revision):
        if name in values:
            struct.pack_into(f"{len(values[name])}{code[-1]}", data,
                             struct.calcsize(f"{codes}0{code[-1]}"), *values[name])
        codes += code
    struct.pack_into("<HBB", data, 0, size := struct.calcsize(codes), 1, revision)
    return bytes(data[:size])


@pytest.mark.parametrize("revision", [4, 5, 6, 7, 8, 9])
def test_an_instinct_gives_its_links_throttling_and_each_partitions_load(
        cluster, machine, ticker, revision):
    def at(ns):
        ms = ns // 10**6
        return gpu_metrics(
            revision, ticks=[ms], prochot=[0], power=[ms // 2], memory=[ms], replays=[12],
            read=[0] * 8, written=[ms] * 8, status=[0xFFFF, 1, 1, 1, 0, 1, 1, 1],
            busy0=[80, 90, 100, 90], busy1=[0] * 4, dies=[80, 90, 100, 90, 0, 0, 0, 0])
    folder = machine.amd(GPU, 45, {"current_compute_partition": "DPX"})
    for number in range(2):
        machine.kfd(number, 0x400 + number, 100 + number, drm_render_minor=128 + number)
    ticker.add(folder / "gpu_metrics", at)
    cluster.aggregator()
    cluster.agent("n1", machine)
    rows = eventually(lambda: (rows := cluster.gpus()) and abs(
        rows[0]["load"].get("link_sent_bytes_per_second", 0) / (8000 * 1024) - 1) < 0.2 and rows)
    load = rows[0]["load"]
    assert load["readings"] == {"pcie_replays": 12} and load["link_received_bytes_per_second"] == 0
    assert rows[1]["device"]["card"].get("links_up") == (6 if revision >= 7 else None)
    assert [row["load"].get("busy_percent") for row in rows] == (
        [90, 0] if revision >= 6 else [None, None])
    assert load.get("health", {}).get("throttles") == (
        ["power_cap", "software_thermal"] if revision >= 6 else None)


@pytest.mark.parametrize("hotspot, bits, throttles", [
    (60, 1 << 36, []), (105, 1 << 36, ["software_thermal"]), (60, 1 << 16, ["power_cap"])])
def test_a_radeon_gives_its_limits_and_why_it_is_throttled(machine, hotspot, bits, throttles):
    machine.amd(GPU, 0, {
        "gpu_metrics": struct.pack("<HBBHH104xQ", 120, 1, 3, 50, hotspot, bits),
        "pcie_replay_count": 3, "fw_version/smc_fw_version": "0x00442200", "ras/features": "",
        "ras/umc_err_count": "ue: 0\nce: 1", "ras/xgmi_wafl_err_count": "ue: 0\nce: 5",
        "ras/gpu_vram_bad_pages": "0x1 : 0x1000 : R\n0x2 : 0x1000 : R",
        **{f"hwmon/hwmon0/{name}": text for name, text in {
            "temp1_input": 50000, "temp1_crit": 100000, "temp1_emergency": 105000,
            "power1_cap_default": 300000000}.items()}})
    [gpu] = show(machine)["gpus"]
    assert gpu["load"]["health"]["throttles"] == throttles
    assert gpu["load"]["readings"] == {"pcie_replays": 3, "link_errors": 5, "retired_pages": 2}
    assert gpu["device"]["card"].items() >= {
        "slowdown_celsius": 100, "shutdown_celsius": 105, "default_power_limit_watts": 300,
        "ecc": True, "firmwares": [{"name": "smc", "version": "0x00442200"}]}.items()


@pytest.mark.parametrize("driver, prefix, status", [
    ("i915", "drm/card0/gt/gt0/throttle_", "reason_status"),
    ("xe", "tile0/gt0/freq0/throttle/", "status")])
def test_an_intel_gpu_says_why_it_is_throttled(machine, driver, prefix, status):
    machine.intel(GPU, driver, pcie(1, 2.5, 1, 2.5) | {
        prefix + status: 1, prefix + "reason_pl1": 0, prefix + "reason_thermal": 1})
    [gpu] = show(machine)["gpus"]
    assert gpu["load"]["health"]["throttles"] == ["software_thermal"]
    assert "throttled_ms" in gpu["load"]["symptoms"] and "card" not in gpu["device"]
