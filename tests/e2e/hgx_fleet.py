"""A fleet of nodes with eight H100s and eight ConnectX-7s, in which faults can be planted.

Each node is the recording `derived-8xh100-8xcx7`, unpacked for the test, with made-up link files
and a fake NVML. Nodes are named n01 and up, and a GPU or adapter is given by its position.
"""

from fake_nvml import H100_SXM, LIBRARY, RATES, FakeNvml, nvlinks
from machine import Machine, nvidia_uuid, pcie, write

RECORDING = "derived-8xh100-8xcx7"


class RecordedMachine(Machine):
    def __init__(self, root):
        self.root = root

    def nvidia(self, *args):
        """The recording has its GPUs already."""


class HgxNode:
    def __init__(self, root, number):
        self.name, self.root = root.name, root
        self.bus = root / "sys/bus/pci/devices"
        for folder in self.bus.iterdir():
            for name, text in pcie().items():
                write(folder / name, text)
        self.gpus = sorted(folder.name for folder in self.bus.iterdir()
                           if (folder / "class").read_text().startswith("0x0302"))
        self.adapters = sorted(path.name for path in (root / "sys/class/infiniband").iterdir())
        self.nvml = FakeNvml(RecordedMachine(root), root.with_name(f"{self.name}-nvml"))
        for index, address in enumerate(self.gpus):
            self.nvml.add(address, H100_SXM | {
                "DeviceGetUUID": nvidia_uuid(number * 100 + index),
                "DeviceGetSerial": f"16500{number:02}{index:02}"}, model="NVIDIA H100 80GB HBM3")

    def write_port(self, adapter, files):
        for name, text in files.items():
            write(self.root / "sys/class/infiniband" / self.adapters[adapter] / "ports/1" / name,
                  text)

    def port_down(self, adapter=0):
        self.write_port(adapter, {"state": "1: DOWN", "phys_state": "2: Polling"})

    def port_uncabled(self, adapter=0):
        """This is no fault, if it is so from the start."""
        self.write_port(adapter, {f"counters/{name}": 0 for name in (
            "port_rcv_data", "port_xmit_data", "link_downed")})
        self.port_down(adapter)

    def slow_port(self, adapter=0):
        self.write_port(adapter, {"rate": "100 Gb/sec (1X NDR)"})

    def narrow_pcie(self, gpu=0):
        write(self.bus / self.gpus[gpu] / "current_link_width", 4)
        self.nvml.set(gpu, {"DeviceGetCurrPcieLinkWidth": 4})

    def links_down(self, gpu=0):
        self.nvml.set(gpu, nvlinks(12))

    def low_power_limit(self, gpu=0):
        self.nvml.set(gpu, {"DeviceGetEnforcedPowerLimit": 350000})

    def odd_firmware(self, gpu=0):
        """This and odd_driver are read once, so plant them before the agent starts."""
        self.nvml.set(gpu, {"DeviceGetVbiosVersion": "96.00.74.00.01"})

    def odd_driver(self):
        self.nvml.set("-", {"SystemGetDriverVersion": "570.86.15"})

    def ecc_off(self, gpu=0):
        self.nvml.set(gpu, {"DeviceGetEccMode": [0, 0]})

    def corrected_errors(self, gpu=0, count=250000):
        self.nvml.set(gpu, {"DeviceGetTotalEccErrors:0": count})

    def hot_gpu(self, gpu=0):
        self.nvml.set(gpu, {"DeviceGetTemperatureV": 91})

    def throttled_gpu(self, gpu=0):
        self.nvml.set(gpu, {"DeviceGetCurrentClocksEventReasons": 0x20,
                            "DeviceGetClockInfo:0": 1100})

    def work(self, percent=97, watts=650):
        """With 100 and 120, it looks like a stuck collective."""
        for gpu in range(len(self.gpus)):
            self.nvml.set(gpu, {RATES: [percent, 40], "DeviceGetPowerUsage": watts * 1000,
                                "DeviceGetClockInfo:0": 1980})

    def start(self, cluster, interval="500ms"):
        self.agent = cluster.agent(self.name, self.root, "--nvml", LIBRARY, interval=interval,
                                   env=self.nvml.env)


def make_fleet(recorded, count=12):
    """`recorded` is the fixture. Start the nodes once the faults of the start are planted."""
    roots = (recorded(RECORDING) for _ in range(count))
    return [HgxNode(root.rename(root.with_name(f"n{number:02}")), number)
            for number, root in enumerate(roots, 1)]


def start_fleet(cluster, nodes, **options):
    """The rows of the GPUs, once NVML has answered for each."""
    for node in nodes:
        node.start(cluster, **options)
    return cluster.wait_for_states(*["free"] * 8 * len(nodes))
