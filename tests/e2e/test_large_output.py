"""What people see of a large cluster: shortened host lists, and progress."""

import csv
import io
import os
import pty
import re
import subprocess
import threading
import time
from contextlib import suppress

import pytest
import zmq
from google.protobuf.json_format import ParseDict

from harness import ENV, PATIENCE, command_line, eventually

PAGES = 5
SHORTENED = re.compile(r"(\S+\.\.\.\]) \((\d+) nodes\)")


def test_tables_shorten_long_host_lists_and_json_and_csv_do_not(cluster):
    cluster.aggregator()
    cluster.sim("--nodes", 300, "--connections", 4, "--busy", 50, interval="5s")
    eventually(lambda: cluster.ask("status")["nodes_fresh"] == 300)
    odd = ",".join(f"sim{number:04}" for number in range(1, 300, 2))
    said = cluster.cli("disable", odd).stdout
    assert said == "disabled sim[0001,0003,0005,0007,...] (150 nodes)\n"

    for command in "users", "free", "inventory", "problems":
        text = cluster.cli(command).stdout
        assert SHORTENED.search(text), text
        assert command == "problems" or max(map(len, text.splitlines())) < 160
        whole = cluster.cli(command, "--csv").stdout
        assert "..." not in whole + cluster.cli(command, "--json").stdout
        assert max(len(row["nodes"]) for row in csv.DictReader(io.StringIO(whole))) > 60

    users = cluster.cli("users").stdout
    assert len(users.splitlines()) == len(cluster.ask("users")["users"]) + 2
    shortened = SHORTENED.search(users)
    for pasted in shortened[0], shortened[1]:
        cluster.cli("enable", pasted, status=2)
        cluster.cli("gpus", "-w", pasted, status=2)
    assert SHORTENED.search(cluster.cli("forget", odd).stdout)[2] == "150"


@pytest.fixture
def slow_aggregator(cluster, pb):
    """Stands in for an aggregator whose listings take a second, a row or node to a page."""
    import gpuroll_stream_pb2 as stream_pb
    stopping = threading.Event()

    def page(name, number):
        node = f"n{number}"
        return {
            "gpus": {"gpus": [{"node": node}]},
            "users": {"users": [{"user": f"u{number}"}]},
            "hardware": {"nodes": [{"inventory": {"node": node}}]},
            "snapshot": {"epoch": 1, "revision": 1, "nodes": [{"node": node}]},
        }[name] | ({"next_page_token": str(number + 1)} if number < PAGES else {})

    def serve():
        with zmq.Context() as context, context.socket(zmq.ROUTER) as queries, \
                context.socket(zmq.PUB) as stream:
            queries.linger = stream.linger = 0
            queries.bind(cluster.queries_endpoint)
            stream.bind(cluster.stream_endpoint)
            while not stopping.is_set():
                stream.send_multipart(
                    [b"heartbeat/", stream_pb.Heartbeat(epoch=1, revision=1).SerializeToString()])
                if queries.poll(50):
                    *envelope, packed = queries.recv_multipart()
                    request = pb.Request.FromString(packed)
                    name = request.WhichOneof("query")
                    time.sleep(0.25)
                    reply = {name: page(name, int(getattr(request, name).page_token or 1))}
                    queries.send_multipart(
                        [*envelope, ParseDict(reply, pb.Reply()).SerializeToString()])

    (thread := threading.Thread(target=serve)).start()
    yield
    stopping.set()
    thread.join()


def on_screen(written):
    """The lines that a terminal is left with."""
    lines = []
    for line in written.split("\n"):
        lines.append("")
        for part in line.split("\r"):
            lines[-1] = part + lines[-1][len(part):]
    return "\n".join(line.rstrip() for line in lines)


def errors_of(cluster, command, ends):
    """What the command writes to the second of `ends`, up to its first line of output."""
    reading, writing = ends
    with subprocess.Popen(
            command_line("gpuroll", [command, "-a", cluster.address, "--timeout", "20s"]), env=ENV,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=writing, text=True) as child:
        os.close(writing)
        assert "so far" not in child.stdout.readline()
        if command == "watch":
            child.terminate()
        assert "so far" not in child.communicate(timeout=PATIENCE)[0]
        assert child.returncode == 0
    written = b""
    with suppress(OSError):  # A terminal ends with EIO.
        while more := os.read(reading, 4096):
            written += more
    os.close(reading)
    return written.decode()


@pytest.mark.parametrize("command", ["gpus", "users", "check", "watch"])
def test_a_slow_command_shows_progress_only_on_a_terminal(cluster, slow_aggregator, command):
    written = errors_of(cluster, command, pty.openpty())
    assert re.search(r"\r[a-z :]+ \d (rows|nodes) so far \(\S+s\)", written)
    assert on_screen(written) == ""
    assert errors_of(cluster, command, os.pipe()) == ""
