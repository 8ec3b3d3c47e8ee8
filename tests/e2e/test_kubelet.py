"""What the agent learns from a kubelet's files. The checkpoints in fixtures/kubelet are made up, in
the forms that the kubelet's and the device plug-ins' sources give."""

import json
import os
import shutil

import pytest
import zmq
from google.protobuf.json_format import MessageToDict

from fake_nvml import COMPUTE, LIBRARY, processes
from harness import FIXTURES, PATIENCE, eventually, run, show
from kubelet import CHECKPOINT, GPU, Kubelet, checkpoint, entry
from machine import GIB, nvidia_uuid, write

A, B, C = ("0b3c55a6-1d0e-4f0a-9a51-6c1f0e7d2a10", "7ab8e83c-52f1-4c7d-8e3b-91d4a6b0c5f2",
           "c9e1d2f0-77aa-4b19-b0c4-3e5f6a7b8c9d")
G0, G1, G2, G3 = map(nvidia_uuid, range(4))
MIG, SHARED = "nvidia.com/mig-1g.10gb", f"{GPU}.shared"
ID, STATIC = "5f" * 32, "d4" * 16


def next_checkpoint(subscriber):
    from gpuroll_report_pb2 import Inventory
    inventory = Inventory.FromString(subscriber.recv_multipart()[1])
    return MessageToDict(inventory, preserving_proto_field_name=True).get("checkpoint")


@pytest.fixture
def reported(cluster, machine, pb, connect):
    """Starts an agent, and gives the checkpoint in its report."""
    def start(*args):
        endpoint = f"tcp://{cluster.host}:17700"
        cluster.agent("n1", machine, "--publish", endpoint, *args, interval="50ms")
        return next_checkpoint(connect(zmq.SUB, endpoint, subscribe=b"inventory/"))
    return start


def entries_of(found):
    return [(each["pod_uid"], each["container"], each["resource"], each["device_ids"])
            for each in found.get("entries", [])]


@pytest.mark.parametrize("name, entries, resources", [
    ("nvidia", [(A, "app", GPU, [G0]), (B, "init", GPU, [G1]), (B, "train", GPU, [G1, G2])],
     {GPU: [G0, G1, G2, G3]}),
    ("flat-ids", [(A, "app", GPU, [G0, G1])], {GPU: [G0, G1]}),
    ("shared", [(A, "app", SHARED, [f"{G0}::1"]), (B, "app", MIG, ["MIG-7-0"]),
                (C, "app", "example.org/a100", [G2])],
     {"example.org/a100": [G2], SHARED: [f"{G0}::0", f"{G0}::1"], MIG: ["MIG-7-0"]}),
    ("amd-intel", [(A, "app", "amd.com/gpu", ["0000:03:00.0"]),
                   (B, "app", "amd.com/cpx_nps4", ["amdgpu_xcp_3"]),
                   (C, "app", "gpu.intel.com/i915", ["card0-1"])],
     {"amd.com/cpx_nps4": ["amdgpu_xcp_3"], "amd.com/gpu": ["0000:03:00.0"],
      "gpu.intel.com/i915": ["card0-0", "card0-1"]}),
    ("no-pods", [], {GPU: [G0]}),
])
def test_a_checkpoint_gives_each_containers_gpus_and_no_other_device(
        machine, reported, name, entries, resources):
    machine.write(CHECKPOINT, (FIXTURES / "kubelet" / f"{name}.json").read_bytes())
    found = reported()
    assert "failure" not in found
    assert entries_of(found) == entries
    assert {each["name"]: each["device_ids"] for each in found["resources"]} == resources


def one(**fields):
    return checkpoint([entry(A, [G0]), entry(B, [G1]) | fields], {GPU: [G0, G1]})


UNUSABLE = {
    "empty": (b"", ":1:0: "),
    "cut": (one()[:30], ":1:30: "),
    "zeroed": (bytes(500), ":1:1: "),
    "not UTF-8": (one().replace(b"app", b"\xff"), "unable to decode"),
    "deep": (b"[" * 100000, "depth"),
    "key twice": (one().replace(b'"AllocResp"', b'"PodUID"'), "duplicate"),
    "a list": (b"[]", ": it has no object Data"),
    "new layout": (b'{"Data":{"RegisteredDevices":{},"Pods":[]}}', "no list PodDeviceEntries"),
    "ids": (one(DeviceIDs={"0": [7]}), "entry 2 of PodDeviceEntries: its DeviceIDs are no lists"),
    "pod": (one(PodUID=None), "entry 2 of PodDeviceEntries: it has no string PodUID"),
    "resource": (one(ResourceName=1), "entry 2 of PodDeviceEntries: it has no string ResourceName"),
    "registered": (checkpoint([], {GPU: 2}), f"'{GPU}' is no list of strings"),
    "escape": (one(ContainerName="\x1b[2J"), f"pod {B}: a container's name holds a control"),
    "long id": (one(DeviceIDs=["x" * 318]), "a device id is longer than 317 bytes"),
    "many ids": (checkpoint([], {GPU: list(map(str, range(4097)))}), "more than 4096 device ids"),
    "many GPUs": (checkpoint([entry(f"{i:036}", [G0]) for i in range(4000)], {}), "than 256 KiB"),
    "large": (one() + b" " * (4 << 20), "it is larger than 4 MiB"),
}


@pytest.mark.parametrize("case", [*UNUSABLE, "pipe"])
def test_an_unusable_checkpoint_names_the_cause(cluster, machine, reported, case):
    text, cause = UNUSABLE.get(case, (b"", "it is not a regular file"))
    machine.write(CHECKPOINT, text)
    if case == "pipe":
        (machine.root / CHECKPOINT).unlink()
        os.mkfifo(machine.root / CHECKPOINT)
    [(key, failure)] = reported().items()
    assert key == "failure" and failure.startswith(f"/{CHECKPOINT}:") and cause in failure
    cluster.daemons[0].wait_for_log(f"cannot use {failure}")


def test_an_unusable_checkpoint_spoils_nothing_else(cluster, machine):
    machine.amd("0000:03:00.0")
    machine.write(CHECKPOINT, UNUSABLE["escape"][0])
    cluster.aggregator()
    cluster.agent("n1", machine).wait_for_log("cannot use")
    cluster.wait_for_states("free")


def test_a_full_node_fits_whatever_other_devices_it_has(machine, reported):
    replicas = [f"{nvidia_uuid(gpu)}::{i}" for gpu in range(8) for i in range(128)]
    pods = [entry(f"{i:036}", replicas[4 * i:4 * i + 4]) for i in range(250)]
    others = [entry(A, [str(i)], "rdma/hca") for i in range(5000)]
    machine.write(CHECKPOINT, checkpoint(
        others + pods, {GPU: replicas, "rdma/hca": list(map(str, range(5000)))}))
    found = reported()
    assert sorted(id for *_, ids in entries_of(found) for id in ids) == sorted(replicas[:1000])


def test_a_setting_moves_the_checkpoint(machine, reported, tmp_path):
    Kubelet(machine, "data/checkpoint").allocate(A, [G0])
    write(config := tmp_path / "agent.conf", 'kubelet_checkpoint = "/data/checkpoint";')
    assert entries_of(reported("-c", config)) == [(A, "app", GPU, [G0])]
    write(config, 'kubelet_checkpoint = "data/checkpoint";')
    refusal = run("gpuroll-agent", "-c", config, "--check-config", status=2).stderr
    assert f"{config}:1" in refusal and "starts with /" in refusal


def test_changes_are_sent_without_waiting_for_a_sample(cluster, machine, pb):
    (kubelet := Kubelet(machine)).register([G0])
    with zmq.Context() as context, context.socket(zmq.SUB) as aggregator:
        aggregator.rcvtimeo = PATIENCE * 1000
        aggregator.subscribe(b"inventory/")
        aggregator.bind(cluster.reports_endpoint)
        cluster.agent("n1", machine, interval="10m")
        assert entries_of(next_checkpoint(aggregator)) == []
        kubelet.allocate(A, [G0])
        eventually(lambda: entries_of(next_checkpoint(aggregator)) == [(A, "app", GPU, [G0])])
        write(kubelet.path, b"{")
        eventually(lambda: list(next_checkpoint(aggregator)) == ["failure"])
        kubelet.allocate(B, [G1])
        eventually(lambda: len(entries_of(next_checkpoint(aggregator))) == 2)
        shutil.rmtree(kubelet.path.parent)
        eventually(lambda: next_checkpoint(aggregator) is None)


def slice_of(qos, pod=A):
    return f"kubepods-{qos}pod{pod.replace('-', '_')}.slice"


def version_1(path):
    return f"12:rdma:/\n11:devices:{path}\n4:cpu,cpuacct:{path}\n1:name=systemd:{path}\n0::/"


BURSTABLE = f"/kubepods.slice/kubepods-burstable.slice/{slice_of('burstable-')}"
CGROUPS = [
    # The systemd driver.
    (f"0::{BURSTABLE}/cri-containerd-{ID}.scope", A),
    (f"0::/kubepods.slice/{slice_of('')}/crio-{ID}.scope/container", A),
    (version_1(f"/kubepods.slice/kubepods-besteffort.slice/{slice_of('besteffort-')}"
               f"/docker-{ID}.scope"), A),
    (version_1(f"/system.slice/containerd.service/{slice_of('burstable-')}"
               f":cri-containerd:{ID}"), A),
    (f"0::/kubelet.slice/kubelet-kubepods.slice/kubelet-{slice_of('')}/crio-{ID}.scope", A),
    # The cgroupfs driver.
    (f"0::/kubepods/pod{A}/{ID}", A),
    (f"0::/kubepods/besteffort/pod{A}/{ID}", A),
    (version_1(f"/kubepods/burstable/pod{A}/{ID}"), A),
    (f"0::/kubepods/burstable/pod{STATIC}/{ID}", STATIC),
    # As an agent sees them that has a cgroup namespace of its own.
    (f"0::/../../{slice_of('burstable-')}/cri-containerd-{ID}.scope", A),
    (f"0::/../../pod{A}/{ID}", A),
    (f"0::/../../../besteffort/pod{A}/{ID}", A),
    # A cluster within a pod.
    (f"0::{BURSTABLE}/cri-containerd-{ID}.scope/kubepods/pod{B}/{ID}", A),
    # No pod.
    (f"0::/system.slice/docker-{ID}.scope", None),
    (f"0::/system.slice/pod{A}/{ID}", None),
    (f"0::/kubepods/burstable/pod{A[:-1]}/{ID}", None),
    (f"0::/kubepods/burstable/pod{A}x/{ID}", None),
    (f"0::/user.slice/user-5.slice/user@5.service/kubepods/pod{A}/{ID}", None),
]


def test_a_process_has_the_pod_that_its_cgroup_names(nvml):
    nvml.add("0000:01:00.0", {COMPUTE: processes(*((100 + i, GIB) for i in range(len(CGROUPS))))})
    for i, (cgroup, _) in enumerate(CGROUPS):
        nvml.machine.process(100 + i, cgroup=cgroup)
    found = nvml.show(interval="10ms")["gpus"][0]["load"]["processes"]
    assert {CGROUPS[each["pid"] - 100][0]: each.get("pod_uid") for each in found} == dict(CGROUPS)


def test_nvml_is_loaded_from_the_first_place_that_has_it(cluster, nvml, tmp_path):
    places = tmp_path / "dangling.so", tmp_path / "driver.so", tmp_path / "later.so"
    listed = "--nvml", ":".join(map(str, places))
    places[0].symlink_to("/nonexistent")
    assert "nvml" not in json.dumps(show(nvml.machine, *listed))  # It has no NVIDIA GPU.

    nvml.add("0000:01:00.0")
    cluster.aggregator()
    cluster.agent("n1", nvml.machine, *listed, env=nvml.env)
    missing = eventually(lambda: cluster.findings().get("nvml-missing"))
    assert "none of these files exists" in missing["message"]
    places[1].symlink_to(LIBRARY)
    write(places[2], "no library")
    eventually(lambda: cluster.gpus()[0].get("load", {}).get("busy_percent") == 0)
