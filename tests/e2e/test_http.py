"""Where HTTP is served, and /api/v1/."""

import json
import socket
from urllib.parse import quote

import pytest

from harness import PATIENCE, PORT, ageless, eventually, run
from web import HTTP_PORT, fetch


def api(cluster, query, status=200):
    response = fetch(cluster.host, f"/api/v1/{query}", status)
    assert response.headers["Content-Type"] == "application/json"
    return json.loads(response.text)


def test_queries_give_what_the_commands_print(cluster, pair):
    claim = cluster.ask("claim", "--gres", "shard:2")["claim"]
    for query, command in {
            "gpus": "gpus", "free": "free", "problems": "problems", "claims": "claims",
            "node?name=n1": "node n1", "topo?name=n1": "topo n1",
            "gpus?filter.states=free&filter.nodes=n%5B1-2%5D": "gpus --state free",
            "inventory?by=vendor&by=model": "inventory --by vendor,model",
            "fit?gres=shard:2": "fit --gres shard:2"}.items():
        eventually(lambda: ageless(api(cluster, query)) == ageless(cluster.ask(*command.split())))
    assert api(cluster, "claims")["claims"][0]["id"] == claim["id"]
    assert api(cluster, "status")["gpus"] == 2
    assert api(cluster, "events")["events"][0]["node"] == "n1"
    assert api(cluster, "gres")["groups"][0]["nodes"] == "n1"
    assert len(api(cluster, "freq?spec=high")["gpus"]) == 2


def test_bad_requests_get_a_status_and_a_sentence(cluster):
    cluster.aggregator()
    for query, status, words in [
            ("gpu", 404, "did you mean 'gpus'"), ("", 404, "no read query"),
            ("node?name=n9", 404, "no node 'n9'"), ("node", 400, "name"),
            ("gpus?filter.node=n1", 400, "did you mean 'nodes'"), ("gpus?lean", 400, "no value"),
            ("gpus?page_size=-1", 400, "page_size"), ("gpus?filter=1", 400, "one of its fields"),
            ("gpus?filter.states=busy", 400, "unknown value"), ("gpus?=1", 400, "no field"),
            ("free?filter.type=a&filter.type=b", 400, "given twice"),
            ("node?name=n1%00x", 400, "UTF-8"), ("node?%ff=1", 400, "UTF-8"),
            ("%ff%0a", 404, "no read query"), ("fit?gres=gpu:x:y:z", 400, "gpu:x:y:z")]:
        assert words in api(cluster, query, status)["error"]["message"], query
    assert "/metrics" in fetch(cluster.host, "/nothing", 404).text
    assert "dcgm" in fetch(cluster.host, "/metrics?format=xml", 400).text
    assert "'fromat'" in fetch(cluster.host, "/metrics?fromat=dcgm", 400).text
    with socket.create_connection((cluster.host, HTTP_PORT), PATIENCE) as raw:
        raw.sendall(b"GET /" + b"x" * 40000)
        assert raw.recv(100).split()[1] == b"414"
    assert fetch(cluster.host, "/healthz").text == "ok\n"


def test_nothing_can_be_changed(cluster, pair):
    claim = cluster.ask("claim", "--gres", "gpu:1")["claim"]["id"]
    for query in ("claim?fit.gres=gpu:1", f"renew?id={claim}", f"release?id={claim}",
                  "forget?nodes=n1", "disable?target=n1&reason=x", "enable?target=n1",
                  "status.x", "hardware"):
        assert "no read query" in api(cluster, query, 404)["error"]["message"]
    for method in ("POST", "PUT", "DELETE"):
        assert fetch(cluster.host, "/api/v1/status", 405, method).headers["Allow"] == "GET, HEAD"
    for path in ("/", "/metrics", "/api/v1/status"):
        head = fetch(cluster.host, path, method="HEAD")
        assert head.headers["X-Content-Type-Options"] == "nosniff"
        assert head.headers["Content-Security-Policy"].startswith("default-src 'none'; ")
    cluster.wait_for_states("allocated", "free")


def test_on_loopback_a_name_that_could_be_rebound_is_refused(cluster):
    cluster.aggregator()
    for host in ("localhost", "LOCALHOST:8080", "[::1]:7613", "127.0.0.1"):
        fetch(cluster.host, "/api/v1/status", headers={"Host": host})
    for host in ("site.example", "127.0.0.1.example:7613", "localhost.example", "[", ""):
        assert "numeric address" in fetch(cluster.host, "/", 403, headers={"Host": host}).text


def test_the_setting_moves_it_or_turns_it_off(cluster):
    aggregator = cluster.aggregator(f'http = "{cluster.host}:{PORT + 9}";')
    fetch(cluster.host, "/healthz", port=PORT + 9)
    cluster.config.write_text('http = "off";')
    aggregator.reload(expect="needs a restart")
    assert aggregator.stop() == 0

    cluster.aggregator('http = "off";')
    for port in (HTTP_PORT, PORT + 9):
        with pytest.raises(ConnectionRefusedError):
            fetch(cluster.host, "/healthz", port=port)
    assert cluster.ask("status")["nodes"] == 0


def test_the_flag_overrides_the_setting(cluster):
    cluster.aggregator('http = "off";', "--http", f"{cluster.host}:{PORT + 9}")
    fetch(cluster.host, "/healthz", port=PORT + 9)
    for value, words in ("on", "--http: expected"), ("0.0.0.0:7613", "--insecure"):
        assert words in run("gpuroll-aggregator", "-c", cluster.config, "--http", value,
                            "--check-config", status=2).stderr


@pytest.mark.parametrize("value", ["on", "127.0.0.1:0", "http://127.0.0.1:80", "::1:80"])
def test_a_bad_setting_is_named(cluster, value):
    cluster.config.write_text(f'\nhttp = "{value}";')
    said = run("gpuroll-aggregator", "-c", cluster.config, "--check-config", status=2).stderr
    assert f"{cluster.config}:2: " in said and "HOST:PORT" in said


def test_listening_beyond_loopback_does_not_take_http_along(cluster):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    cluster.config.write_text(
        f'listen = "0.0.0.0:{port - 3}"; reports_endpoint = "{cluster.reports_endpoint}";'
        f'queries_endpoint = "{cluster.queries_endpoint}";'
        f'stream_endpoint = "{cluster.stream_endpoint}";')
    cluster.start("gpuroll-aggregator", "-c", cluster.config, "--state-dir", cluster.folder,
                  ready=f"serving http://127.0.0.1:{port}/")
    fetch("127.0.0.1", "/healthz", port=port)
    with pytest.raises(ConnectionRefusedError):
        fetch(cluster.host, "/healthz", port=port)


def test_a_taken_port_is_fatal_only_if_it_was_asked_for(cluster):
    with socket.create_server((cluster.host, HTTP_PORT)):
        cluster.config.write_text(f'http = "{cluster.host}:{HTTP_PORT}";')
        assert "cannot serve HTTP" in run(
            "gpuroll-aggregator", "-c", cluster.config, "--listen", cluster.address,
            "--state-dir", cluster.folder, status=3).stderr
        assert "in use; going on without it" in cluster.aggregator().log
        assert cluster.ask("status")["nodes"] == 0


def test_the_map_agrees_with_gpus_and_idle(cluster, tmp_path):
    scenario = tmp_path / "scenario.conf"
    scenario.write_text('faults = ({ fault = "lost_gpu"; nodes = "sim0003"; gpu = 5; });')
    cluster.aggregator("stale_intervals = 1000; sharing = ({ shard = 4; });")
    sim = cluster.sim("--nodes", 300, "--connections", 4, "--scenario", scenario, interval="2s")
    eventually(lambda: cluster.ask("status")["nodes_fresh"] == 300
               and cluster.gpus("--state", "lost"))
    cluster.cli("disable", "sim0004")
    sim.kill()

    def pages(query, token=""):
        reply = json.loads(fetch(cluster.host, f"/api/v1/{query}{token}").text)
        more = reply.get("next_page_token")
        return [reply] + (pages(query, f"&page_token={quote(more)}") if more else [])

    def idle_ids():
        return {each for page in pages("idle?partly=true&gpu_ids=true")
                for job in page["jobs"] + page["unclaimed"] for each in job["gpu_ids"].split(",")}

    def steady():
        idle, gpus, drawn = idle_ids(), cluster.gpus(), pages("map?nodes=sim[0001-0300]")
        same = ageless(gpus) == ageless(cluster.gpus()) and idle == idle_ids()
        return same and (idle, gpus, drawn)

    idle, gpus, drawn = eventually(steady)
    assert len(drawn) == 2
    cells = [(node["node"], *cell) for page in drawn for node in page["nodes"]
             for cell in zip(node["states"], node["busy_percents"])]
    assert cells == [
        (gpu["node"],
         "failed" if gpu.get("reason") == "lost" else
         "idle" if gpu["id"] in idle and "reason" not in gpu else gpu["state"],
         int(gpu["load"].get("busy_percent", -1.5) + 0.5)) for gpu in gpus]
    assert {"free", "allocated", "idle", "failed", "unavailable"} <= {cell[1] for cell in cells}
    loads = [gpu["load"]["busy_percent"] for gpu in gpus if "busy_percent" in gpu["load"]]
    assert drawn[-1]["busy_percent"] == pytest.approx(sum(loads) / len(loads), abs=0.05)
    fetch(cluster.host, "/api/v1/map?page_token=sim0001", status=400)
