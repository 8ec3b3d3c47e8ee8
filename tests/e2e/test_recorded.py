"""The agent on recordings of real machines."""

import re

import expected
from harness import show


def test_four_recorded_machines_make_one_cluster(cluster, recorded, captures):
    names = ["lact-amd-rx6900xt", "procfs-amd-vega", "hwloc-power9-6xv100", "derived-8xh100-8xcx7"]
    cluster.aggregator("allow_unknown_use = true; sharing = ({ shard = 4; });")  # No /proc.
    for name in names:
        cluster.agent(name, recorded(name))

    rows = cluster.wait_for_gpus(16)
    sections = expected.sections(captures)
    for row in rows:
        expected.check_gpu(row, expected.gpu_lines(sections[row["node"]])[row["device"]["pci"]])
        assert row["shares"] == {"kind": "shard", "total": 4, "used": 0}
    assert [row["node"] for row in rows if row["state"] != "free"] == ["procfs-amd-vega"]
    assert cluster.ask("free").items() >= {"whole": 15, "shard": 60, "mps": 0}.items()


def test_every_recorded_machine_gives_its_gpus_and_adapters(recorded, captures):
    [stock] = (captures / "ini").glob("*.ini")
    sections = expected.sections(captures)
    assert len(sections) > 30
    for name, section in sections.items():
        view = show(recorded(name), "--device-params", stock)
        lines = expected.gpu_lines(section)
        assert {gpu["device"]["pci"] for gpu in view["gpus"]} == set(lines), name
        for pci, line in lines.items():
            expected.check_card([gpu for gpu in view["gpus"] if gpu["device"]["pci"] == pci], line)

        # No recording is of a broken GPU. One that has no driver is the only sort that is no use.
        for gpu in view["gpus"]:
            assert gpu.get("reason") == (None if gpu["device"].get("driver") in (
                "nvidia", "amdgpu", "radeon", "i915", "xe") else "no_driver"), name
        assert not [f for f in view["findings"] if f["severity"] == "error"], name
        for gpu in view["gpus"]:
            assert "symptoms" not in gpu["load"], name
        assert not [nic for nic in view["nics"] if "symptoms" in nic], name

        lines = expected.nic_lines(section)
        assert {nic["name"] for nic in view["nics"]} == set(lines), name
        for nic in view["nics"]:
            expected.check_nic(nic, lines[nic["name"]])


def test_recorded_distances(cluster, recorded, captures):
    cluster.aggregator()
    cluster.agent("hgx", recorded("derived-8xh100-8xcx7"))
    cluster.agent("dgx", recorded("derived-dgx2-16xv100"))
    cluster.wait_for_gpus(24)
    sections = expected.sections(captures)

    rows = cluster.ask("topo", "hgx")["rows"]
    section = sections["derived-8xh100-8xcx7"]
    assert " ".join(row["name"] for row in rows[8:]) == re.search(r"columns (.*)", section)[1]
    assert [(row["pci"], " ".join(row["ways"][8:])) for row in rows[:8]] == re.findall(
        r"^  - (\S+): (.*)$", section, re.M)

    rows = cluster.ask("topo", "dgx")["rows"]
    assert ", ".join(f"{row['pci']} {row['ways'][0]}" for row in rows[1:]) == re.search(
        r"distance from \S+ (.*)", sections["derived-dgx2-16xv100"])[1]
