"""The web page, in Chromium, and what the query `map` does for it."""

import json
import re
import time
from contextlib import closing
from datetime import date, datetime, timedelta
from urllib.parse import quote

import pytest

from controller import Replay, node_line
from harness import eventually
from machine import write
from peers import REPORTS, Peers, devices
from test_queue import Waiters
from test_usage import api, report_holders
from web import HTTP_PORT, Browser

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def browser(cluster, tmp_path):
    """No script may fail, no text may become an element, and nothing may be asked of others."""
    origin = f"http://{cluster.host}:{HTTP_PORT}/"
    with closing(Browser(tmp_path / "browser", cluster.host)) as made:
        made.origin = origin
        yield made
        assert made.evaluate("document.images.length") == 0
        assert not made.heard("Runtime.exceptionThrown")
        assert not [each for each in made.heard("Log.entryAdded")
                    if each["entry"]["source"] != "network"]
        urls = [sent["request"]["url"] for sent in made.heard("Network.requestWillBeSent")]
        assert urls and all(url.startswith((origin, "data:")) for url in urls)


def follow(browser, text):
    """Clicks the first link that shows this text."""
    eventually(lambda: browser.evaluate(
        f"(link => link && !link.click())([...document.links].find("
        f"link => link.checkVisibility() && link.innerText === {json.dumps(text)}))"))


def headings(browser):
    return browser.exported("map.js", "page.groups.map(group => `${group.name}: ${group.summary}`)")


def found(cluster, search):
    """The GPUs that match, as (node, position)."""
    return [(node["node"], i) for node in api(cluster, f"map?search={quote(search)}")["nodes"]
            for i, matches in enumerate(node["matches"]) if matches]


def change_replies(browser, query, script):
    """From now on, `script` can change each `reply` to this query before the page sees it."""
    browser.evaluate(f"""{{
        const real = Response.prototype.json;
        Response.prototype.json = async function () {{
            const reply = await real.call(this);
            if (this.url.includes("/{query}?")) {{ {script} }}
            return reply;
        }};
    }}""")


def corner_of_map(browser):
    """A point in the first node's block."""
    return browser.evaluate("(box => [box.x + 10, box.y + 10])"
                            "(document.getElementById('map').getBoundingClientRect())")


def test_the_cluster_view(cluster, machine, browser, tmp_path):
    machine.amd("0000:03:00.0", files={"product_name": MARKUP})
    scenario = tmp_path / "scenario.conf"
    scenario.write_text('faults = ({ fault = "lost_gpu"; nodes = "sim0003"; gpu = 5; });')
    aggregator = cluster.aggregator("stale_intervals = 100;")
    cluster.agent("n1", machine, interval="1s")
    cluster.sim("--nodes", 260, "--connections", 4, "--scenario", scenario, interval="2s")
    eventually(lambda: cluster.ask("status")["nodes_fresh"] == 261)  # Over a page of the map.

    browser.open(browser.origin)
    assert "2,081\nGPUs" in browser.wait_for("totals", "261/261")
    assert sum(len(node["states"]) for node in browser.drawn()) == 2081
    assert browser.text("simulated") == "simulated nodes: 260"
    assert "tesla_t4 (sim)" in browser.text("free")
    assert "lost" in browser.wait_for("problems", "sim0003")
    worst = cluster.ask("idle", "--for", "1h")["jobs"][0]
    assert browser.text("idle").splitlines()[1].startswith(
        f"{worst['job']} (sim)\t{worst['user']}\t{worst['gpus']}\t")

    follow(browser, "type")
    sizes = {group["type"] + " (sim)" * group.get("simulated", False): group["gpus"]
             for group in cluster.ask("inventory", "--by", "type")["groups"]}
    eventually(lambda: sizes == {text.split(": ")[0]: int(text.split()[-2])
                                 for text in headings(browser) if "undefined" not in text})
    follow(browser, "nothing")
    eventually(lambda: len(headings(browser)) == 1)

    browser.click(*corner_of_map(browser))
    assert MARKUP in browser.wait_for("node", "n1")
    assert browser.evaluate("location.hash") == "#/node/n1"
    browser.evaluate("history.back()")
    browser.wait_for("totals", "GPUs")

    assert not browser.text("alarm")
    assert aggregator.stop() == 0
    assert "This data is" in browser.wait_for("alarm", "does not answer")
    cluster.aggregator()
    eventually(lambda: not browser.text("alarm"))


def test_an_unknown_state_or_reason_is_not_shown_as_free(cluster, running, browser):
    running(4)
    browser.open(browser.origin + "#n1")
    browser.wait_for("node", "free")
    browser.evaluate("""{
        const real = Response.prototype.json;
        Response.prototype.json = async function () {
            const reply = await real.call(this);
            const later = [{state: "unknown"}, {state: undefined}, {reason: "a_later_one"}];
            reply.gpus?.forEach?.((gpu, i) => Object.assign(gpu, later[i]));
            if (this.url.includes("/map")) reply.nodes[0].states.fill("a_later_one", 0, 3);
            return reply;
        };
    }""")
    assert browser.wait_for("node", "a later one").count("unknown") == 2
    browser.go("/")
    eventually(lambda: browser.exported("map.js", "page.groups[0].nodes[0].states.map(page.toneOf)")
               == ["unavailable"] * 3 + ["free"])
    assert not browser.text("alarm")


def test_a_name_typed_in_full_is_found_among_many_like_it(cluster, pb, connect):
    cluster.aggregator("")
    report_holders(cluster, pb, connect, 1, 10, lambda n, g: {
        "job": str(g), "user": f"user1{g}" if g < 9 else "user1"})
    assert "user1" in api(cluster, "map?search=user1")["users"]


def test_search_and_the_pages_that_it_leads_to(cluster, pb, connect, browser):
    awkward = f"{MARKUP}/?#%&"
    cluster.aggregator("")
    report_holders(cluster, pb, connect, 3, 2, lambda n, g: {
        "job": f"70{n}{g}", "user": awkward if n == 2 else f"User{g + 1}"})
    assert found(cluster, "user1") == [("n0", 0), ("n1", 0)]
    assert found(cluster, " n[1-2]  IDLE 11 ") == found(cluster, "n1 user2") == [("n1", 1)]
    assert found(cluster, "free") == found(cluster, "n[1") == []
    assert "8 words" in api(cluster, "map?search=" + "a+" * 9, 400)["error"]["message"]
    assert "'partition'" in api(cluster, "map?by=partitoin", 400)["error"]["message"]

    browser.open(browser.origin)
    browser.wait_for("totals", "GPUs")
    assert [node["users"] for node in browser.drawn()] == [["User1", "User2"]] * 2 + [[awkward] * 2]
    browser.press("/")
    browser.type("user1")
    browser.wait_for("found", "2 simulated GPUs, 0 free")
    assert browser.evaluate("location.hash") == "#/?search=user1" and len(browser.drawn()) == 2
    follow(browser, "user User1")
    assert "7010" in browser.wait_for("user", "7000") and "7001" not in browser.text("user")
    follow(browser, "7010 (sim)")
    assert "simulated" in browser.wait_for("job", "Job 7010")
    follow(browser, "n1 (sim)")
    browser.wait_for("node", "7011 User2")

    browser.press("/")
    browser.type("7021")
    browser.press("Enter")
    browser.wait_for("job", "Job 7021")
    follow(browser, awkward)
    browser.wait_for("user", "7020")
    follow(browser, "Users")
    assert awkward in browser.wait_for("users", "User2")

    for address, box, words in [("/job/9", "job", "job 9"), ("/node/%", "node", "name"),
                                ("/nothing", "detail", "no such page"),
                                ("/?by=colour", "found", "cannot group by 'colour'")]:
        browser.go(address)
        browser.wait_for(box, words)
    assert not browser.text("alarm")


def test_hidden_names_cannot_be_seen_or_searched(cluster, pb, connect, browser):
    cluster.aggregator("hide_names = true;")
    report_holders(cluster, pb, connect, 1, 2, lambda n, g: {"job": "7654321", "user": "user1"})
    assert found(cluster, "user1") == found(cluster, "765") == []
    reply = api(cluster, "map?search=n0&users=true")
    assert (reply["nodes"][0]["users"], reply["users"], reply["jobs"]) == (["", ""], [], [])

    browser.open(browser.origin + "#/node/n0")
    browser.wait_for("node", "held idle 2h")
    for address, box in ("/users", "users"), ("/user/user1", "user"), ("/job/7654321", "job"):
        browser.go(address)
        browser.wait_for(box, "hides users")
    assert not browser.text("alarm")


def test_a_gpu_is_free_only_in_the_partitions_that_are_up(cluster, browser):
    site = Replay(cluster, dict.fromkeys(["n1", "n2"], "gpu:h100:2"),
                  "Name=gpu Type=h100 File=/dev/nvidia[0-1]")
    write(site.folder / "partition",
          "PartitionName=p Default=YES State=UP\nPartitionName=debug State=DOWN")
    site.say(node_line("n1", "gpu:h100:2", "gpu:h100:0", "IDLE") +
             node_line("n2", "gpu:h100:2", "gpu:h100:0", "IDLE").replace("=p ", "=p,debug "))
    site.start()
    browser.open(browser.origin + "#/?by=partition")
    eventually(lambda: headings(browser) == ["debug: 0 of 2 free", "p: 4 of 4 free"])
    assert cluster.ask("free", "-p", "debug", status=(0, 1))["whole"] == 0
    assert found(cluster, "debug") == [("n2", 0), ("n2", 1)]


def test_a_node_is_split_among_its_types(cluster, pb, connect):
    cluster.aggregator("")
    peers = Peers(cluster, pb, connect)
    reporter = peers.open(REPORTS)
    reporter.send_multipart(peers.inventory("n1", devices=[
        device | {"model": model} for device, model in zip(devices(3), ("A", "B", "A"))]))
    reporter.send_multipart(peers.load("n1", gpus=[{"busy_percent": n} for n in (0, 30, 60)]))
    reply = eventually(lambda: (reply := api(cluster, "map?by=type"))["nodes"] and reply)
    assert [(node["group"], node["busy_percents"]) for node in reply["nodes"]] == [
        ("a", [0, 60]), ("b", [30])]
    assert reply["busy_percent"] == 30


def test_the_queue_is_shown_while_someone_waits(cluster, pair, browser):
    held = cluster.ask("claim", "--gres", "gpu:2")["claim"]
    browser.open(browser.origin)
    browser.wait_for("totals", "GPUs")
    assert not browser.text("waiting")
    (waiters := Waiters(cluster)).start(MARKUP, "--gres", "gpu:1")
    try:
        assert f"1\t{held['owner']}\tgpu:1\t{MARKUP}\t" in browser.wait_for("queue", "gpu:1")
    finally:
        cluster.cli("release", held["id"])
        waiters.granted(MARKUP)
    eventually(lambda: not browser.text("waiting"))


def count_of(browser, selector):
    return browser.evaluate(f"document.querySelectorAll('{selector}').length")


def test_the_report_and_the_pages_of_the_past(cluster, browser):
    cluster.aggregator('history = { simulated_past = "5d"; };')
    cluster.sim("--nodes", 2, interval="1s")
    yesterday = date.today() - timedelta(days=1)
    period = f"since={yesterday - timedelta(days=2)}&until={yesterday}"
    eventually(lambda: len(api(cluster, f"report?{period}&by=node")["rows"]) == 2)
    reply = api(cluster, f"report?{period}&sort=idle_hours")

    browser.open(f"{browser.origin}#/report?{period}")
    follow(browser, "idle hours")
    rows = re.findall(r"^(\w+) \(sim\)\t(\d+)\t([\d,.]+)",
                      browser.wait_for("report", "idle hours ▾"), re.MULTILINE)
    assert [(user, int(jobs), float(hours.replace(",", ""))) for user, jobs, hours in rows] == [
        (row["user"], row["jobs"], pytest.approx(row["gpu_hours"], abs=0.5))
        for row in reply["rows"]]
    days = browser.wait_for("days", "utilization")
    assert "simulated" in days and "% of the GPU-hours" in days
    assert count_of(browser, ".days > div") == 2

    follow(browser, f"{rows[0][0]} (sim)")
    browser.wait_for("charts", "Mean load (sim)")
    assert period in browser.evaluate("location.hash")
    job = api(cluster, f"report?{period}&by=job&filter.users={rows[0][0]}")["rows"][0]["job"]
    follow(browser, f"{job} (sim)")
    reply = api(cluster, f"job?id={job}")
    load = int(reply["total"]["mean_busy_percent"] + 0.5)
    assert f"\n{load}%\nmean load" in browser.wait_for("job", "ended")
    assert [int(load) for load in re.findall(r"(\d+)%", browser.text("gpus"))] == [
        int(gpu["usage"]["mean_busy_percent"] + 0.5) for gpu in reply["gpus"]]
    browser.wait_for("charts", "Mean load (sim)")

    browser.go("/node/sim0001")
    browser.wait_for("charts", "GPU 7")
    browser.wait_for("past-jobs", "(sim)")
    browser.go("/report?since=soon")
    browser.wait_for("report", "soon")
    assert not browser.text("alarm")


def test_a_report_with_hidden_names_opens_on_types(cluster, browser):
    cluster.aggregator('hide_names = true; history = { simulated_past = "2d"; };')
    cluster.sim("--nodes", 1, interval="1s")
    eventually(lambda: api(cluster, "report?by=type")["rows"])
    browser.open(browser.origin + "#/report")
    browser.wait_for("report", "h100")
    follow(browser, "user")
    browser.wait_for("report", "hides users")
    browser.go("/node/sim0001")
    browser.wait_for("charts", "Mean load")
    assert not re.search(r"user\d", browser.wait_for("detail", "hides users"))


def test_no_line_crosses_a_gap(cluster, machine, browser):
    def points():
        return [point for series in api(cluster, "history?since=2m")["series"]
                for point in series["points"]]

    machine.amd("0000:03:00.0")
    cluster.aggregator('history = { step = "1s"; };')
    agent = cluster.agent("n1", machine)
    eventually(points)
    agent.kill()
    time.sleep(3)
    before = len(points())
    cluster.agent("n1", machine)
    eventually(lambda: len(points()) > before)

    browser.open(browser.origin + "#/node/n1?since=2m")
    browser.wait_for("charts", "Mean load")
    times = [datetime.fromisoformat(point["time"]) for point in points()]
    gaps = sum(b - a > timedelta(seconds=1) for a, b in zip(times, times[1:]))
    line = browser.evaluate("document.querySelector('.line').getAttribute('d')")
    assert 1 <= line.count("M") - 1 <= gaps


@pytest.fixture
def array(cluster):
    """Slurm runs the tasks 5_3 and 5_4 of an array on the two GPUs of n1."""
    site = Replay(cluster, {"n1": "gpu:h100:2"}, "Name=gpu Type=h100 File=/dev/nvidia[0-1]")
    site.say(node_line("n1", "gpu:h100:2", "gpu:h100:2(IDX:0-1)"),
             "\n".join(f"JobId={6 + i} ArrayJobId=5 ArrayTaskId={3 + i} JobName=x UserId=user1(1) "
                       f"JOB_GRES=x Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:h100:1(IDX:{i})"
                       for i in range(2)),
             "\n".join(f"{6 + i}|5_{3 + i}|user1|RUNNING|5:00:00|n1" for i in range(2)))
    site.start().wait_until_known()
    return site


def test_the_total_of_an_array_has_the_id_of_the_array(cluster, array):
    totals = [cluster.ask("job", id)["total"] for id in ("5", "5_4", "7")]
    assert [(each["job"], each["gpus"]) for each in totals] == [("5", 2), ("5_4", 1), ("5_4", 1)]


def test_a_job_that_is_no_longer_known_keeps_no_gpus(array, browser):
    browser.open(browser.origin + "#/job/5_3")
    browser.wait_for("gpus", "allocated")
    array.command("scontrol", "exit 1")
    array.command("squeue", "exit 1")
    browser.wait_for("job", "cannot tell")
    assert not browser.text("gpus")


def test_the_map_of_an_earlier_visit_is_not_shown_again(cluster, pair, browser):
    browser.open(browser.origin)
    browser.wait_for("totals", "GPUs")
    browser.go("/users")
    browser.wait_for("users", "Nobody")
    assert pair.aggregator.stop() == 0
    browser.go("/")
    browser.wait_for("cluster", "Free now")
    assert not browser.drawn()
    assert not any(map(browser.text, ("totals", "free", "problems", "idle")))


def test_the_node_under_a_resting_pointer_stays_fresh(cluster, pair, browser):
    browser.open(browser.origin)
    browser.wait_for("totals", "GPUs")
    x, y = corner_of_map(browser)
    browser.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
    browser.wait_for("pointed", "2 free")
    pair.agent.kill()
    browser.wait_for("pointed", "2 unavailable")


def test_idle_hours_that_were_not_measured_are_not_zero(cluster, array, browser):
    eventually(lambda: api(cluster, "report?until=1h")["rows"])
    browser.open(browser.origin + "#/report?until=1h")
    assert "\n–\nidle GPU-hours" in browser.wait_for("days", "measured 0%")
    assert browser.wait_for("report", "user1").endswith("–\t–\t–")
    change_replies(browser, "job", "delete reply.total.mean_busy_percent;")
    browser.go("/job/5_3")
    assert "\n–\nidle GPU-hours" in browser.wait_for("job", "running")


def test_the_page_gives_the_warnings_of_the_commands(cluster, array, browser):
    browser.open(browser.origin)
    browser.wait_for("totals", "\n2\nheld")
    change_replies(browser, "free", "reply.load_unknown = 3;")
    browser.wait_for("free", "may be in use: 3")
    cluster.cli("silence", "node-stale", "-w", "n1", "--for", "1h", "--reason", "moving")
    browser.wait_for("problems", "silences in force: 1")

    change_replies(browser, "job", """Object.assign(reply, {
        gpus_unknown: 4, stragglers: [{message: "n1 lags."}], stuck: "It may hang."});""")
    browser.go("/job/5")
    shown = browser.wait_for("job", "running")
    assert "unknown: 4" in shown and "n1 lags." in shown and "It may hang." in shown

    array.command("scontrol", "exit 1")
    array.command("squeue", "exit 1")
    browser.go("/")
    browser.wait_for("idle", "allocation is unknown: 2")
    browser.wait_for("totals", "0\nknown to be held")


def test_an_array_is_not_named_after_one_task(array, browser):
    browser.open(browser.origin + "#/job/5")
    assert browser.wait_for("job", "\n2\nGPUs").startswith("Job 5\n")
    change_replies(browser, "job", "Object.assign(reply.total, "
                                   "{state: 'pending', time_left_ms: 7200e3});")
    assert "time limit 2h00m" in browser.wait_for("job", "pending")


def test_sizes_have_the_digits_of_the_commands(cluster, browser):
    cluster.aggregator()
    browser.open(browser.origin)
    browser.wait_for("totals", "GPUs")
    sizes = browser.exported("text.js", "[0.5, 1.49, 9.96, 80].map(n => page.size(n * 2 ** 30))")
    assert sizes == ["512M", "1.5G", "10G", "80G"]


def test_each_row_of_a_report_says_what_it_is_about(cluster, array, browser):
    eventually(lambda: len(api(cluster, "report?by=job")["rows"]) == 2)
    browser.open(browser.origin + "#/report?by=user,type")
    assert "\nuser1\th100\t2\t" in browser.wait_for("report", "user\ttype\tjobs")
    browser.wait_for("days", f"days are in {api(cluster, 'report?by=day')['time_zone']}")
    browser.go("/report?by=")
    assert "\nuser1\t2\t" in browser.wait_for("report", "user\tjobs")
    for nameless in "/user/", "/node":  # They must not show everyone's past.
        browser.go(nameless)
        browser.wait_for("detail", "no such page")
        browser.go("/users")
        browser.wait_for("users", "user1")


def test_the_search_box_and_the_address_agree(cluster, pb, connect, browser):
    def box():
        return browser.evaluate("document.getElementById('search').value")

    cluster.aggregator("")
    report_holders(cluster, pb, connect, 2, 1, lambda n, g: {"job": f"7{n}", "user": f"user {n}"})
    browser.open(browser.origin)
    browser.wait_for("totals", "GPUs")
    browser.press("/")
    browser.type("N1")
    browser.wait_for("found", "n1")
    browser.evaluate("history.back()")
    eventually(lambda: len(browser.drawn()) == 2)
    assert box() == ""
    browser.evaluate("history.forward()")
    browser.wait_for("found", "n1")
    assert box() == "N1"

    browser.evaluate("document.getElementById('search').value = 'user 1'")
    browser.press("Enter")
    browser.wait_for("user", "71")


def test_a_map_that_scrolls_for_its_headings_has_blocks_that_can_be_seen(cluster, browser):
    def layout(groups, nodes):
        return browser.exported("map_layout.js", f"""page.layOut(
            Array({groups}).fill({{nodes: Array({nodes}).fill(0), headingWidth: 180}}),
            {{width: 1100, height: 700, widest: 350, heading: 27}})""")

    cluster.aggregator()
    browser.open(browser.origin)
    browser.wait_for("totals", "GPUs")
    assert layout(100, 4)["height"] <= 700
    assert layout(250, 4)["blockWidth"] >= 30
