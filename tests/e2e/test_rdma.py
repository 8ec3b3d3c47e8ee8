"""RDMA adapters and the topology matrix."""

from harness import eventually, show
from machine import write

SWITCH = "pci0000:10/0000:10:01.0/0000:11:00.0"


def test_ports(machine):
    folder = machine.nic("mlx5_0", "0000:1a:00.0")
    for name, text in {
            "1/state": "1: DOWN", "1/phys_state": "2: Polling", "1/rate": "2.5 Gb/sec (1X SDR)",
            "1/counters/port_rcv_data": 4294967295, "1/counters/port_xmit_data": 10,
            "1/counters/symbol_error": 65535, "1/counters/link_downed": 3,
            "2/rate": "nan Gb/sec", "2/counters/port_rcv_data": "N/A (no PMA)"}.items():
        write(folder / "ports" / name, text)
    machine.write("sys/class/infiniband/rxe0/node_type", "1: CA")
    (machine.root / "sys/class/infiniband/gone").symlink_to("nowhere")

    hardware, software = show(machine)["nics"]
    assert hardware["ports"][0].pop("down_ms") >= 0
    assert hardware["ports"] == [
        {"number": 1, "state": "down", "physical_state": "polling", "rate": "2.5 Gb/sec (1X SDR)",
         "rate_gbps": 2.5, "received_bytes": 4 * 4294967295, "saturated": True, "sent_bytes": 40,
         "sent_bytes_per_second": 0, "symbol_errors": 65535, "link_downs": 3},
        {"number": 2, "rate": "nan Gb/sec"}]
    assert software == {"name": "rxe0", "ports": [], "distances": []}


def test_traffic_reaches_the_aggregator_and_goes_with_staleness(cluster, machine, ticker):
    folder = machine.nic("mlx5_0", "0000:1a:00.0")
    ticker.add(folder / "ports/1/counters/port_xmit_data", lambda ns: ns // 4)
    cluster.aggregator()
    agent = cluster.agent("n1", machine, interval="500ms")
    eventually(lambda: cluster.ask("status")["nodes"])

    def ports():
        return cluster.ask("node", "n1")["nics"][0]["ports"]
    eventually(lambda: abs(ports()[0].get("sent_bytes_per_second", 0) - 1e9) < 3e7)
    agent.kill()
    eventually(lambda: ports() == [])
    assert "mlx5_0" in cluster.cli("node", "n1").stdout


def test_the_matrix(cluster, nvml):
    machine = nvml.machine
    for address, peer in ("0000:20:00.0", "00000000:21:00.0"), ("0000:21:00.0", "00000000:20:00.0"):
        nvml.add(address, {"DeviceGetNvLinkState:0": 1, "DeviceGetNvLinkRemotePciInfo_v2:0": peer})
    machine.amd("0000:13:00.0", files={"numa_node": 0}, under=f"{SWITCH}/0000:12:00.0")
    machine.nic("near", "0000:14:00.0", files={"numa_node": 0}, under=f"{SWITCH}/0000:12:01.0")
    machine.nic("yonder", "0000:90:00.0", files={"numa_node": 1})
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_gpus(3)

    assert [line.split()[:6] for line in cluster.cli("topo", "n1").stdout.splitlines()[:6]] == [
        ["NAME", "GPU0", "GPU1", "GPU2", "near", "yonder"],
        ["GPU0", "X", "-", "-", "PIX", "SYS"],
        ["GPU1", "-", "X", "NV1", "-", "-"],
        ["GPU2", "-", "NV1", "X", "-", "-"],
        ["near", "PIX", "-", "-", "X", "SYS"],
        ["yonder", "SYS", "-", "-", "SYS", "X"]]
    assert cluster.ask("node", "n1")["nics"][0]["distances"] == [
        {"pci": "0000:13:00.0", "distance": "pix"}]
    cluster.cli("topo", "n2", status=1)
