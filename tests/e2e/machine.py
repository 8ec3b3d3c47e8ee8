"""Writes made-up machines: the files of /sys and /proc that the agent reads."""

import os
import shutil
from pathlib import Path

GIB = 1 << 30


def write(path, text):
    """Replaces a file in one step, since an agent may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name("." + path.name)
    partial.write_bytes(text if isinstance(text, bytes) else f"{text}\n".encode())
    partial.replace(path)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


class Machine:
    def __init__(self, root):
        self.root = Path(root)
        (self.root / "sys/bus/pci/devices").mkdir(parents=True)

    def __str__(self):
        return str(self.root)

    def write(self, path, text):
        write(self.root / path, text)

    def pci(self, address, vendor, device, driver, files=None, pci_class=0x030000, under=None):
        """Adds a device and returns its folder. It appears on the bus only when it is complete."""
        folder = self.root / "sys/devices" / (under or f"pci{address.rsplit(':', 1)[0]}") / address
        ids = {"class": f"{pci_class:#08x}", "vendor": f"{vendor:#06x}", "device": f"{device:#06x}"}
        for name, text in (ids | (files or {})).items():
            write(folder / name, text)
        if driver:
            (self.root / "sys/bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
            link(folder / "driver", self.root / "sys/bus/pci/drivers" / driver)
        link(self.root / "sys/bus/pci/devices" / address, folder)
        return folder

    def amd(self, address, busy=0, files=None, **options):
        return self.pci(address, 0x1002, 0x740F, "amdgpu", {
            "product_name": "Instinct MI210", "gpu_busy_percent": busy,
            "mem_info_vram_total": 64 * GIB, "mem_info_vram_used": GIB} | (files or {}), **options)

    def nvidia(self, address, minor, model="Tesla T4", files=None, information=None, **options):
        self.write(f"proc/driver/nvidia/gpus/{address}/information", information or (
            f"Model: \t\t {model}\nGPU UUID: \t {nvidia_uuid(minor)}\nDevice Minor: \t {minor}"))
        return self.pci(address, 0x10DE, 0x1EB8, "nvidia", files, pci_class=0x030200, **options)

    def intel(self, address, driver, files=None):
        return self.pci(address, 0x8086, 0x56A5, driver, {
            "drm/card0/dev": "226:0", "drm/renderD128/dev": "226:128"} | (files or {}))

    def nic(self, name, address, vendor=0x15B3, device=4123, driver="mlx5_core", **options):
        """Adds an RDMA adapter and returns its own folder."""
        function = self.pci(address, vendor, device, driver, pci_class=0x020700, **options)
        (folder := function / "infiniband" / name).mkdir(parents=True)
        (folder / "device").symlink_to(f"../../../{address}")
        link(self.root / "sys/class/infiniband" / name, folder)
        return folder

    def kfd(self, number, location, gpu_id, **properties):
        folder = f"sys/class/kfd/kfd/topology/nodes/{number}"
        self.write(f"{folder}/gpu_id", gpu_id)
        self.write(f"{folder}/properties", "\n".join(f"{key} {value}" for key, value in {
            "simd_count": 80, "location_id": location, "domain": 0, "device_id": 0x740F,
            **properties}.items()))

    def descriptor(self, pid, fd, target="/dev/dri/renderD128"):
        """Opens a file in a process, and returns the path of its fdinfo."""
        self.process(pid)
        (self.root / f"proc/{pid}/fd").mkdir(exist_ok=True)
        (self.root / f"proc/{pid}/fd/{fd}").symlink_to(target)
        return self.root / f"proc/{pid}/fdinfo/{fd}"

    def unplug(self, address):
        (self.root / "sys/bus/pci/devices" / address).unlink()
        shutil.rmtree(self.root / "proc/driver/nvidia/gpus" / address, ignore_errors=True)

    def process(self, pid, name="python", uid=4242, cgroup="0::/user.slice/session-1.scope"):
        self.write(f"proc/{pid}/comm", name)
        self.write(f"proc/{pid}/status", f"Name:\t{name}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}")
        self.write(f"proc/{pid}/cgroup", cgroup)
        self.write(f"proc/{pid}/cmdline", "python --token secret")
        self.write(f"proc/{pid}/environ", "TOKEN=secret")

    def cpus(self, places):
        """`places[i]` is the socket and core id of CPU i."""
        for cpu, place in enumerate(places):
            folder = f"sys/devices/system/cpu/cpu{cpu}/topology"
            self.write(f"{folder}/physical_package_id", place[0])
            self.write(f"{folder}/core_id", place[1])
            self.write(f"{folder}/thread_siblings_list",
                       ",".join(str(i) for i, other in enumerate(places) if other == place))


def pcie(width=16, speed=32, max_width=16, max_speed=32):
    """The files of one end of a PCIe link."""
    return {"current_link_width": width, "current_link_speed": f"{speed:.1f} GT/s PCIe",
            "max_link_width": max_width, "max_link_speed": f"{max_speed:.1f} GT/s PCIe"}


def nvidia_uuid(number):
    return f"GPU-{number:08x}-1111-2222-3333-444444444444"


def fdinfo(driver, address, client, statistics):
    return "pos:\t0\n" + "\n".join(f"drm-{key}:\t{value}" for key, value in {
        "driver": driver, "client-id": client, "pdev": address, **statistics}.items())
