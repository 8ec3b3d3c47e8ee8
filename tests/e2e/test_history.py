"""The past of claims, unclaimed use and simulated jobs, through the commands and HTTP."""

import csv
import io
import json
import sqlite3
import stat
import time
from contextlib import closing
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from pytest import approx

from fake_nvml import COMPUTE, H100, RATES, processes
from harness import FIXTURES, PORT, eventually, run
from machine import GIB

FAST = 'sharing = ({ shard = 4; }); history = { step = "1s"; };'
MEMORY, POWER = "DeviceGetMemoryInfo_v2", "DeviceGetPowerUsage"


def get(cluster, query, token=None):
    request = Request(f"http://{cluster.host}:{PORT + 3}/api/v1/{query}",
                      headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urlopen(request) as answer:
            return json.load(answer)
    except HTTPError as error:
        return error.code


def claim(cluster, gres, *args):
    return cluster.ask("claim", "--gres", gres, "--ttl", "10m", *args)["claim"]["id"]


def seconds(cluster, job, field="measured_hours"):
    return 3600 * cluster.ask("job", job)["total"].get(field, 0)


def rows(cluster, *args):
    return cluster.ask("report", *args)["rows"]


@pytest.fixture
def lab(cluster, nvml):
    """An aggregator, and the node n1 with three idle GPUs."""
    for bus in range(3):
        nvml.add(f"0000:0{bus + 1}:00.0", H100)
    daemons = cluster.aggregator(FAST), nvml.agent(cluster)
    cluster.wait_for_states("free", "free", "free")
    return daemons


def test_a_claim_is_remembered_after_its_end(cluster, nvml, lab):
    note = '=HYPERLINK("x"),1'
    job = claim(cluster, "gpu:2", "--note", note)
    share = claim(cluster, "shard:1")
    busy, unused = (gpu["device"]["pci"] for gpu in cluster.ask("job", job)["gpus"])
    nvml.set(int(busy[6]) - 1, {RATES: [60, 0], POWER: 360000, MEMORY: [80 * GIB, 0, 8 * GIB],
                                "DeviceGetClockInfo:0": 1500, "DeviceGetClockInfo:1": 1500})
    eventually(lambda: seconds(cluster, job, "busy_hours") > 0.25 * max(8, seconds(cluster, job)))
    for name in job, share:
        cluster.cli("release", name)

    answer = cluster.ask("job", job)
    total, (first, second) = answer["total"], (gpu["usage"] for gpu in answer["gpus"])
    assert (total["state"], total["job"], total["name"], total["gpus"]) == ("ended", job, note, 2)
    assert total["gpu_hours"] == approx(2 * total["elapsed_ms"] / 3.6e6, rel=0.01)
    assert total["peak_memory_bytes"] == 8 * GIB and "end_unseen" not in total
    assert 20 < total["mean_busy_percent"] <= 30
    assert 40 < first["mean_busy_percent"] <= 60 and second["mean_busy_percent"] == 0
    assert first["mean_clock_mhz"] == 1500 and second["mean_power_watts"] == 9
    assert total["energy_kwh"] == approx(
        first["measured_hours"] * (first["mean_power_watts"] + 9) / 1000, rel=0.02)
    assert answer["gpus"][1]["id"] == f"n1/{unused}" and "state" not in answer["gpus"][1]
    assert answer["busy_percents"][-4] == 30
    assert get(cluster, f"job?id={job}") == answer

    text = cluster.cli("job", job).stdout
    for words in "ended at", "load ", "▃▃▃", "1 of its 2 GPUs never worked", "at most 8", "1500":
        assert words in text
    listed = csv.DictReader(io.StringIO(cluster.cli("job", job, "--csv").stdout))
    assert [(row["job"], row["state"]) for row in listed] == [(job, "ended")] * 2

    part = cluster.ask("job", share)["total"]
    assert part["gpu_hours"] == approx(part["elapsed_ms"] / 3.6e6 / 4, rel=0.01)
    assert (part["gpus"], part["shares"]) == (0, 1)

    report = cluster.ask("report", "--since", "1h", "--by", "user")
    row, = report["rows"]
    assert row["jobs"] == 2 and row["user"] == total["user"]
    assert row["gpu_hours"] - row["unclaimed_hours"] == approx(
        total["gpu_hours"] + part["gpu_hours"])
    assert 80 < report["measured_percent"] <= 100 and 0 < report["total"]["held_percent"] < 75
    assert "measured" in cluster.cli("report").stdout
    sheet = list(csv.DictReader(io.StringIO(cluster.cli("report", "--by", "job", "--csv").stdout)))
    assert (sheet[0]["job"], sheet[0]["name"]) == (job, f"'{note}")
    assert float(sheet[0]["gpu_hours"]) == approx(total["gpu_hours"])
    assert get(cluster, "report?by=job&limit=1")["rows_left_out"] == 1
    assert rows(cluster, "--until", "1h") == rows(cluster, "-u", "user9") == []

    series = cluster.ask("history", "-j", job)["series"]
    assert [one["id"] for one in series] == [f"n1/{busy}", f"n1/{unused}"]
    point = series[0]["points"][-2]
    assert (point["busy_percent"], point["memory_used_bytes"], point["power_watts"]) == (
        60, 8 * GIB, 360)
    assert len(get(cluster, "history?filter.nodes=n1&since=1m")["series"]) == 3
    mean, = cluster.ask("history", "--since", "1m", "--mean")["series"]
    assert mean["points"][-2]["busy_percent"] == approx(20, abs=3)
    assert mean["points"][-2]["gpus"] == 3
    assert "▅" in cluster.cli("history", "--since", "20s").stdout
    assert f"n1/{busy},n1," in cluster.cli("history", "--since", "1m", "--csv").stdout
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (cluster.folder / "history").iterdir()}
    assert modes == {0o600}


def test_a_silent_node_is_unknown_and_not_idle(cluster, nvml, lab):
    job = claim(cluster, "gpu:3")
    for gpu in range(3):
        nvml.set(gpu, {RATES: [90, 0]})
    eventually(lambda: seconds(cluster, job, "busy_hours") > 3)
    lab[1].kill()
    cluster.wait_for_states("stale", "stale", "stale")

    def long_silent():
        """The silence must outweigh the time before it, however long that took."""
        total = cluster.ask("job", job)["total"]
        node = cluster.ask("report", "--by", "node")["total"]
        unmeasured = total["gpu_hours"] - total["measured_hours"]
        return (unmeasured > max(3 * 2.5 / 3600, total["measured_hours"]) and
                (node["gpu_hours"] - node["capacity_hours"]) * 3600 > 3) and total
    before = eventually(long_silent)
    nvml.agent(cluster)
    eventually(lambda: seconds(cluster, job) > 3600 * before["measured_hours"] + 4)

    answer = cluster.ask("job", job)
    assert answer["total"]["idle_hours"] == approx(before["idle_hours"], abs=1e-5)
    known = "".join("?" if percent == -1 else "k" for percent in answer["busy_percents"])
    assert "?" in known.strip("?") and 90 in answer["busy_percents"]
    total = cluster.ask("report", "--by", "node")["total"]
    assert total["capacity_hours"] < total["gpu_hours"] and total["held_percent"] <= 100
    times = [int(point["time"][-3:-1])
             for point in cluster.ask("history", "--since", "1m")["series"][0]["points"]]
    assert max((b - a) % 60 for a, b in zip(times, times[1:])) >= 2


def test_idle_goes_by_the_mean_and_survives_restarts(cluster, nvml, lab):
    def idle(*args):
        answer = cluster.ask("idle", "--for", "4s", *args)
        return [row["job"] for row in answer["jobs"]], [row["pid"] for row in answer["unclaimed"]]

    low, high = claim(cluster, "gpu"), claim(cluster, "gpu")
    taken = [int(cluster.ask("job", job)["gpus"][0]["device"]["pci"][6]) - 1 for job in (low, high)]
    nvml.set(taken[0], {RATES: [3, 0]})
    nvml.set(taken[1], {RATES: [30, 0]})
    nvml.set(3 - sum(taken), {RATES: [2, 0], COMPUTE: processes((4242, GIB))})
    eventually(lambda: seconds(cluster, high, "busy_hours") > 0.3 * 5)
    assert idle("--below", "5") == ([low], [4242]) and idle() == ([], [])
    assert cluster.ask("idle", "--for", "4s", "--below", "5")["jobs"][0]["mean_busy_percent"] == 3
    table = cluster.cli("idle", "--for", "4s", "--below", "5").stdout
    assert table.count("MEAN") == 2 and " 3.0% " in table and " 2.0% " in table
    assert sorted(idle("--below", "50")[0]) == sorted([low, high])
    assert idle("--below", "5", "--for", "1m") == ([], [])
    assert get(cluster, "idle?for_ms=4000&below_percent=5")["jobs"][0]["job"] == low
    assert any(row["unclaimed_hours"] > 0 and not row["jobs"] for row in rows(cluster))

    eventually(lambda: seconds(cluster, low) > 9)
    for daemon in lab:
        daemon.kill()
    cluster.aggregator(FAST)
    nvml.agent(cluster)
    cluster.wait_for_states(*["allocated" if i in taken else "occupied" for i in range(3)])
    assert eventually(lambda: idle("--below", "5", "--for", "8s")[0]) == [low]
    assert seconds(cluster, low) < 15  # It has not had to watch for that long again.


def test_hidden_names_stay_hidden_in_the_past(cluster, keys, nvml):
    for name in "user1", "user2":
        run("gpuroll", "keygen", name, "--role", "controller", "--keys", keys.folder)
    cluster.flags = keys.flags()
    nvml.add("0000:01:00.0")
    aggregator = cluster.aggregator(FAST)
    nvml.agent(cluster)
    cluster.wait_for_states("free")
    jobs = {name: claim(cluster, "shard", "--identity", name) for name in ("user1", "user2")}
    eventually(lambda: seconds(cluster, jobs["user2"]) > 0.1)
    for name, job in jobs.items():
        cluster.cli("release", job, "--identity", name)

    token = (keys.folder / "http.token").read_text().strip()
    private = ["report", "report?by=job", "report?by=account", "report?by=day&filter.users=user1",
               "report?by=day&accounts=x", f"history?filter.jobs={jobs['user1']}",
               "history?filter.users=user1", f"job?id={jobs['user1']}"]
    assert [get(cluster, query) for query in private] == [403] * len(private)
    assert all(isinstance(get(cluster, query, token), dict) for query in private)
    for query in "report?by=day,node,type", "history":
        assert "user" not in json.dumps(answer := get(cluster, query)) and answer != 403

    aggregator.stop()
    run("gpuroll", "keygen", "user1", "--revoke", "--keys", keys.folder)
    for suffix in "key", "key_secret":
        (keys.folder / f"user1.{suffix}").unlink(missing_ok=True)
    run("gpuroll", "keygen", "user1", "--role", "reader", "--keys", keys.folder)
    cluster.aggregator(f"{FAST} hide_names = true;")
    own = "--identity", "user1"
    assert [get(cluster, query, token) for query in private] == [403] * len(private)
    for by in "user", "account", "job":
        assert [row["user"] for row in rows(cluster, "--by", by, *own)] == ["user1"]
    assert cluster.ask("job", jobs["user1"], *own)["total"]["state"] == "ended"
    assert cluster.ask("history", "-j", jobs["user1"], *own)["series"]
    assert cluster.ask("history", "-j", jobs["user2"], *own)["series"] == []
    for words in ("job", jobs["user2"]), ("report", "-u", "user2"), ("report", "-j", jobs["user2"]):
        assert "hides" in cluster.cli(*words, *own, status=3).stderr


def test_a_simulated_past_is_labelled_and_made_once(cluster):
    config = 'history = { simulated_past = "3d"; };'
    aggregator = cluster.aggregator(config)
    cluster.sim("--nodes", 4)
    cluster.wait_for_gpus(32)
    period = "--since", time.strftime("%FT%TZ", time.gmtime(time.time() - 2 * 86400)), "--until", \
        time.strftime("%FT%TZ", time.gmtime(time.time() - 86400))
    past = rows(cluster, *period, "--by", "node")
    assert len(past) == 4
    assert all(row["simulated"] and 0 < row["gpu_hours"] <= 8 * 24 for row in past)
    assert cluster.ask("report", "--since", "1d")["measured_percent"] > 99
    assert "SIMULATED" in cluster.cli("report", "--by", "account").stdout
    series = cluster.ask("history", "--since", "3d")["series"]  # It takes two pages.
    assert len({one["id"] for one in series}) == len(series) == 32
    assert all(one["simulated"] and len(one["points"]) >= 3 * 288 - 1 for one in series)
    job = rows(cluster, *period, "--by", "job", "--sort", "idle_hours", "--limit", 1)[0]["job"]
    assert "(simulated)" in cluster.cli("job", job).stdout

    aggregator.stop()
    cluster.aggregator(config)
    cluster.wait_for_gpus(32)
    assert rows(cluster, *period, "--by", "node") == past


def test_files_of_the_first_format_open_whole(cluster):
    (cluster.folder / "history").mkdir()
    for name in "ledger", "series":
        with closing(sqlite3.connect(cluster.folder / f"history/{name}.db")) as file:
            file.executescript((FIXTURES / f"compat/history-1-{name}.sql").read_text())
    cluster.aggregator("", env={"TZ": "UTC"})
    for words, expected in json.loads((FIXTURES / "compat/history-1.json").read_text()):
        answer = cluster.ask(*words)
        assert {key: answer[key] for key in expected} == expected


@pytest.mark.parametrize("words, message", [
    ("report --by usr", "did you mean 'user'"), ("report --sort x", "cannot sort by 'x'"),
    ("report --since yesteryear", "since: 'yesteryear' is neither"),
    ("report --since 1d --until 2d", "period is empty"), ("history --until 2026-02-30", "until: "),
    ("report --limit 200000", "limit must be"), ("idle --below 200", "--below"),
    ("idle --below 0", "from 1 to 100")])
def test_a_bad_question_is_explained(cluster, words, message):
    cluster.aggregator()
    assert message in cluster.cli(*words.split(), status=2).stderr


def test_it_can_be_turned_off(cluster):
    cluster.aggregator("history = { enabled = false; };")
    for words in "report", "history", "idle --below 5":
        assert "turned off" in cluster.cli(*words.split(), status=3).stderr
    assert "holds no GPU" in cluster.cli("job", "5", status=1).stderr
    assert not (cluster.folder / "history").exists()


def test_a_simulated_node_gets_no_past_by_default(cluster):
    started_at = time.monotonic()
    cluster.aggregator()
    cluster.sim("--nodes", "2")
    total = eventually(lambda: (
        found := cluster.ask("report", "--by", "node").get("total", {})
    ).get("measured_hours") and found)
    assert total["measured_hours"] * 3600 <= 16 * (time.monotonic() - started_at)
