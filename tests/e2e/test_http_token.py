"""With keys, HTTP shows names only to a client that has the token."""

import json
import subprocess
from contextlib import closing

import pytest

from fake_nvml import COMPUTE, processes
from harness import ROOT, eventually
from machine import GIB
from test_usage import report_holders
from web import HTTP_PORT, Browser, fetch, samples

NAMES = "user1", "secretprog", "7654321", '"4242"', "broken by user2"
PATHS = ["/metrics", "/metrics?format=dcgm",
         *(f"/api/v1/{query}" for query in ("gpus", "node?name=n1", "claims", "problems", "events",
                                            "users", "jobs", "idle?allow_hidden=true&for_ms=1"))]


@pytest.fixture
def aggregator(cluster, keys, nvml):
    """A process with all its names, and a claim of user1 on a GPU that is then lost."""
    nvml.add("0000:03:00.0", {COMPUTE: processes((4200, GIB))})
    nvml.add("0000:04:00.0")
    nvml.machine.process(
        4200, "secretprog", 4242, "0::/system.slice/slurmstepd.scope/job_7654321/step_0")
    keys.keygen("user1", "--role", "controller")
    cluster.flags = keys.flags()
    daemon = cluster.aggregator("")
    nvml.agent(cluster, interval="500ms")
    cluster.wait_for_states("occupied", "free")
    cluster.cli("claim", "--gres", "gpu", "--identity", "user1")
    nvml.set(1, {"DeviceGetUtilizationRates": "!15"})
    cluster.cli("disable", "n1:1", "--reason", "broken by user2")
    cluster.wait_for_states("occupied", "lost")
    return daemon


def token_of(keys):
    return (keys.folder / "http.token").read_text().strip()


def names_shown(cluster, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    text = "".join(fetch(cluster.host, path, None, headers=headers).text for path in PATHS)
    return tuple(name for name in NAMES if name in text)


def test_names_need_the_token_or_the_sites_choice(cluster, keys, aggregator):
    assert names_shown(cluster) == () and names_shown(cluster, token_of(keys)) == NAMES
    assert "job-on-failed-gpu" in fetch(cluster.host, "/api/v1/events").text
    for wrong in "0" * 64, token_of(keys)[:-1], token_of(keys) + "0":
        fetch(cluster.host, "/api/v1/gpus", 401, headers={"Authorization": f"Bearer {wrong}"})
    cluster.config.write_text("http_public_names = true;")
    aggregator.reload()
    assert names_shown(cluster) == NAMES


def test_a_token_is_private_and_can_be_replaced(cluster, keys, aggregator):
    path, old = keys.folder / "http.token", token_of(keys)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    aggregator.reload()
    assert "every user has access" in aggregator.log and names_shown(cluster, old) == ()
    path.unlink()
    keys.keygen()
    aggregator.reload()
    assert names_shown(cluster, old) == () and names_shown(cluster, token_of(keys)) == NAMES
    assert old not in aggregator.log


def test_the_page_works_without_the_token_and_takes_it(cluster, keys, aggregator, tmp_path):
    with closing(Browser(tmp_path / "browser", cluster.host)) as page:
        page.open(f"http://{cluster.host}:{HTTP_PORT}/")
        assert "user1" not in page.wait_for("problems", "hidden")
        page.evaluate(f"location.hash = 'token={token_of(keys)}'")
        page.wait_for("problems", "user1")
        assert page.evaluate("location.hash") == ""
        assert not any(token_of(keys) in sent["request"]["url"]
                       for sent in page.heard("Network.requestWillBeSent"))


def test_the_idle_alert_tells_hidden_jobs_apart(cluster, pb, connect, tmp_path):
    """Of two jobs that each span two nodes, one works on one of its GPUs."""
    cluster.aggregator("hide_names = true;")
    report_holders(cluster, pb, connect, 2, 2, lambda n, g: {"job": f"765{g}", "user": "user1"})
    held = eventually(lambda: samples(fetch(cluster.host, "/metrics").text).get(
        "gpuroll_holder_idle_seconds"))
    series = [{"series": "gpuroll_holder_idle_seconds{%s}" % ",".join(
        f"{name}={json.dumps(value)}" for name, value in labels.items()),
        "values": "0x5" if number == 3 else "9000x5"} for number, (labels, _) in enumerate(held)]
    alias = held[0][0]["holder"]
    summary = f"The job on {alias} has left its GPUs idle for over two hours"
    (cases := tmp_path / "cases.yml").write_text(json.dumps({
        "rule_files": [str(ROOT / "conf" / "alerts.yml")],
        "tests": [{"interval": "1m", "input_series": series, "alert_rule_test": [{
            "eval_time": "3m", "alertname": "GpuJobIdle", "exp_alerts": [{
                "exp_labels": {"holder": alias, "severity": "info", "simulated": "true"},
                "exp_annotations": {"summary": summary}}]}]}]}))
    assert len(series) == 4
    subprocess.run(["promtool", "test", "rules", cases], check=True)
