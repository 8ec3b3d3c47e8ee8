"""`gpuroll gres merge` against what real Slurm did, and on files as sites write them."""

import json

import pytest

from harness import FIXTURES, run
from machine import write
from slurm import SlurmFiles, comparable

CASES = json.loads((FIXTURES / "slurm" / "gres_cases.json").read_text())


@pytest.fixture(scope="module")
def sysroot(tmp_path_factory):
    """Every device of the cases exists, but for /dev/nvidia99."""
    root = tmp_path_factory.mktemp("sysroot")
    for name in ["accel_a", "accel_b", *(
            f"{stem}{n}" for stem in ("nvidia", "nvidia-caps/nvidia-cap", "dri/card")
            for n in range(16)), *(f"dri/renderD{n}" for n in range(128, 140))]:
        write(root / "dev" / name, "")
    return root


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_recorded_case(tmp_path, sysroot, case):
    for path, text in case["includes"].items():
        write(tmp_path / path, text.encode())
    output = SlurmFiles(tmp_path, case["node"], case["gres_types"], case["gres"],
                        case["gres_conf"] or "", case["detected"]).merge("--sysroot", sysroot)
    expect = case.get("expect_current", case["expect"])
    if "error" in expect:
        assert output["error"]["code"] == expect["error"]
        assert output["error"]["line"] and output["error"]["file"] in output["error"]["message"]
    else:
        assert comparable(output["records"]) == [
            record | {"files": record["files"] or []} for record in expect["records"]]
        # Slurm complains of that one although it drops nothing.
        assert output["findings"] or not case["notes"] or case["id"] == "merge-untyped-strips"


def merge(tmp_path, gres_conf, slurm_conf=None, node="n1", status=0):
    write(tmp_path / "gres.conf", gres_conf)
    args = ["--node", node, "--gres-conf", tmp_path / "gres.conf"]
    if slurm_conf is not None:
        write(tmp_path / "slurm.conf", slurm_conf)
        args += ["--slurm-conf", tmp_path / "slurm.conf"]
    return json.loads(run("gpuroll", "gres", "merge", "--json", *args, status=status).stdout)


def counts(output):
    return [(record["name"], record["count"]) for record in output["records"]]


def test_a_slurm_conf_as_sites_write_it(tmp_path):
    write(tmp_path / "lab-nodes.conf", """\
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 Gres=gpu:1 Feature="a b" # the usual
NodeName=n[1-2] RealMemory=1000
nodename=big[01-02] NodeHostname=rack[7-8].example.org \\
    GRES=gpu:2,shard:4 State=UNKNOWN
NodeName=DEFAULT Gres=gpu:2
NodeName=late""")
    slurm_conf = """\
ClusterName=lab
SchedulerParameters=bf_continue,max_rpc_cnt=150
PriorityWeightTRES=CPU=1000,GRES/gpu=3000
AccountingStorageTRES=gres/gpu
TopologyParam+=Dragonfly
GresTypes = gpu,shard
include %c-nodes.conf
DownNodes=n2 State=DOWN Reason=waiting for parts
PartitionName=all Nodes=ALL TRESBillingWeights="CPU=1,GRES/gpu=8" Default=YES"""

    def node(name, status=0):
        return merge(tmp_path, "Name=gpu File=/dev/nvidia[0-1]", slurm_conf, name, status)
    assert counts(node("n2")) == [("gpu", 1)]
    assert counts(node("late")) == [("gpu", 1)] * 2
    assert counts(node("big02")) == counts(node("rack8")) == [("shard", 2), ("gpu", 1)] * 2
    assert [(r["file"].rsplit("/", 1)[1], r["line"]) for r in node("big01")["records"][:2]] == [
        ("lab-nodes.conf", 3), ("gres.conf", 1)]
    assert node("n3", status=1)["error"]["code"] == "unknown-node"


def test_without_a_slurm_conf_counts_stand_as_written(tmp_path):
    assert counts(merge(tmp_path, "Name=shard Count=5\nName=gpu File=/dev/nvidia[0-1]")) == [
        ("shard", 2), ("gpu", 1), ("shard", 3), ("gpu", 1)]


@pytest.mark.parametrize("text, line, cause", [
    (b"\xef\xbb\xbfName=gpu File=/dev/nvidia0\n", 1, "BOM"),
    ("Name=gpu File=/dev/nvidia0".encode("utf-16"), 1, "UTF-16"),
    ("#\nName=gpu Type=mi210 File=/dev/dri/renderD[128, 136]", 2, "column 48"),
    ("Name=gpu \\\n Type=t4\nName=gpu Fiel=/dev/nvidia0", 3, "did you mean 'File'"),
    ("AutoDetect=nvml\nName=gpu\nName=gpu\nName=gpu", 3, "duplicate record"),
    ("Include gres.conf", 1, "nested"),
    ("\nInclude .", 2, "directory"),
    ("Name=gpu File=/dev/nvidia[0-999999999]", 1, "more than"),
    ("Name=gpu File=/dev/n[0-999][0-999]", 1, "4096"),
], ids=lambda value: str(value)[:24])
def test_what_slurm_refuses_is_refused_with_the_cause(tmp_path, text, line, cause):
    error = merge(tmp_path, text, status=1)["error"]
    assert error["line"] == line and cause in error["message"] + error.get("fix", "")


def test_huge_lists_and_counts_cost_nothing(tmp_path):
    output = merge(tmp_path, "NodeName=n[0-999999999] Name=gpu File=/dev/nvidia0\n"
                   "NodeName=n[0-999999] Name=gpu File=/dev/nvidia1",
                   "GresTypes=gpu\nNodeName=n[0-999999] Gres=gpu:8P")
    assert output["records"][0]["files"] == ["/dev/nvidia1"]
    assert [f["code"] for f in output["findings"]] == ["bad-hostlist", "count-too-low"]


def test_a_file_that_is_too_large_or_absent_is_bad_input(tmp_path):
    with open(path := tmp_path / "gres.conf", "w") as file:
        file.truncate(17 << 20)
    for path, cause in (path, "16M"), (tmp_path / "absent", "No such file"):
        message = run("gpuroll", "gres", "merge", "--node=n", "--gres-conf", path, status=2).stderr
        assert str(path) in message and cause in message
