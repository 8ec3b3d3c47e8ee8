"""What `gpuroll run` sets for Docker and Apptainer."""

import csv

from harness import run
from machine import nvidia_uuid


def test_containers_get_the_granted_gpus_and_nothing_inherited(cluster, machine):
    machine.nvidia("0000:01:00.0", 0)
    machine.nvidia("0000:02:00.0", 1)
    machine.process(1, "systemd")
    machine.amd("0000:03:00.0")
    cluster.aggregator()
    cluster.agent("n1", machine, interval="5s")
    cluster.wait_for_gpus(3)
    prefixes = "", "APPTAINERENV_", "SINGULARITYENV_"
    inherited = {f"{prefix}{vendor}_VISIBLE_DEVICES": "inherited" for prefix in prefixes
                 for vendor in ("CUDA", "NVIDIA", "ROCR", "HIP")}
    inherited |= {"GPUROLL_DOCKER_GPUS": "inherited", "NV_GPU": "inherited"}

    def environment(*args):
        printed = run("gpuroll", "run", "-a", cluster.address, "--timeout", "20s", "--state-dir",
                      cluster.folder / "n1", "--gres", *args, "--", "env", "-0", env=inherited)
        found = dict(entry.split("=", 1) for entry in printed.stdout.split("\0") if entry)
        assert "inherited" not in found.values()
        return found

    uuids = f"{nvidia_uuid(0)},{nvidia_uuid(1)}"
    for flags, names in ([], uuids), (["--cuda-ordinals"], "0,1"):
        found = environment("gpu:t4:2", *flags)
        assert [found[f"{prefix}CUDA_VISIBLE_DEVICES"] for prefix in prefixes] == [names] * 3
        assert found["NVIDIA_VISIBLE_DEVICES"] == uuids
        assert next(csv.reader([found["GPUROLL_DOCKER_GPUS"]])) == [f"device={uuids}"]
    assert found["APPTAINERENV_CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    found = environment("gpu:mi210")
    assert found["APPTAINERENV_ROCR_VISIBLE_DEVICES"] == "0"
    assert found["NVIDIA_VISIBLE_DEVICES"] == "void" and "GPUROLL_DOCKER_GPUS" not in found
