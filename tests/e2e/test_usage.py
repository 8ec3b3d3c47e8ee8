"""A question has one answer: the commands, top, the page, HTTP and the metrics agree."""

import csv
import json
import re
from contextlib import closing, contextmanager
from statistics import mean

import pytest

from controller import Replay, node_line
from fake_nvml import COMPUTE, processes
from harness import eventually
from machine import GIB
from peers import REPORTS, Peers, devices
from test_library import call
from test_top import Top
from web import HTTP_PORT, Browser, fetch, samples

RATES = "DeviceGetUtilizationRates"
HOUR_MS = 3600_000


def api(cluster, query, status=200):
    return json.loads(fetch(cluster.host, f"/api/v1/{query}", status).text)


def open_top(cluster):
    return closing(Top(cluster.folder / "top", ["-a", cluster.address], [], (100, 24)))


@contextmanager
def open_page(cluster):
    with closing(Browser(cluster.folder / "browser", cluster.host)) as browser:
        browser.open(f"http://{cluster.host}:{HTTP_PORT}/")
        browser.wait_for("totals", "GPUs")
        yield browser


def cells(browser):
    return [state for node in browser.drawn() for state in node["states"]]


def say(site, nodes, jobs):
    """`jobs` maps an id to its user and to what it holds on each node."""
    site.say(nodes,
             "\n".join(f"JobId={id} JobName=x UserId={user}(1) JOB_GRES=x " + " ".join(
                 f"Nodes={node} CPU_IDs=0 Mem=0 GRES={gres}" for node, gres in held.items())
                 for id, (user, held) in jobs.items()),
             "\n".join(f"{id}|{id}|{user}|RUNNING|5:00:00|{','.join(held)}"
                       for id, (user, held) in jobs.items()))


def test_one_count_of_free_and_held_gpus(cluster):
    site = Replay(cluster, dict.fromkeys(["n1", "n2", "n3"], "gpu:h100:4"),
                  "Name=gpu Type=h100 File=/dev/nvidia[0-3]")
    for index in range(4):
        site.nvml["n3"].set(index, {RATES: [90 * (index >= 2), 0]})
    one, two = "gpu:h100:1(IDX:0)", "gpu:h100:2(IDX:0-1)"
    out_of_cpus = node_line("n2", "gpu:h100:4", one, "ALLOCATED").replace("Alloc=1 ", "Alloc=16 ")
    say(site,
        node_line("n1", "gpu:h100:4", one) + out_of_cpus +
        node_line("n3", "gpu:h100:4", two, "MIXED+DRAIN"),
        {1: ("user1", {"n1": one}), 2: ("user1", {"n2": one}), 3: ("user2", {"n3": two})})
    site.start().wait_until_known()
    free, held = 3, 4

    assert site.free()[0] == free
    assert [gpu["node"] for gpu in cluster.gpus("--state", "free")] == ["n1"] * free
    assert sum(gpu.get("held", False) for gpu in cluster.gpus()) == held
    [group] = cluster.ask("inventory")["groups"]
    assert (group["free"], group["held"]) == (free, held)
    [line] = csv.DictReader(cluster.cli("inventory", "--csv").stdout.splitlines())
    assert line["free"] == str(free)
    assert re.search(rf"FREE +HELD.*\n.* 12 +{free} +{held} ", cluster.cli("inventory").stdout)
    assert [user["gpus"] for user in cluster.ask("users")["users"]] == [2, 2]
    eventually(lambda: cluster.ask("job", "3")["total"].get("busy_percent") == 90)

    found = samples(fetch(cluster.host, "/metrics").text)
    assert [labels["state"] for labels, _ in found["gpuroll_gpu_state"]].count("free") == free
    assert len(found["gpuroll_holder_info"]) == held
    with open_top(cluster) as top:
        screen = top.shows(f"^ {free} free .*\\({held} held\\)")
        assert screen.count("•") == free
    with open_page(cluster) as page:
        assert f"{free}\nfree\n{held}\nheld" in page.text("totals")
        assert f"h100\t{free}\t12" in page.text("free")
        assert cells(page).count("free") == free
        assert cells(page).count("allocated") == held


@pytest.fixture
def uneven(cluster):
    """Job 1 has three GPUs at 90%, 30% and 0%, and a shard that it uses at 20% of a card at 80%.
    Job 2 has the rest of that card's load. Job 3 has two shards of an idle card."""
    site = Replay(cluster, dict.fromkeys(["n1", "n2"], "gpu:h100:3,shard:12"),
                  "Name=gpu Type=h100 File=/dev/nvidia[0-2]")
    # Slurm counts by device file, and the files run against the order of the GPUs here.
    site.nvml["n1"].set(2, {RATES: [90, 0]})
    site.nvml["n1"].set(1, {RATES: [30, 0]})
    shared = site.nvml["n2"]
    shared.set(2, {RATES: [80, 0], COMPUTE: processes((4301, GIB), (4302, 2 * GIB)),
                   "DeviceGetProcessUtilization": [4301, 9, 20, 4302, 9, 60]})
    for job in 1, 2:
        shared.machine.process(4300 + job, cgroup=f"5:memory:/slurm/uid_2001/job_{job}/step_0")
    gres, whole = "gpu:h100:3,shard:h100:12", "gpu:h100:3(IDX:0-2)"
    say(site,
        node_line("n1", gres, whole) +
        node_line("n2", gres, "gpu:h100:0(IDX:N/A),shard:h100:4(2/4,2/4,0/4)"),
        {1: ("user1", {"n1": whole, "n2": "shard:1(1/4,0/4,0/4)"}),
         2: ("user2", {"n2": "shard:1(1/4,0/4,0/4)"}),
         3: ("user2", {"n2": "shard:2(0/4,2/4,0/4)"})})
    site.start().wait_until_known()
    eventually(lambda: len(cluster.ask("idle", "--partly", "--for", "1s")["jobs"]) == 2)
    return site


def figures(usage):
    return [usage.get(key) for key in ("gpus", "shares", "gpus_idle", "busy_percent")]


def test_one_load_and_idleness_for_a_job(cluster, uneven):
    expected = [3, 1, 1, 43.1]  # 90 + 30 + 0 + 20, over three GPUs and a quarter.
    eventually(lambda: figures(cluster.ask("job", "1")["total"]) == expected)
    assert figures(api(cluster, "job?id=1")["total"]) == expected
    assert [figures(job) for job in api(cluster, "jobs")["jobs"]] == [
        expected, [0, 1, 0, 100], [0, 2, 1, 0]]
    for users in cluster.ask("users"), api(cluster, "users"):
        assert [(user["jobs"], figures(user)) for user in users["users"]] == [
            (1, expected), (2, [0, 3, 1, 80])]
    lines = list(csv.DictReader(cluster.cli("job", "1", "--csv").stdout.splitlines()))
    assert [line["busy_percent"] for line in lines] == ["90", "30", "0", "20"]

    for idle in (cluster.ask("idle", "--partly", "--for", "1s"),
                 api(cluster, "idle?for_ms=1000&partly=true")):
        assert [(job["job"], job["gpus"], job["shares"]) for job in idle["jobs"]] == [
            ("1", 1, 0), ("3", 0, 2)]
        for job, part in zip(idle["jobs"], [1, 0.5]):
            assert job["gpu_hours"] == pytest.approx(part * job["idle_ms"] / HOUR_MS)
    assert api(cluster, "idle")["jobs"] == []
    assert call(cluster.address, "job id 1 -- total.busy_percent total.gpus_idle",
                "users -- users.busy_percent", "idle for_ms 1000 -- jobs") == [
        "0 43.1 1", "0 43.1", "0 [1]"]

    found = samples(fetch(cluster.host, "/metrics").text)
    busy, idle = ([value for labels, value in found[f"gpuroll_holder_{name}"]
                   if labels["hpc_job"] == "1"] for name in ("busy_ratio", "idle_seconds"))
    assert (mean(busy), sum(map(bool, idle))) == (pytest.approx(0.35), 1)

    with open_top(cluster) as top:
        top.press("3").shows("1 +user1 +3 +1 +1 +43%", "2 +user2 +0 +1 +0 +100%",
                             "3 +user2 +0 +2 +1 +0%")
        top.press("/", "n1", "Enter").shows("1 job matching", "1 +user1 +3 +1 +1 +43%")
        top.press("Enter").shows("n2 +0 shared +20%", "n1 +1 allocated +30%")
        top.press("4").shows("user1 +1 +2 +3 +1 +1 +43%", "user2 +2 +1 +0 +3 +1 +80%")
    with open_page(cluster) as page:
        assert page.text("idle") == "None."
        page.evaluate("{ const real = fetch; fetch = (url, options) => "
                      "real(url.replace('idle?', 'idle?for_ms=1000&'), options); }")
        listed = page.wait_for("idle", "user2")
        assert "\n3\tuser2\t0 + 2 shares\t" in listed and "user1" not in listed
        assert cells(page) == ["allocated"] * 3 + ["free", "shared", "shared"]


def test_what_is_unknown_is_said_to_be(cluster, uneven):
    uneven.agents["n1"].kill()
    eventually(lambda: cluster.ask("idle", "--for", "1s")["not_judged"] == 3)
    assert figures(cluster.ask("job", "1")["total"]) == [3, 1, 0, 80]
    assert "job 9 holds no GPU" in api(cluster, "job?id=9", 404)["error"]["message"]
    assert "id of a job" in api(cluster, "job?id=,", 400)["error"]["message"]
    uneven.say("")
    eventually(lambda: cluster.ask("users") == {"users": [], "gpus_unknown": 6})
    assert "cannot tell whether job 9 holds" in cluster.cli("job", "9", status=3).stderr


def test_idle_lists_only_jobs_whose_every_gpu_is_shown_to_be_idle(cluster):
    """Job 1 has one busy GPU of 8, job 2 is idle on two nodes, and job 3 is idle on the one of its
    nodes that has an agent."""
    nodes = [f"n{n}" for n in range(1, 7)]
    site = Replay(cluster, dict.fromkeys(nodes, "gpu:h100:4"),
                  "Name=gpu Type=h100 File=/dev/nvidia[0-3]")
    site.nvml["n2"].set(0, {RATES: [95, 0]})
    four = "gpu:h100:4(IDX:0-3)"
    say(site, "".join(node_line(node, "gpu:h100:4", four) for node in nodes),
        {job: ("user1", dict.fromkeys(nodes[2 * job - 2:2 * job], four)) for job in (1, 2, 3)})
    site.start(agents=nodes[:5]).wait_until_known()

    def idle(*args):
        return sorted((job["job"], job["gpus"], job["gpus_held"])
                      for job in cluster.ask("idle", "--for", "1ms", *args)["jobs"])

    eventually(lambda: idle("--partly") == [("1", 7, 8), ("2", 8, 8), ("3", 4, 8)])
    assert idle() == [("2", 8, 8)]
    assert re.search(r"\n1 +user1 +7 of 8 ", cluster.cli("idle", "--for", "1ms", "--partly").stdout)
    assert idle("-w", "n1,n3") == []
    assert idle("-w", "n1,n3", "--partly") == [("1", 4, 8), ("2", 4, 8)]
    site.agents["n4"].kill()
    eventually(lambda: idle() == [])
    assert ("2", 4, 8) in idle("--partly")


def report_holders(cluster, pb, connect, nodes, gpus, holder_of):
    """Simulated nodes, n0 and on, whose GPUs have all been idle for two hours or more."""
    peers = Peers(cluster, pb, connect)
    reporter = peers.open(REPORTS)
    for n in range(nodes):
        loads = [{"busy_percent": 0, "idle_ms": 2 * HOUR_MS + n,
                  "simulated_holder": holder_of(n, g) | {"held_ms": 9 * HOUR_MS}}
                 for g in range(gpus)]
        reporter.send_multipart(peers.inventory(f"n{n}", devices=devices(gpus), simulated=True))
        reporter.send_multipart(peers.load(f"n{n}", gpus=loads))
    eventually(lambda: peers.status().gpus == nodes * gpus)


def test_pages_add_up_to_the_whole(cluster, pb, connect):
    cluster.aggregator("")
    report_holders(cluster, pb, connect, 12, 4, lambda n, g: {
        "job": str(job := (n * n + 3 * g) % 17 + 1), "user": f"user{job % 7}"})
    for query, items in ("jobs", "jobs"), ("users", "users"), ("idle", "jobs"):
        whole = api(cluster, query)
        pages = [api(cluster, f"{query}?page_size=2")]
        while token := pages[-1].get("next_page_token"):
            pages.append(api(cluster, f"{query}?page_size=2&page_token={token}"))
        assert len(pages) > 1 and sum(entry["gpus"] for entry in whole[items]) == 48
        assert sorted(str(entry) for page in pages for entry in page[items]) == sorted(
            map(str, whole[items]))


def test_the_commands_fetch_every_page(cluster, pb, connect):
    cluster.aggregator("")
    report_holders(cluster, pb, connect, 86, 64, lambda n, g: (
        {"job": "1", "user": "user1"} if n < 5 else {"job": f"{n}{g:02}", "user": f"user{n}-{g}"}))
    assert all("next_page_token" in api(cluster, query) for query in ("idle", "users", "job?id=1"))
    job = cluster.ask("job", "1")
    assert job["total"]["gpus"] == len(job["gpus"]) == 320 and "next_page_token" not in job
    hours = [job["gpu_hours"] for job in cluster.ask("idle")["jobs"]]
    assert len(hours) == 81 * 64 + 1 and hours == sorted(hours, reverse=True)
    assert len({user["user"] for user in cluster.ask("users")["users"]}) == len(hours)


def test_hidden_names_are_refused_or_left_out(cluster, pb, connect):
    cluster.aggregator("hide_names = true;")
    report_holders(cluster, pb, connect, 2, 2, lambda n, g: {"job": f"765{n}", "user": "user1"})
    for query in ("users", "jobs", "idle", "job?id=7650", "job?id=1",
                  "idle?allow_hidden=true&filter.users=user1"):
        assert "hides users" in api(cluster, query, 403)["error"]["message"]
    reply = api(cluster, "idle?allow_hidden=true&page_size=1")
    assert reply["next_page_token"] == "n0"
    assert not reply["jobs"][0].keys() & {"job", "user"}
    with open_page(cluster) as page:
        assert "n1 (sim)\t–\t2\t2h00m" in page.text("idle") and cells(page) == ["idle"] * 4


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_columns_are_counted_in_terminal_cells(cluster, pb, connect, locale):
    cluster.aggregator("")
    widths = {"利用者": 6, "zoe\u0308": 3, "user1": 5, "🙂": 2}
    report_holders(cluster, pb, connect, 1, 4, lambda n, g: {"job": str(g), "user": [*widths][g]})
    text = cluster.cli("users", env={"LC_ALL": locale}).stdout
    assert text.startswith("USER    JOBS")
    for name, width in widths.items():
        assert f"\n{name}{' ' * (11 - width)}1 " in text


def test_simulated_users_may_have_the_same_job_id(cluster, pb, connect):
    cluster.aggregator("")
    report_holders(cluster, pb, connect, 2, 2, lambda n, g: {"job": str(g), "user": f"user{n}"})
    assert [user["jobs"] for user in cluster.ask("users")["users"]] == [2, 2]
