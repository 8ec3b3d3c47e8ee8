"""The Python package's queries and messages, compared with the command's."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
import zmq

import gpuroll
from gpuroll import _requester, _units, messages
from gpuroll._message import parse, wrap
from harness import FIXTURES, PATIENCE, ROOT, ageless, eventually
from test_compat import is_within


def test_every_message_reads_as_the_commands_json():
    cases = map(json.loads, (FIXTURES / "compat/messages.jsonl").read_text().splitlines())
    known = [case for case in cases if hasattr(messages, case["message"])]
    assert len(known) > 100
    for case in known:
        kind = getattr(messages, case["message"])
        message = wrap(kind, parse(kind, bytes.fromhex(case["hex"])))
        assert is_within(case["json"], message.to_dict()), case["message"]
        assert pickle.loads(pickle.dumps(message)) == message


def test_unknown_is_not_zero_and_what_a_later_version_adds_is_not_free():
    def read(kind, message, number):
        data = message._state[0].SerializeToString() + bytes([number << 3, 99])
        return wrap(kind, parse(kind, data))

    gpu = messages.Gpu(state="free", index=0)
    assert (gpu.index, gpu.load.busy_percent, gpu.reason, gpu.type) == (0, None, "", "")
    assert not gpu.load and repr(gpu) == "Gpu(index=0, state='free')"
    assert read(messages.Gpu, gpu, 5).state == "unavailable"
    later = read(messages.Gpu, gpu, 6)
    assert (later.state, later.reason) == ("unavailable", "unknown")
    fit = read(messages.FitReply, messages.FitReply(fits=[messages.Placement(node="n1")]), 1)
    assert (fit.verdict, fit.fits) == ("unknown", [])


def test_answers_are_those_of_the_command(cluster, pair, open_client):
    client = open_client(cluster.address)
    with client.claim("shard:1", note="é"):
        for answer, command in [
            (lambda: client.free(type="mi210"), ["free", "--type", "mi210"]),
            (lambda: client.gpus(states="free", min_free_memory="1G"), ["gpus", "--state", "free"]),
            (lambda: client.inventory(by=["node", "type"]), ["inventory", "--by", "node,type"]),
            (lambda: client.fit("shard:2", max_age=timedelta(hours=1)), ["fit", "--gres=shard:2"]),
            (lambda: client.node("n1"), ["node", "n1"]),
            (lambda: client.topo("n1"), ["topo", "n1"]),
            (lambda: client.idle(for_="1h30m"), ["idle"]),
            (client.claims, ["claims"]), (client.queue, ["queue"]), (client.users, ["users"]),
        ]:
            eventually(lambda: ageless(answer().to_dict()) == ageless(cluster.ask(*command)))
    assert client.disable("n1:0", reason="fan").targets == ["n1/0000:03:00.0"]
    assert client.free().whole == 1


def test_pages_are_joined(cluster, open_client):
    cluster.aggregator()
    sim = cluster.sim("--nodes", 12, interval="1s")
    client = open_client(cluster.address)
    eventually(lambda: client.status().nodes_fresh == 12)
    ids = [gpu["id"] for gpu in cluster.gpus()]
    paged = client.gpus(page_size=1)
    assert [gpu.id for gpu in paged.gpus] == ids and not paged.next_page_token
    assert len(client.snapshot(page_size=1).nodes) == 12

    def names(**options):
        return ([job.job for job in client.jobs(**options).jobs],
                [user.user for user in client.users(**options).users])
    eventually(lambda: len(names()[0]) > 3 and names(page_size=1) == names())
    assert sim.stop() == 0
    gone = client.forget("sim[0001-0012]", page_size=5)
    assert gone.count == len(_units.expand_hosts(gone.nodes)) == 12


def test_what_each_page_has_of_a_group_is_added_up(open_client, monkeypatch):
    def page(token, *names):
        groups = [messages.MapGroup(name=name, gpus=8, free=1) for name in names]
        return messages.MapReply(next_page_token=token, groups=groups, users="user1",
                                 busy_percent=None if token else 5)._state[0]

    client, pages = open_client("ipc://unused"), [page("n2", "a", "b"), page(None, "b")]
    monkeypatch.setattr(client._requesters, "call", lambda *_: pages.pop(0))
    reply = client.map(by="type")
    assert [(each.name, each.gpus, each.free) for each in reply.groups] == [
        ("a", 8, 1), ("b", 16, 2)]
    assert (reply.users, reply.busy_percent) == (["user1"], 5)


def test_errors_name_their_cause(cluster, open_client):
    with pytest.raises(gpuroll.Timeout, match=f"{cluster.queries_endpoint} within 0.05s"):
        open_client(cluster.address, timeout="50ms").status()
    cluster.aggregator()
    client = open_client(cluster.address)
    with pytest.raises(gpuroll.NotFound, match="no node 'n2'"):
        client.node("n2")
    for fields, cause in [({"nodes": "g[1-"}, "bracket"), ({"states": "fre"}, "none of .*free"),
                          ({"min_free_memory": "20"}, "min_free_memory: '20' is not a size"),
                          ({"page_size": -1}, "page_size"), ({"type": 3}, "type"),
                          ({"type": "x" * 300000}, "over the limit")]:
        with pytest.raises(gpuroll.Invalid, match=cause):
            client.gpus(**fields)
    for query, field, empty in [
            ("idle", "jobs", ""), ("gpus", "users", ","), ("free", "type", ""),
            ("problems", "partitions", ""), ("report", "accounts", ""), ("faults", "cards", ""),
            ("faults", "codes", ""), ("gpus", "states", []), ("free", "reasons", iter([])),
            ("claim", "gpus", [])]:
        with pytest.raises(gpuroll.Invalid, match=f"{field}: the list is empty"):
            getattr(client, query)(**{field: empty})
    for call, field, value in [
            (client.free, "nodes", ["n1"]), (client.watch, "nodes", ["n1"]),
            (client.watch, "labels", {"a": "b"}), (client.claim, "tags", {"a": 1})]:
        with pytest.raises(gpuroll.Invalid, match=f"{field}: .*expected a str"):
            call(**{field: value})
    for duration in "10", "", "1h 2", -1, float("nan"), True:
        with pytest.raises(gpuroll.Invalid, match="since: .* is not a duration"):
            client.events(since=duration)
    client.close()
    with pytest.raises(gpuroll.Refused, match="closed"):
        client.status()


def test_a_lost_reply_is_survived_and_a_late_one_ignored(cluster, open_client):
    def status(request, nodes):
        reply = messages.Reply(status=messages.StatusReply(nodes=nodes))
        server.send_multipart([*request[:-1], reply._state[0].SerializeToString()])

    def serve():
        lost, resent = server.recv_multipart(), server.recv_multipart()
        status(resent, 1)
        while (second := server.recv_multipart())[1] == lost[1]:
            pass
        status(lost, 666)
        status(second, 2)

    with zmq.Context() as context, context.socket(zmq.ROUTER) as server:
        server.rcvtimeo = PATIENCE * 1000
        server.bind(cluster.queries_endpoint)
        (thread := threading.Thread(target=serve)).start()
        client = open_client(cluster.address)
        answers = [client.status().nodes, client.status().nodes]
        thread.join()
    assert answers == [1, 2]


def test_it_fails_over_and_returns_but_claims_go_only_to_the_first(make_cluster, open_client):
    first, second = make_cluster(), make_cluster()
    second.aggregator()
    client = open_client([first.address, second.address], timeout=2)
    assert second.address in client.status().aggregator
    with pytest.raises(gpuroll.Timeout):
        open_client([first.address, second.address], timeout=0.3).claims()
    first.aggregator()
    eventually(lambda: first.address in client.status().aggregator)


def test_the_same_queries_need_the_authority_as_in_c():
    body = (ROOT / "common/wire/for_authority.h").read_text()
    assert _requester.NEEDS_AUTHORITY == set(re.findall(r"__query_(\w+):", body.lower()))


def test_a_new_query_needs_no_code(tmp_path):
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    shutil.copytree(ROOT / "client/python/gpuroll", tmp_path / "gpuroll")
    path = tmp_path / "proto/gpuroll.proto"
    path.write_text(
        path.read_text().replace("oneof query {", "oneof query { NewRequest new = 900;")
        .replace("oneof answer {", "oneof answer { NewRequest new = 900;") + """
        message NewPair { optional string key = 1; optional string value = 2; }
        message NewRequest {
          optional Filter filter = 1;
          repeated NewPair pairs = 2;
          map<string, string> tags = 3;
          optional uint64 for_ms = 4;
        }""")
    subprocess.run([sys.executable, ROOT / "client/python/generate.py", tmp_path / "proto",
                    tmp_path / "gpuroll"], check=True)
    subprocess.run([sys.executable, "-c", """if True:
        import gpuroll
        client = gpuroll.Client("ipc://unused", config="")
        client._requesters.call = lambda query, request: request.new
        echo = client.new(type="a", pairs={"b": "c"}, tags={"d": "e"}, for_="2s")
        assert (echo.filter.type, echo.pairs, echo.tags, echo.for_ms) == (
            "a", {"b": "c"}, {"d": "e"}, 2000)"""], cwd=tmp_path, check=True)
