"""What a kubelet leaves on a made-up machine: its checkpoint, and its pods' cgroups."""

import base64
import json

from machine import write

CHECKPOINT = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
GPU = "nvidia.com/gpu"


def uid_of(pod):
    """`pod` is the API server's object, or a UID."""
    return pod if isinstance(pod, str) else pod["metadata"]["uid"]


def entry(pod, ids, resource=GPU, container="app"):
    """`ids` is a list, or a map from NUMA nodes to lists."""
    return {"PodUID": uid_of(pod), "ContainerName": container, "ResourceName": resource,
            "DeviceIDs": ids if isinstance(ids, dict) else {"-1": list(ids)},
            "AllocResp": base64.b64encode(b"\n\x16NVIDIA_VISIBLE_DEVICES").decode()}


def checkpoint(entries, registered):
    return json.dumps({"Data": {"PodDeviceEntries": entries or None,
                                "RegisteredDevices": registered}, "Checksum": 3854436589},
                      separators=(",", ":")).encode()


def cgroup_of(pod, container_id="c0" * 32):
    """For Machine.process, as containerd makes it with the systemd driver."""
    name = f"kubepods-burstable-pod{uid_of(pod).replace('-', '_')}.slice"
    return f"0::/kubepods.slice/kubepods-burstable.slice/{name}/cri-containerd-{container_id}.scope"


class Kubelet:
    """As with a real one, an entry stays after its pod has ended, until it is swept."""

    def __init__(self, machine, path=CHECKPOINT):
        self.path, self.entries, self.registered = machine.root / path, [], {}

    def write(self):
        write(self.path, checkpoint(self.entries, self.registered))

    def register(self, ids, resource=GPU):
        self.registered[resource] = list(ids)
        self.write()

    def allocate(self, pod, ids, resource=GPU, container="app"):
        self.entries.append(entry(pod, ids, resource, container))
        self.write()

    def sweep(self, *pods):
        self.entries = [each for each in self.entries if each["PodUID"] not in map(uid_of, pods)]
        self.write()
