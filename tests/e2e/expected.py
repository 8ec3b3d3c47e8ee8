"""Reads EXPECTED.md, which lies with the recorded machines and says what each must give."""

import re


def sections(captures):
    """The lines about each tree, by its name."""
    parts = re.split(r"^## (\S+)\n", (captures / "EXPECTED.md").read_text(), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2]))


def gpu_lines(section):
    """The facts about each GPU, by PCI address."""
    return dict(re.findall(r"^- GPU (\S+): (.*)$", section, re.M))


# For each field: where it is, the patterns that may give it, and how to convert the text.
FIELDS = [
    ("device", "pci_id", [r"^(\w{4}:\w{4})"], str),
    ("device", "cpus", [r"\bcpus ([\d,-]+)"], str),
    ("device", "numa_node", [r"numa_node (\d+)"], int),
    ("device", "uuid", [r"unique_id (\w+)"], str),
    ("device", "memory_bytes", [r"mem_info_vram_total (\d+)"], int),
    ("load", "busy_percent", [r"gpu_busy_percent (\d+)"], int),
    ("load", "memory_busy_percent", [r"mem_busy_percent (\d+)"], int),
    ("load", "memory_used_bytes", [r"mem_info_vram_used (\d+)"], int),
    ("load", "temperature_celsius", [r"temp1_input\S* (\d+)", r"temp2_input\(pkg\) (\d+)"],
     lambda text: int(text) / 1e3),
    ("load", "power_watts", [r"power1_average\S* (\d+)"], lambda text: int(text) / 1e6),
]


def check_gpu(gpu, line):
    """Each fact of the line is reported, and what the line lacks is absent."""
    device, load = gpu["device"], gpu["load"]
    # These two are not in the files: one is worked out, and the other comes from KFD.
    derived = (load.get("source") == "idle_residency" and "busy_percent",
               "KFD" in line and "memory_bytes")
    for part, field, patterns, convert in FIELDS:
        found = [m[1] for pattern in patterns if (m := re.search(pattern, line))]
        if field not in derived:
            assert gpu[part].get(field) == (convert(found[0]) if found else None), (field, line)
    assert (load.get("source") == "idle_residency") == ("idle ms" in line)
    if driver := re.search(r"driver (\w+)", line):
        assert device["driver"] == driver[1]
    if card := re.search(r"\bcard\d+", line):
        assert f"/dev/dri/{card[0]}" in device["files"]
    if clocks := re.search(r"(?:actual MHz|act_freq) (\d+), (?:RP0|rp0) (\d+)", line):
        assert (load["graphics_clock_mhz"], device["max_clock_mhz"]) == (
            int(clocks[1]), int(clocks[2]))
    if energy := re.search(r"energy\d_input\S* ([1-9]\d*)", line):
        assert load["energy_joules"] == int(energy[1]) / 1e6
    if limit := re.search(r"power1_cap\S* (\d+)", line):
        assert load["power_limit_watts"] == int(limit[1]) / 1e6


def check_card(rows, line):
    """`rows` are a GPU's one row, or those of its partitions."""
    for row in rows:
        check_gpu(row, line)
    minors = re.search(r"render minors (\d+)-(\d+)", line)
    assert len(rows) == (int(minors[2]) - int(minors[1]) + 1 if minors else 1)
    if minors:
        assert [row["device"]["files"] for row in rows] == [
            [f"/dev/dri/renderD{minor}"] for minor in range(int(minors[1]), int(minors[2]) + 1)]
        assert {row["device"]["xgmi_group"] for row in rows} == {line.split("hive ")[1]}


def nic_lines(section):
    return dict(re.findall(r"^- NIC (\S+): (.*)$", section, re.M))


def check_nic(nic, line):
    for field, pattern in {
            "model": r"hca_type ([^;]+)", "firmware": r"fw_ver ([^;]+)",
            "guid": r"node_guid ([^;]+)", "pci": r"PCI (\S+)", "pci_id": r"PCI \S+ (\S+)",
            "numa_node": r"numa (\d+)", "cpus": r"cpus ([\d,-]+)"}.items():
        found = re.search(pattern, line)
        assert str(nic.get(field)) == (found[1] if found else "None"), (field, line)
    if ini := re.search(r"INI (no match, )?\[(.*)\] mtu (\d+) eager (\d) inline (\d+)", line):
        params = nic["params"]
        assert (params["matched"], params["sections"][-1]["name"]) == (not ini[1], ini[2])
        assert [params[key] for key in ("mtu", "use_eager_rdma", "max_inline_data")] == [
            int(value) for value in ini.groups()[2:]]
    assert [(str(p["number"]), p["state"].upper(), p["rate"], p["link_layer"],
             str(p.get("received_bytes", "unknown"))) for p in nic["ports"]] == re.findall(
        r"port (\d+): \d: (\w+), ([^,]+), (\w+), received bytes (\w+)", line)
