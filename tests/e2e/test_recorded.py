"""The agent on recordings of real machines."""

import expected
from harness import show


def test_four_recorded_machines_make_one_cluster(cluster, recorded, captures):
    names = ["lact-amd-rx6900xt", "procfs-amd-vega", "hwloc-power9-6xv100", "derived-8xh100-8xcx7"]
    cluster.aggregator("sharing = ({ shard = 4; });")
    for name in names:
        cluster.agent(name, recorded(name))

    rows = cluster.wait_for_gpus(16)
    sections = expected.sections(captures)
    for row in rows:
        expected.check_gpu(row, expected.gpu_lines(sections[row["node"]])[row["device"]["pci"]])
        assert row["shares"] == {"kind": "shard", "total": 4, "used": 0}
    assert cluster.ask("free").items() >= {"whole": 16, "shard": 64, "mps": 0}.items()


def test_every_recorded_machine_gives_its_gpus(recorded, captures):
    sections = expected.sections(captures)
    assert len(sections) > 30
    for name, section in sections.items():
        if name.startswith("kfd-"):
            continue
        lines = expected.gpu_lines(section)
        gpus = show(recorded(name))["gpus"]
        assert [gpu["device"]["pci"] for gpu in gpus] == list(lines), name
        for gpu in gpus:
            expected.check_gpu(gpu, lines[gpu["device"]["pci"]],
                               skip=["temperature_celsius"] if "intel" in name else [])
