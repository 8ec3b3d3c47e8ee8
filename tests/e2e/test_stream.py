"""The stream, through `gpuroll watch`, `gpuroll events` and plain sockets."""

import json
import signal
import sys
import time

import pytest
import zmq

from harness import PORT, ROOT, Daemon, eventually, run
from machine import write


@pytest.fixture
def stream(pb):
    import gpuroll_stream_pb2
    return gpuroll_stream_pb2


def updates(watcher):
    return [json.loads(line) for line in watcher.log.split("\n")[:-1]]


def settled(rows):
    """Rows by id, less load and ages."""
    return {row["id"]: {k: v for k, v in row.items() if k not in ("load", "age_ms")} | {
        "holders": [(h.get("job"), h.get("claim"), h["user"]) for h in row["holders"]]}
        for row in rows}


def mirror(watcher):
    rows = {}
    for update in updates(watcher):
        if update["kind"] in ("snapshot", "change"):
            rows = ({} if update["kind"] == "snapshot" else rows) | settled(update["gpus"])
        for name in update["removed"]:
            del rows[name]
    return rows


def await_equal(cluster, watcher, *args):
    eventually(lambda: mirror(watcher) == settled(cluster.gpus(*args)))


def causes(watcher):
    return [u.get("cause") for u in updates(watcher) if u["kind"] == "snapshot"]


def kinds(cluster, *args):
    return [event["kind"] for event in cluster.ask("events", *args)["events"]]


def test_each_sort_of_change_is_told_once_and_load_is_none(cluster, nvml):
    nvml.add("0000:03:00.0")
    cluster.aggregator()
    watcher, text = cluster.watch("--json"), cluster.watch()
    agent = nvml.agent(cluster, interval="400ms")
    expected = []

    def expect(*new):
        expected.extend(new)
        eventually(lambda: kinds(cluster) == expected)
        await_equal(cluster, watcher)

    expect("joined")
    nvml.set(0, {"DeviceGetUtilizationRates": [7, 0]})
    eventually(lambda: cluster.gpus()[0]["load"]["busy_percent"] == 7)
    nvml.xid(0, 31)
    expect("fault")
    nvml.set(0, {"DeviceGetUtilizationRates": "!15"})
    expect("state", "finding")
    nvml.set(0, {"DeviceGetUtilizationRates": [0, 0]})
    expect("state", "cleared")
    agent.process.send_signal(signal.SIGSTOP)
    expect("stale")
    cluster.cli("forget", "n1")
    expect("forgotten")
    agent.kill()

    told = updates(watcher)
    assert [u["revision"] for u in told] == list(range(len(told))) and causes(watcher) == [None]
    assert [e["kind"] for u in told for e in u["events"]] == expected
    text.wait_for_log("n1 forgotten")
    assert "n1 fault: GPU 0 raised Xid 31" in text.log and "GPU 0 is lost, was free" in text.log
    assert kinds(cluster, "-w", "n10") == [] == kinds(cluster, "--since", "1ms")
    assert "only the last" in cluster.cli("events").stdout
    assert len(cluster.cli("events", "--csv").stdout.splitlines()) == 1 + len(expected)


def test_one_node_is_not_its_longer_namesake(cluster, machine, stream, connect):
    machine.amd("0000:03:00.0", busy=4)
    cluster.aggregator()
    watcher = cluster.watch("--json", "--load", "-w", "g1")
    socket = connect(zmq.SUB, cluster.stream_endpoint)
    socket.subscribe(b"sample/g1/")
    cluster.agent("g10", machine, interval="1s")
    cluster.wait_for_gpus(1)
    cluster.agent("g1", machine, interval="1s")
    watcher.wait_for_log('"kind":"load"', 2)

    assert {u["node"] for u in updates(watcher)[1:]} == {"g1"} and causes(watcher) == [None]
    assert [u for u in updates(watcher) if u["kind"] == "load"][0]["gpus"][0]["load"][
        "busy_percent"
    ] == 4
    for _ in range(2):
        sample = stream.Sample.FromString(socket.recv_multipart()[1])
        assert (sample.ids, sample.load.gpus[0].busy_percent) == (["g1/0000:03:00.0"], 4)


def test_a_stopped_subscriber_and_a_killed_aggregator(cluster):
    """The one that takes samples too misses changes, as those overflow every queue on the way."""
    config = "sharing = ({ shard = 4; }); subscriber_queue = 200; stale_intervals = 100;"
    aggregator = cluster.aggregator(config)
    sim = cluster.sim("--nodes", 10, "--gpus", 64, interval="200ms")
    cluster.wait_for_gpus(640)
    stopped = {args: cluster.watch("--json", *args) for args in [(), ("-w", "sim[0001-0002]")]}
    healthy = cluster.watch("--json")
    deaf = cluster.watch("--load")

    for watcher in *stopped.values(), deaf:
        watcher.process.send_signal(signal.SIGSTOP)
    time.sleep(30)
    sim.process.send_signal(signal.SIGSTOP)
    await_equal(cluster, healthy)
    assert causes(healthy) == [None]
    for args, watcher in stopped.items():
        watcher.process.send_signal(signal.SIGCONT)
        await_equal(cluster, watcher, *args)
    deaf.process.send_signal(signal.SIGCONT)
    deaf.wait_for_log("since some changes were missed")

    aggregator.kill()
    cluster.aggregator(config)
    sim.process.send_signal(signal.SIGCONT)
    cluster.wait_for_gpus(640)
    sim.process.send_signal(signal.SIGSTOP)
    for args, watcher in *stopped.items(), ((), healthy):
        eventually(lambda: len({u.get("epoch") for u in updates(watcher)}) == 2)
        await_equal(cluster, watcher, *args)


def test_a_watcher_says_when_it_is_lost_and_fails_over(make_cluster, machine):
    first, second = make_cluster(), make_cluster()
    machine.amd("0000:03:00.0")
    doomed = first.aggregator()
    second.aggregator()
    second.agent("n1", machine, interval="2s")
    watcher = first.watch("--json", "-a", second.address)
    doomed.kill()
    second.wait_for_gpus(1)
    await_equal(second, watcher)
    assert [u["kind"] for u in updates(watcher)][:3] == ["snapshot", "lost", "snapshot"]


def test_watch_with_no_aggregator_or_bad_flags(cluster):
    assert "no answer" in run("gpuroll", "watch", "-a", cluster.address, "--timeout", "100ms",
                              status=3).stderr
    assert "streams" in run("gpuroll", "watch", "-a", cluster.queries_endpoint, status=2).stderr
    cluster.cli("watch", "--csv", status=2)
    cluster.cli("watch", "-w", "g[1", status=2)


def test_the_event_buffer_is_bounded(cluster, pb, connect):
    import gpuroll_report_pb2 as reports
    cluster.aggregator()
    socket = connect(zmq.XPUB, cluster.reports_endpoint)
    socket.recv()
    header = {"node": "n1", "incarnation": 1, "generation": 1}
    devices = [{"pci": f"0000:{i:02x}:00.0"} for i in range(250)]
    socket.send_multipart([b"inventory/n1/", reports.Inventory(
        **header, interval_ms=60000, devices=devices).SerializeToString()])
    for turn in range(85):
        socket.send_multipart(
            [
                b"load/n1/",
                reports.Load(
                    **header, sequence=turn, gpus=[{"busy_percent": turn % 2 * 50}] * 250
                ).SerializeToString(),
            ]
        )
    eventually(lambda: cluster.ask("status")["reports_received"] == 86)
    eventually(lambda: "aggregator-behind" not in cluster.findings())
    events = eventually(lambda: len(kept := cluster.ask("events")["events"]) == 20000 and kept)
    assert {e.get("revision", 6) for e in events} == set(range(6, 86))


def test_an_agent_serves_subscribers_with_no_aggregator(cluster, machine, pb, connect):
    import gpuroll_report_pb2 as reports
    machine.amd("0000:03:00.0", busy=9)
    args = ["--publish", cluster.address, "--node", "n1", "--sysroot", machine]
    cluster.start("gpuroll-agent", *args, "--state-dir", cluster.folder, "--interval", "50ms",
                  ready=f"reporting as n1 to subscribers on {cluster.reports_endpoint}\n")
    socket = connect(zmq.SUB, cluster.reports_endpoint)
    socket.subscribe(b"")
    heard = dict(socket.recv_multipart() for _ in range(3))
    assert reports.Inventory.FromString(heard[b"inventory/n1/"]).devices[0].pci == "0000:03:00.0"
    assert reports.Load.FromString(heard[b"load/n1/"]).gpus[0].busy_percent == 9
    assert "cannot listen" in run("gpuroll-agent", *args, status=3).stderr
    assert (
        "insecure"
        in run("gpuroll-agent", "--publish", "0.0.0.0:1", "--check-config", status=2).stderr
    )


def test_the_python_subscriber(cluster, machine, schema_folder, tmp_path):
    busy = machine.amd("0000:03:00.0") / "gpu_busy_percent"
    aggregator = cluster.aggregator()
    cluster.agent("n1", machine)
    example = Daemon(sys.executable, [ROOT / "client/examples/subscriber.py", cluster.host, PORT],
                     tmp_path / "example.log", {"PYTHONPATH": str(schema_folder)})
    try:
        eventually(lambda: example.log.endswith("1 of 1 GPUs are free: n1/0000:03:00.0\n"))
        write(busy, 90)
        eventually(lambda: example.log.endswith("0 of 1 GPUs are free:\n"))
        aggregator.kill()
        write(busy, 0)
        cluster.aggregator()
        eventually(lambda: example.log.endswith("1 of 1 GPUs are free: n1/0000:03:00.0\n"))
    finally:
        example.kill()
