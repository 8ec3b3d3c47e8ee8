"""Writes scripts for the fake NVML library; tests/fake_nvml/script.h has their format."""

from harness import BUILD, show
from machine import GIB, nvidia_uuid, write

LIBRARY = BUILD / "tests" / "libfake_nvml.so"
NONE = 0xFFFFFFFF  # No MIG instance.
COMPUTE = "DeviceGetComputeRunningProcesses_v2"
GRAPHICS = "DeviceGetGraphicsRunningProcesses_v2"
RATES = "DeviceGetUtilizationRates"
RECOVERY = "DeviceGetFieldValues:230"
UNCORRECTED = "DeviceGetTotalEccErrors:1"

# What a healthy card of each kind answers, beyond its identity, memory, load and processes.
GEFORCE = {
    "DeviceGetVbiosVersion": "90.04", "DeviceGetCudaComputeCapability": [7, 5],
    "DeviceGetEncoderUtilization": 0, "DeviceGetDecoderUtilization": 0,
    "DeviceGetTemperatureV": 31, "DeviceGetPowerUsage": 9000,
    "DeviceGetEnforcedPowerLimit": 250000, "DeviceGetTotalEnergyConsumption": 5000,
    "DeviceGetClockInfo:0": 300, "DeviceGetCurrentClocksEventReasons": 1,
    "DeviceGetComputeMode": 0, GRAPHICS: 24, "DeviceGetMPSComputeRunningProcesses_v2": 24,
    "DeviceGetGpuFabricInfoV": [0, 0], RECOVERY: 0}
H100 = GEFORCE | {
    "DeviceGetSerial": "165", "DeviceGetJpgUtilization": 0, "DeviceGetOfaUtilization": 0,
    "DeviceGetTotalEccErrors:0": 3, UNCORRECTED: 0, "DeviceGetRemappedRows": [1, 0, 0, 0],
    "DeviceGetSramEccErrorStatus": 0, "DeviceGetUnrepairableMemoryFlag_v1": 0,
    "DeviceGetRepairStatus": 0, "DeviceGetFieldValues:82": 40, "DeviceGetMigMode": [0, 0],
    "DeviceGetGpuFabricInfoV": [3, 0, 1], "DeviceGetNvLinkState:0": 1,
    "DeviceGetNvLinkRemoteDeviceType:0": 2, "GpmQueryDeviceSupport": 1,
    "GpmMetricsGet": [0, 0, 0, 0, 0], "DeviceGetSupportedMemoryClocks": 2619,
    "DeviceGetSupportedGraphicsClocks:2619": [1980, 345]}


def nvlinks(up, total=18):
    """The answers for a card whose links go to switches, and of which the first `up` are up."""
    return {f"DeviceGetNvLink{call}:{link}": answer for link in range(total)
            for call, answer in (("State", int(link < up)), ("RemoteDeviceType", 2))}


# An H100 on an HGX board, with all its links, limits and counters.
H100_SXM = H100 | nvlinks(18) | {
    "DeviceGetVbiosVersion": "96.00.99.00.01", "DeviceGetGspFirmwareVersion": "580.65.06",
    "DeviceGetInforomImageVersion": "G520.0200.00.05", "DeviceGetEccMode": [1, 1],
    "DeviceGetEnforcedPowerLimit": 700000, "DeviceGetPowerManagementDefaultLimit": 700000,
    "DeviceGetPowerUsage": 70000, "DeviceGetMaxPcieLinkWidth": 16, "DeviceGetCurrPcieLinkWidth": 16,
    "DeviceGetMaxPcieLinkGeneration": 5, "DeviceGetGpuMaxPcieLinkGeneration": 5,
    "DeviceGetCurrPcieLinkGeneration": 5, "DeviceGetPcieReplayCounter": 0,
    "DeviceGetRowRemapperHistogram": [2560, 0, 0, 0, 0], "DeviceGetFieldValues:5": 0,
    "DeviceGetFieldValues:6": 0,
} | {f"DeviceGetTemperatureThreshold:{which}": celsius
     for which, celsius in enumerate([95, 89, 95, 87])
     } | {f"DeviceGetFieldValues:{field}": [0] * 18 for field in (138, 139, 161, 162, 163)}


def processes(*records, size=24):
    """Each record is pid and bytes, and on a MIG slice gi and ci."""
    return [size, *(word for record in records for word in (*record, NONE, NONE)[:4])]


class FakeNvml:
    def __init__(self, machine, path):
        self.machine, self.path = machine, path
        self.env = {"FAKE_NVML": str(path)}
        self.lines, self.count, self.events = {}, 0, []
        self.set("-", {"Init_v2": "ok", "SystemGetDriverVersion": "580.65.06"})

    def set(self, device, answers):
        """An answer of None removes the line."""
        for function, answer in answers.items():
            if isinstance(answer, (list, tuple)):
                answer = " ".join(map(str, answer))
            self.lines[f"{device} {function}"] = answer
        text = "".join(f"{key} {answer}\n" for key, answer in self.lines.items()
                       if answer is not None)
        write(self.path, text.encode("latin-1"))

    def add(self, address, answers=None, minor=None, model="NVIDIA H100", plain=False):
        """Adds a GPU to both NVML and the machine. Unless `plain`, it is idle, with 80 GiB."""
        index = self.count
        self.count += 1
        minor = index if minor is None else minor
        self.machine.nvidia(address, minor, model)
        domain, rest = address.split(":", 1)
        self.set(index, {
            "DeviceGetHandleByIndex_v2": "ok", "DeviceGetName": model,
            "DeviceGetPciInfo_v3": f"{int(domain, 16):08X}:{rest.upper()}",
            "DeviceGetUUID": nvidia_uuid(minor), "DeviceGetMinorNumber": minor,
        } | ({} if plain else {
            "DeviceGetMemoryInfo_v2": [80 * GIB, GIB // 2, 0],
            "DeviceGetUtilizationRates": [0, 0], COMPUTE: processes(),
        }) | (answers or {}))
        self.set("-", {"DeviceGetCount_v2": self.count})
        return index

    def divide(self, index, slices):
        """Turns MIG on. `slices` maps a slot to gi, ci, profile and further answers."""
        self.lines = {k: v for k, v in self.lines.items() if not k.startswith(f"{index}.")}
        for slot, (gi, ci, profile, answers) in slices.items():
            self.set(f"{index}.{slot}", {
                "DeviceGetGpuInstanceId": gi, "DeviceGetComputeInstanceId": ci,
                "DeviceGetName": f"NVIDIA H100 MIG {profile}", "DeviceGetUUID": f"MIG-{gi}-{ci}",
                "DeviceGetMemoryInfo_v2": [10 * GIB, 0, 0], COMPUTE: processes()} | answers)
        self.set(index, {"DeviceGetMigMode": [1, 1], "DeviceGetMaxMigDeviceCount": 7,
                         "DeviceGetUtilizationRates": None})

    def xid(self, index, number, gi=NONE):
        self.events += [index, number, gi]
        self.set("-", {"EventSetWait_v2": self.events})

    def log_xid(self, address, number, seconds=5):
        """Writes an Xid to the kernel's log, among other records."""
        (path := self.machine.root / "dev/kmsg").parent.mkdir(exist_ok=True)
        path.touch()
        at = 2 * path.read_text().count("Xid")
        with open(path, "a") as log:
            log.write(f"6,{at},1000,-;usb 1-1: new device\n SUBSYSTEM=usb\n"
                      f"4,{at + 1},{seconds}000000,-;NVRM: Xid (PCI:{address[:-2]}): {number}, "
                      "pid=7, name=python, details\n")

    def settings(self):
        """The clocks that are set, as {"0.graphics": "LOW HIGH", "0.application": "MEM GFX"}."""
        return {path.name.split(".", 1)[1]: path.read_text().strip()
                for path in self.path.parent.glob(f"{self.path.name}.*.*")}

    def calls(self):
        """Each "init" and "shutdown" so far, with the pid that made it."""
        return [line.split() for line in self.path.with_suffix(".log").read_text().splitlines()]

    def show(self, *args, interval="150ms"):
        return show(self.machine, "--nvml", LIBRARY, *args, interval=interval, env=self.env)

    def agent(self, cluster, *args, env=None, **options):
        return cluster.agent("n1", self.machine, "--nvml", LIBRARY, *args,
                             env=self.env | (env or {}), **options)
