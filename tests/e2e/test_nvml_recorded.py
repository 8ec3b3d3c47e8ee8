"""The fake NVML, scripted from what nvidia-smi printed on real machines. What nvidia-smi gave as
N/A fails in the fake, and must be absent from the agent's view."""

import re

import pytest

from fake_nvml import COMPUTE, GRAPHICS, NONE, processes

MIB = 1 << 20


def query_output(path):
    """The `nvidia-smi -q` taken under load, as (indent, key, value) lines."""
    text = path.read_text().split("# load :: query (-q)")[1].split("# load :: ")[0]
    return [(len(m[1]), m[2].strip(), m[3])
            for m in re.finditer(r"^( *)(\w.*?)(?: +: (.*))?$", text, re.M)]


def blocks(lines, heading):
    """What is indented under each line with this key."""
    found = []
    for at, (indent, key, _) in enumerate(lines):
        if key == heading:
            end = next((i for i in range(at + 1, len(lines)) if lines[i][0] <= indent), None)
            found.append(lines[at + 1:end])
    return found


def text(lines, *path):
    for heading in path[:-1]:
        lines = next(iter(blocks(lines, heading)), [])
    return next((value for _, key, value in lines if key == path[-1]), None)


def number(lines, *path, scale=1):
    match = re.match(r"[\d.]+", text(lines, *path) or "")
    return round(float(match[0]) * scale) if match else None


def memory(lines, heading):
    return [number(lines, heading, key, scale=MIB) for key in ("Total", "Reserved", "Used")]


def process_records(lines):
    """Type, pid, bytes, gi and ci of each."""
    [listed] = blocks(lines, "Processes")
    starts = [i for i, line in enumerate(listed) if line[1] == "GPU instance ID"]
    return [(text(p, "Type"), number(p, "Process ID"), number(p, "Used GPU Memory", scale=MIB),
             *(NONE if (n := number(p, key)) is None else n
               for key in ("GPU instance ID", "Compute instance ID")))
            for p in (listed[i:] for i in starts)]


def script(nvml, lines, profiles):
    records = process_records(lines)
    rates = [number(lines, "Utilization", key) for key in ("GPU", "Memory")]
    nvml.add("0000:00:09.0", model=text(lines, "Product Name"), plain=True, answers={
        "DeviceGetMemoryInfo_v2": memory(lines, "FB Memory Usage"),
        "DeviceGetUtilizationRates": None if None in rates else rates,
        "DeviceGetEncoderUtilization": number(lines, "Utilization", "Encoder"),
        "DeviceGetDecoderUtilization": number(lines, "Utilization", "Decoder"),
        "DeviceGetJpgUtilization": number(lines, "Utilization", "JPEG"),
        "DeviceGetOfaUtilization": number(lines, "Utilization", "OFA"),
        "DeviceGetTemperatureV": number(lines, "GPU Current Temp"),
        "DeviceGetFieldValues:82": number(lines, "Memory Current Temp"),
        "DeviceGetPowerUsage": number(lines, "Instantaneous Power Draw", scale=1000),
        "DeviceGetClockInfo:0": number(lines, "Clocks", "Graphics"),
        "DeviceGetSerial": (text(lines, "Serial Number") or "").replace("N/A", "") or None,
        "DeviceGetTotalEccErrors:0": number(lines, "DRAM Correctable"),
        "DeviceGetTotalEccErrors:1": number(lines, "DRAM Uncorrectable"),
        "DeviceGetRemappedRows": None if text(lines, "Remapped Rows") else [
            number(lines, "Remapped Rows", "Correctable Error"), 0, 0, 0],
        COMPUTE: processes(*(r[1:] for r in records if "C" in r[0])),
        GRAPHICS: processes(*(r[1:] for r in records if "G" in r[0]))})
    if profiles:
        nvml.divide(0, {slot: (
            number(mig, "GPU Instance ID"), number(mig, "Compute Instance ID"), profiles[slot],
            {"DeviceGetMemoryInfo_v2": memory(mig, "Shared FB Memory Usage"), COMPUTE: None})
            for slot, mig in enumerate(blocks(lines, "MIG Device"))})


@pytest.fixture
def replay(nvml, captures):
    def run(name):
        [path] = (captures / "nvidia-smi-text").glob(f"{name}__*.txt")
        lines = query_output(path)
        script(nvml, lines, re.findall(r"^  MIG (\S+) +Device", path.read_text(), re.M))
        return lines, nvml.show()["gpus"]
    return run


@pytest.mark.parametrize("name, missing", [
    ("h100-80gb-hbm3", set()),
    ("l40s", {"memory_temperature_celsius"}),
    ("geforce-rtx-2080-super", {"memory_temperature_celsius", "corrected_errors",
                                "rows_remapped_corrected", "serial"})])
def test_whole_gpus(replay, name, missing):
    lines, [gpu] = replay(name)
    values = gpu["device"] | gpu["load"] | gpu["load"]["health"]
    assert {"memory_temperature_celsius", "corrected_errors", "rows_remapped_corrected",
            "serial"} - set(values) == missing
    total, _, used = memory(lines, "FB Memory Usage")
    assert values.items() >= {
        "model": text(lines, "Product Name"), "memory_bytes": total, "memory_used_bytes": used,
        "busy_percent": number(lines, "Utilization", "GPU"),
        "temperature_celsius": number(lines, "GPU Current Temp"),
        "power_watts": number(lines, "Instantaneous Power Draw", scale=1000) / 1000,
        "graphics_clock_mhz": number(lines, "Clocks", "Graphics")}.items()
    assert {e["class"]: e["busy_percent"] for e in values["engines"]}["encoder"] == number(
        lines, "Utilization", "Encoder")
    assert [(p["pid"], p["memory_bytes"], p["computes"]) for p in values["processes"]] == sorted(
        (pid, size, "C" in kind) for kind, pid, size, *_ in process_records(lines))


@pytest.mark.parametrize("name", ["h100-mig", "h200-mig"])
def test_mig(replay, name):
    lines, gpus = replay(name)
    slices = {f"gi{number(mig, 'GPU Instance ID')}-ci{number(mig, 'Compute Instance ID')}": mig
              for mig in blocks(lines, "MIG Device")}
    assert len(gpus) == len(slices) > 3
    for gpu in gpus:
        device, load = gpu["device"], gpu["load"]
        total, _, used = memory(slices[device["instance"]], "Shared FB Memory Usage")
        assert (device["memory_bytes"], load["memory_used_bytes"]) == (total, used)
        assert "busy_percent" not in load and load["engines"] == []
        assert "rows_remapped_corrected" not in load["health"] and device["links"] == []
        assert [p["pid"] for p in load["processes"]] == sorted(
            pid for _, pid, _, gi, ci in process_records(lines)
            if f"gi{gi}-ci{ci}" == device["instance"])
