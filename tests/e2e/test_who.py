"""Who runs what: people and programs in every view, with or without a claim."""

import csv
import itertools
import json
import re

import pytest

from controller import Replay, node_line
from fake_nvml import COMPUTE, LIBRARY, RATES, processes
from harness import eventually, run
from machine import GIB
from peers import REPORTS, Peers, devices
from test_usage import HOUR_MS, api, open_page, open_top, say
from web import fetch, samples

PIDS = itertools.count(100)


def process(user, name, gib, idle_hours=0, **fields):
    return {"pid": next(PIDS), "user": user, "name": name, "memory_bytes": gib * GIB,
            "computes": True, "idle_ms": int(idle_hours * HOUR_MS)} | fields


def card(*running, busy=0, idle_hours=9):
    return {"busy_percent": busy, "idle_ms": 0 if busy else idle_hours * HOUR_MS,
            "memory_used_bytes": sum(each["memory_bytes"] for each in running),
            "processes": running, "processes_complete": True}


@pytest.fixture
def report(cluster, pb, connect):
    """Sends a node's cards, as an agent that has watched them all night would."""
    sequence, peers = itertools.count(1), []

    def send(*cards, node="g1", model="A100", **inventory):
        if not peers:
            peers.append(Peers(cluster, pb, connect))
            peers.append(peers[0].open(REPORTS))
        number = next(sequence)
        peers[1].send_multipart(peers[0].inventory(node, **inventory, devices=devices(
            len(cards), model=model, memory_bytes=80 * GIB)))
        peers[1].send_multipart(peers[0].load(node, sequence=number, gpus=cards))
        eventually(lambda: peers[0].status().reports_received == 2 * number)
    return send


def lab(report):
    report(card(process("user1", "python", 30), process("user1", "python", 31), busy=97),
           card(process("user2", "jupyter", 58, 9, pid=7)),
           card(process("gdm", "Xorg", 0, 9, ignored=True, computes=False)))


def table(cluster, *args):
    return cluster.cli("gpus", *args).stdout.splitlines()[:-1]


def users(cluster, *args):
    return {row["user"]: (row["jobs"], row["gpus"], row["gpus_unclaimed"])
            for row in cluster.ask("users", *args)["users"]}


def idle_users(cluster, *args):
    return [row.get("user") for row in cluster.ask("idle", *args)["unclaimed"]]


def test_the_notebook_that_held_a_gpu_all_night_is_in_every_view(cluster, report):
    cluster.aggregator("")
    lab(report)
    assert table(cluster) == [
        "NODE  GPU  TYPE  STATE     BUSY  MEMORY  USED BY",
        "g1      0  a100  occupied   97%  61/80G  user1:python(61G)",
        "g1      1  a100  occupied    0%  58/80G  user2:jupyter(58G) idle 9h",
        "g1      2  a100  free        0%   0/80G"]
    assert "user2:jupyter(58G) idle 9h" in table(cluster, "--max-busy", 5)[1]
    assert users(cluster) == {"user1": (0, 0, 1), "user2": (0, 0, 1)}
    assert users(cluster, "-u", "user2") == {"user2": (0, 0, 1)}
    assert [row["user"] for row in api(cluster, "users?filter.max_busy_percent=5")["users"]] == [
        "user2"]
    assert [row["index"] for row in cluster.gpus("-u", "user2")] == [1]
    found, = cluster.ask("idle")["unclaimed"]
    assert (found["user"], found["program"], found["pid"], found["memory_bytes"],
            round(found["gpu_hours"])) == ("user2", "jupyter", 7, 58 * GIB, 9)
    assert re.search(r"^user2:jupyter\(58G\) +7 +9h00m +9.0 +g1", cluster.cli("idle").stdout, re.M)
    assert idle_users(cluster, "--for", "10h") == []

    metrics = samples(fetch(cluster.host, "/metrics").text)
    assert [(labels["user"], round(value / 3600)) for labels, value in
            metrics["gpuroll_unclaimed_idle_seconds"]] == [("user1", 0), ("user2", 9)]
    with open_top(cluster) as top:
        top.shows("g1")
        top.press("4").shows(r"user1 +0 +1 +0 +0 +0 +97%.* 1$", r"user2 .* 58G")
        top.press("Enter").shows("occupied.*unclaimed +user")
    with open_page(cluster) as browser:
        browser.wait_for("idle", "user2:jupyter(58G)")
        browser.evaluate("location.hash = 'g1'")
        browser.wait_for("node", "user2:jupyter(58G) unclaimed idle 9h")


def test_unclaimed_use_holds_nothing_and_is_no_job_to_cancel(cluster, report):
    cluster.aggregator("")
    lab(report)
    assert [(row["holders"], row.get("held")) for row in cluster.gpus()] == [([], None)] * 3
    assert cluster.ask("idle")["jobs"] == api(cluster, "jobs")["jobs"] == []
    assert api(cluster, "gpus?filter.held=true&filter.users=user2")["gpus"] == []
    assert len(cluster.cli("idle", "--csv").stdout.splitlines()) == 1
    row, = csv.DictReader(cluster.cli("idle", "--csv", "--unclaimed").stdout.splitlines())
    assert (row["user"], row["pid"]) == ("user2", "7") and "job" not in row
    assert "gpuroll_holder_info" not in samples(fetch(cluster.host, "/metrics").text)


def test_several_users_on_one_card_fit_80_columns(cluster, report):
    cluster.aggregator("")
    nameless = process(None, "a) x:y(9G", 3, uid=1234)
    report(card(process("user1", "python", 9, busy_percent=80), process("user2", "jupyter", 60, 8),
                nameless, process(None, None, 2, 5), process("u" * 32, "n" * 15, 1), busy=80),
           node="server-room-12", model="NVIDIA H100 80GB HBM3")
    lines = table(cluster)
    assert max(map(len, lines)) <= 80 and "h100" in lines[1]
    assert " ".join(" ".join(lines).split()).endswith(
        "user2:jupyter(60G) idle 8h user1:python(9.0G) 1234:a__x_y_9G(3.0G) ?(2.0G) idle 5h "
        f"{'u' * 32}:{'n' * 15}(1.0G)")
    assert {row["user"]: row.get("busy_percent") for row in cluster.ask("users")["users"]} == {
        "user1": 100, "user2": 0, "1234": None, "u" * 32: None}
    assert [round(row["gpu_hours"], 1) for row in cluster.ask("idle")["unclaimed"]] == [1.6, 1]
    assert idle_users(cluster) == ["user2", None]


def test_a_process_is_not_idle_before_it_began_or_while_it_works_elsewhere(cluster, report):
    cluster.aggregator("")
    report(card(process("user1", "jupyter", 9, 0.1)), card(process("user2", "python", 9, pid=7)),
           card(process("user2", "python", 9, pid=7), busy=90))
    assert idle_users(cluster, "--partly") == []
    assert idle_users(cluster, "--for", "1ms") == ["user1"]
    eventually(lambda: idle_users(cluster, "--for", "1ms", "--partly") == ["user1", "user2"])


def test_a_foreign_process_counts_for_its_own_user(cluster, report):
    cluster.aggregator("")
    report(card())
    owner = cluster.ask("claim", "--gres", "gpu")["claim"]["owner"]
    assert table(cluster)[1].endswith(f"  {owner}")
    report(card(process(owner, "train", 9), process("user2", "python", 5, 2),
                process("user3", "docker", 2, container="ab" * 6)))
    assert users(cluster) == {owner: (1, 1, 0), "user2": (0, 0, 1)}
    assert (f"{owner}:train(9.0G) user2:python(5.0G) unclaimed idle 2h user3:docker(2.0G)"
            in " ".join(" ".join(table(cluster)).split()))
    row, = cluster.gpus("-u", "user2")
    assert (row["state"], row["holders"], len(row["unclaimed"])) == ("allocated", [], 1)


def test_a_stale_node_names_nobody(cluster, report):
    cluster.aggregator("")
    report(card(process("user2", "jupyter", 58, 9)), interval_ms=100)
    row, = cluster.wait_for_states("stale")
    assert row["programs"] == row["unclaimed"] == cluster.gpus("-u", "user2") == []
    assert users(cluster) == {} and idle_users(cluster) == []


def test_pages_of_idle_use_add_up(cluster, report):
    cluster.aggregator("")
    for node in "g1", "g2", "g3":
        report(card(process("user2", "jupyter", 58, 9)), node=node)
    pages = [api(cluster, "idle?page_size=1")]
    while token := pages[-1].get("next_page_token"):
        pages.append(api(cluster, f"idle?page_size=1&page_token={token}"))
    assert [[row["nodes"] for row in page["unclaimed"]] for page in pages] == [
        ["g1"], ["g2"], ["g3"]]


def test_hidden_names_stay_hidden(cluster, report):
    cluster.aggregator("hide_names = true;")
    watcher = cluster.watch("--json", "--load")
    report(card(process("user1", "secret", 9, 9), process(None, "secret", 9, 9, uid=987654321)))
    watcher.wait_for_log("unclaimed")
    texts = [fetch(cluster.host, path).text for path in [
        "/metrics", "/api/v1/gpus", "/api/v1/gpus?lean=true", "/api/v1/node?name=g1",
        "/api/v1/events", "/api/v1/idle?allow_hidden=true"]]
    assert not re.search("user1|secret|987654321", " ".join([*texts, watcher.log]))
    series = samples(texts[0])["gpuroll_unclaimed_info"]
    assert [labels["use"] for labels, _ in series] == ["0", "1"]
    assert len(json.loads(texts[-1])["unclaimed"]) == 2
    for query in "users", "idle", "gpus?filter.users=user1":
        assert "hides users" in fetch(cluster.host, f"/api/v1/{query}", None).text


def test_on_a_slurm_node_only_what_is_no_jobs_is_unclaimed(cluster):
    site = Replay(cluster, {"n1": "gpu:h100:4"}, "Name=gpu Type=h100 File=/dev/nvidia[0-3]")
    nvml, job = site.nvml["n1"], "0::/system.slice/slurmstepd.scope/job_{}/step_0/user/task_0"
    nvml.machine.write("etc/passwd", "\n".join(f"user{i}:x:{i}000:1" for i in range(1, 5)))
    nvml.machine.process(11, uid=1000, cgroup=job.format(7))
    nvml.machine.process(12, "by-ssh", uid=1000)
    nvml.machine.process(13, uid=2000)
    nvml.machine.process(14, uid=3000)
    nvml.machine.process(15, uid=4000, cgroup=job.format(5))
    held = "gpu:h100:1(IDX:0)"
    say(site, node_line("n1", "gpu:h100:4", held, "MIXED"), {7: ("user1", {"n1": held})})
    # Slurm counts by device file, and the files run against the order of the GPUs here.
    for index, pids in {3: (11, 12, 13), 2: (14,), 1: (15,)}.items():
        nvml.set(index, {COMPUTE: processes(*((pid, 2 * GIB) for pid in pids))})
    site.start().wait_until_known()
    eventually(lambda: users(cluster) == {"user1": (1, 1, 0), "user2": (0, 0, 1),
                                          "user3": (0, 0, 1), "user4": (0, 0, 1)})
    assert "user1:python(2.0G) job 7" in " ".join(" ".join(table(cluster)).split())
    eventually(lambda: [row["job"] for row in cluster.ask("idle", "--for", "1ms")["jobs"]] == ["7"])


def test_the_agent_times_each_process(cluster, nvml, running):
    def idle_ms():
        return {p["pid"]: p.get("idle_ms") for row in cluster.gpus()
                for p in row["load"]["processes"]}
    running(2)
    nvml.set(0, {COMPUTE: processes((11, GIB), (12, GIB), (13, GIB)), RATES: [90, 0],
                 "DeviceGetProcessUtilization": [11, 9, 90]})
    nvml.set(1, {COMPUTE: processes((13, GIB)), RATES: [50, 0]})
    eventually(lambda: (found := idle_ms()) and found[11] == found[13] == 0 and found[12] > 500)
    nvml.set(0, {"DeviceGetProcessUtilization": None})
    eventually(lambda: idle_ms()[12] == 0)


def test_a_workstation_needs_no_daemon(nvml):
    nvml.add("0000:01:00.0", {COMPUTE: processes((11, 61 * GIB)), RATES: [97, 0]})
    nvml.add("0000:02:00.0")
    nvml.machine.write("etc/passwd", "user1:x:4242:1::/:/bin/sh")
    nvml.machine.process(11)
    show = "gpuroll-agent", "show", "--node=g1", "--sysroot", nvml.machine, "--nvml", LIBRARY
    text = run(*show, "--interval=10ms", env=nvml.env).stdout
    assert re.search(r"^g1 +0 .*h100.* occupied +97% .* user1:python\(61G\)\ng1 +1 .* free ",
                     text, re.M)
    assert "UUID" in run(*show, "--interval=10ms", "--detail", env=nvml.env).stdout
    assert "goes with show" in run("gpuroll-agent", "pause", "--detail", status=2).stderr


def test_the_simulator_has_unclaimed_use(cluster):
    cluster.aggregator()
    cluster.sim("--nodes", 30)
    cluster.wait_for_gpus(240)
    lines = table(cluster)
    assert any(re.search(r"\* .* occupied .* user\d:\w+\(", line) for line in lines)
    assert max(map(len, lines)) <= 80
