"""Events as data, and the findings that belong to no node."""

import csv
import json
import re
from datetime import datetime, timezone

import pytest

from controller import Replay, node_line
from harness import eventually
from test_library import call
from test_python_watch import read_until
from test_stream import updates
from test_usage import HOUR_MS, api, say
from test_who import card, process, report  # noqa: F401
from web import fetch


def events(cluster, *fields, having="cause"):
    return [tuple(event.get(field) for field in fields)
            for event in cluster.ask("events")["events"] if having in event]


def test_a_claims_events_say_who_and_why(cluster, report):  # noqa: F811
    started = datetime.now(timezone.utc).replace(microsecond=0)
    cluster.aggregator()
    report(card(), card())
    watcher = cluster.watch("--json")
    whole = cluster.ask("claim", "--gres", "gpu:2")["claim"]
    cluster.cli("release", whole["id"])
    kept, lapsing = (cluster.ask("claim", "--gres", "shard:1", "--gpu", "g1:0", "--ttl", ttl)
                     ["claim"]["id"] for ttl in ("1h", "100ms"))
    eventually(lambda: ("expired",) in events(cluster, "cause"))
    cluster.cli("disable", "g1:1")
    cluster.cli("enable", "g1:1")

    me = whole["owner"]
    assert events(cluster, "kind", "index", "claim", "user", "by", "cause") == [
        *(("allocation", index, whole["id"], me, me, cause)
          for cause in ("claimed", "released") for index in (0, 1)),
        ("allocation", 0, kept, me, me, "claimed"),
        ("allocation", 0, lapsing, me, me, "claimed"),
        ("allocation", 0, lapsing, me, None, "expired"),
        ("state", 1, None, None, me, "disabled"), ("finding", None, None, None, me, "disabled"),
        ("state", 1, None, None, me, "enabled"), ("cleared", None, None, None, me, "enabled")]
    listed = cluster.ask("events")["events"]
    for event in listed:
        time = datetime.strptime(event["time"], "%Y-%m-%dT%H:%M:%S%z")
        assert started <= time <= datetime.now(timezone.utc)
        del event["age_ms"]
    eventually(lambda: [e for u in updates(watcher) for e in u["events"]] == listed[1:])
    rows = list(csv.DictReader(cluster.cli("events", "--csv").stdout.splitlines()))
    for field in "time", "claim", "user", "by", "cause", "index", "idle_ms":
        assert [row[field] for row in rows] == [str(event.get(field, "")) for event in listed]
    assert f"claim {lapsing} ({me}) expired\n" in cluster.cli("events").stdout


@pytest.mark.parametrize("hidden", [False, True])
def test_occupied_names_the_process_unless_names_are_hidden(cluster, report, hidden):  # noqa: F811
    cluster.aggregator("hide_names = true;" * hidden)
    watcher = cluster.watch("--json")
    report(card())
    owner = cluster.ask("claim", "--gres", "gpu", "--ttl", "100ms")["claim"]["owner"]
    eventually(lambda: ("expired",) in events(cluster, "cause"))
    cluster.cli("release", cluster.ask("claim", "--gres", "gpu")["claim"]["id"])
    report(card(process("gdm", "Xorg", 70, ignored=True), process("user1", "small", 1),
                process("user2", "a: b; c", 9, pid=7), busy=50))
    watcher.wait_for_log('"pid":7')
    assert events(cluster, "kind", "pid", "process", "user", having="pid") == [
        ("state", 7, None, None) if hidden else ("state", 7, "a: b; c", "user2")]
    assert events(cluster, "cause") == [("claimed",), ("expired",), ("claimed",), ("released",)]
    for text in watcher.log, cluster.cli("events", "--json").stdout, fetch(
            cluster.host, "/api/v1/events").text:
        assert "released" in text and hidden != bool(re.search(f"{owner}|user[12]|b; c", text))


def test_jobs_and_the_findings_of_no_node(cluster, open_client):
    def run(jobs):
        used = f"gpu:h100:{len(jobs)}(IDX:{'0' if jobs else 'N/A'})"
        say(site, node_line("n1", "gpu:h100:1", used) + node_line("n2", "gpu:h100:1", "gpu:0"),
            {job: (user, {"n1": used}) for job, user in jobs.items()})

    def codes(findings):
        return [finding["code"] for finding in findings]

    site = Replay(cluster, dict.fromkeys(["n1", "n2"], "gpu:h100:1"),
                  "Name=gpu Type=h100 File=/dev/nvidia0")
    run({7: "user1"})
    site.start(agents=["n1"]).wait_until_known()
    run({8: "user2"})
    eventually(lambda: events(cluster, "job", "user", "cause") == [
        ("7", "user1", "ended"), ("8", "user2", "started")])

    command, text = cluster.watch("--json", "-w", "n1"), cluster.watch()
    watch = open_client(cluster.address).watch("n1")
    first = read_until(watch, lambda update: update.kind == "findings")
    assert [(each.code, each.nodes) for each in watch.findings] == [("node-without-agent", "n2")]
    command.wait_for_log('"kind":"findings"')
    assert updates(command)[1] == first.to_dict()
    text.wait_for_log("no agent reports them")
    assert call(cluster.address, "watch-problems code") == [" node-without-agent"]

    site.start_agent("n2")
    last = read_until(watch, lambda update: update.kind == "findings")
    assert watch.findings == [] == last.findings
    event, = last.events
    assert (event.kind, event.code, event.node) == ("cleared", "node-without-agent", "")
    command.wait_for_log('"kind":"findings"', 2)
    assert [codes(u["findings"]) for u in updates(command) if u["kind"] == "findings"] == [
        ["node-without-agent"], []]
    assert ("cleared", event.code, None, event.time) in events(
        cluster, "kind", "code", "node", "time", having="code")
    assert event.code not in json.dumps(cluster.ask("events", "-w", "n1"))


def test_a_lean_row_has_its_holders_idle_time(cluster, report):  # noqa: F811
    cluster.aggregator("")
    report(card(), card(process("user2", "jupyter", 9, 9)))
    cluster.cli("claim", "--gres", "gpu")
    report(card(), card(process("user2", "jupyter", 9, 9)))
    claimed, occupied = api(cluster, "gpus?lean=true")["gpus"]
    holder, = claimed["holders"]
    assert holder["idle_ms"] == holder["held_ms"] and "idle_ms" not in claimed["load"]
    assert occupied["unclaimed"][0]["idle_ms"] >= 9 * HOUR_MS
