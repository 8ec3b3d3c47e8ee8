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


def check_gpu(gpu, line, skip=()):
    """Each fact of the line is reported, and what the line lacks is absent."""
    for part, field, patterns, convert in FIELDS:
        found = [m[1] for pattern in patterns if (m := re.search(pattern, line))]
        if field not in skip:
            assert gpu[part].get(field) == (convert(found[0]) if found else None), (field, line)
    if driver := re.search(r"driver (\w+)", line):
        assert gpu["device"]["driver"] == driver[1]
    if card := re.search(r"\bcard\d+", line):
        assert f"/dev/dri/{card[0]}" in gpu["device"]["files"]
