"""The sockets, from a client that has only proto/ and pyzmq."""


import pytest
import zmq

from harness import ageless, eventually
from web import fetch, samples


def ask(pb, socket, **query):
    socket.send(pb.Request(**query).SerializeToString())
    return pb.Reply.FromString(socket.recv())


def plain(message):
    """A message as the CLI's JSON has it, less the ages, which move."""
    def value(field, item):
        if field.message_type:
            return plain(item)
        if field.enum_type:
            prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
            return field.enum_type.values_by_number[item].name.removeprefix(prefix).lower()
        return item

    result = {}
    for field in message.DESCRIPTOR.fields:
        item = getattr(message, field.name)
        if field.label == field.LABEL_REPEATED:
            result[field.name] = [value(field, one) for one in item]
        elif message.HasField(field.name):
            result[field.name] = value(field, item)
    return ageless(result)


def test_a_plain_req_socket_gets_the_answers_of_the_cli(cluster, machine, pb, connect):
    machine.amd("0000:03:00.0", 3, {"hwmon/hwmon0/power1_input": 3103000})
    machine.pci("0000:04:00.0", 0x10DE, 0x1EB8, None)
    cluster.aggregator()
    cluster.agent("n1", machine, interval="1h")
    cluster.wait_for_gpus(2)

    socket = connect(zmq.REQ, cluster.queries_endpoint)
    for name in "status", "gpus", "free", "inventory", "problems":
        assert plain(getattr(ask(pb, socket, **{name: {}}), name)) == ageless(cluster.ask(name))
    assert plain(ask(pb, socket, node={"name": "n1"}).node) == ageless(cluster.ask("node", "n1"))
    assert plain(ask(pb, socket, gpus={"lean": True}).gpus)["gpus"][0]["device"] == {
        "files": [], "links": [], "memory_bytes": 64 << 30}


def test_pages_cover_every_row_once(cluster, pb, connect):
    cluster.aggregator()
    cluster.sim("--nodes", 40, "--gpus", 30, interval="1s")
    everything = [row["id"] for row in cluster.wait_for_gpus(1200)]

    socket = connect(zmq.REQ, cluster.queries_endpoint)
    pages = [ask(pb, socket, gpus={"page_size": 50}).gpus]
    while token := pages[-1].next_page_token:
        pages.append(ask(pb, socket, gpus={"page_size": 50, "page_token": token}).gpus)
    assert len(pages) == 20 and len(set(everything)) == 1200
    assert [gpu.id for page in pages for gpu in page.gpus] == everything


def test_bad_requests_get_errors_and_the_next_one_an_answer(cluster, pb, connect):
    cluster.aggregator()
    socket = connect(zmq.REQ, cluster.queries_endpoint)
    for frames in ([b""], [b"\xff\xff"], [b"\xfa\x3e\x00"], [b"\x12\x00", b"\x12\x00"],
                   [b"x"] * 20, [b"\x32\x03\x0a\x01\xff"], [b"\x12\x00" * 200_000],
                   [pb.Request(gpus={"filter": {"nodes": "n[0-999999999]"}}).SerializeToString()]):
        socket.send_multipart(frames)
        error = pb.Reply.FromString(socket.recv()).error
        assert error.code == pb.ERROR_CODE_INVALID and error.message
    assert ask(pb, socket, status={}).HasField("status")


def test_the_whole_envelope_comes_back(cluster, pb, connect):
    cluster.aggregator()
    socket = connect(zmq.DEALER, cluster.queries_endpoint)
    for envelope in [], [b""], [b"request-7", b""]:
        socket.send_multipart(envelope + [pb.Request(status={}).SerializeToString()])
        *returned, reply = socket.recv_multipart()
        assert returned == envelope and pb.Reply.FromString(reply).HasField("status")


@pytest.fixture
def reports(pb):
    import gpuroll_report_pb2
    header = {"node": "n1", "incarnation": 7, "generation": 1}

    class Reports:
        def inventory(topic=b"inventory/n1/", **fields):
            base = header | {"interval_ms": 60000, "devices": [{"pci": "0000:01:00.0"}]}
            return [topic, gpuroll_report_pb2.Inventory(**base | fields).SerializeToString()]

        def load(**fields):
            base = header | {"sequence": 2, "gpus": [{"busy_percent": 1}]}
            return [b"load/n1/", gpuroll_report_pb2.Load(**base | fields).SerializeToString()]

    return Reports


def test_bad_reports_are_counted_and_change_nothing(cluster, reports, connect):
    aggregator = cluster.aggregator()
    socket = connect(zmq.XPUB, cluster.reports_endpoint)
    assert socket.recv() == b"\x01"
    socket.send_multipart(reports.inventory())
    topic, load = reports.load(sequence=1)
    socket.send_multipart([topic, load + b"\xf8\x3e\x01"])  # A field from a newer agent.
    before = ageless(cluster.wait_for_gpus(1))

    bad = [
        [b"junk"], [b"other/n1/", load], [topic, load, b""], [topic, load[:-3]], [topic, b""],
        [topic, b"\0" * (2 << 20)], reports.load(gpus=[]), reports.load(node="n2"),
        reports.load(gpus=[{"busy_percent": 101}]), reports.load(uptime_ms=1 << 62),
        reports.load(gpus=[{"power_watts": float("nan")}]),
        reports.inventory(generation=2, interval_ms=0),
        reports.inventory(generation=2, devices=[{"pci": "0000:01:00.0"}] * 2),
        reports.inventory(generation=2, devices=[{"model": "no address"}]),
        reports.inventory(generation=2, host="\x1b[2J"),
        reports.inventory(b"inventory/a,b/", node="a,b"),
    ]
    for frames in bad:
        socket.send_multipart(frames)
    eventually(lambda: cluster.ask("status")["reports_received"] == 2 + len(bad))
    assert cluster.ask("status")["reports_rejected"] == len(bad)
    assert ageless(cluster.gpus()) == before
    assert aggregator.log.count("rejected a report") == 1


def test_a_newer_agents_words_that_only_describe_are_left_out(cluster, reports, connect):
    cluster.aggregator()
    socket = connect(zmq.XPUB, cluster.reports_endpoint)
    socket.recv()
    socket.send_multipart(reports.inventory())
    throttles = bytes([2 << 3, 99, 2 << 3, 2, 2 << 3, 2])
    idle, source, health = b"\x09" + bytes(8), b"\x28\x63", b"\xd2\x01\x06" + throttles
    fields = idle + source + health
    topic, header = reports.load(gpus=[])
    socket.send_multipart([topic, header + bytes([7 << 3 | 2, len(fields)]) + fields])
    load = cluster.wait_for_states("free")[0]["load"]
    assert "source" not in load and set(load["health"]["throttles"]) == {"power_cap"}
    throttled = samples(fetch(cluster.host, "/metrics").text)["gpuroll_gpu_throttled"]
    assert [labels["cause"] for labels, _ in throttled] == ["power_cap"]
    cluster.cli("node", "n1")
