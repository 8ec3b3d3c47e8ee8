"""/metrics, and the files in conf/ that use it, with the real Prometheus and promtool."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest

from fake_nvml import H100_SXM
from harness import FIXTURES, PATIENCE, PORT, ROOT, eventually
from machine import GIB, nvidia_uuid, write
from web import HTTP_PORT, fetch, samples

CONF = ROOT / "conf"
AWKWARD = 'H100 "big" \\n'
MEASURES = {
    "DeviceGetMemoryInfo_v2": [80 * GIB, 0, 7 * GIB], "DeviceGetUtilizationRates": [61, 17],
    "GpmQueryDeviceSupport": 1, "GpmMetricsGet": [60, 48, 0, 0, 33], "DeviceGetPowerUsage": 412345,
    "DeviceGetTemperatureV": 63, "DeviceGetClockInfo:0": 1980, "DeviceGetClockInfo:1": 1975,
    "DeviceGetClockInfo:2": 2619, "DeviceGetCurrentClocksEventReasons": 0x4,
    "DeviceGetTotalEccErrors:0": 9, "DeviceGetTotalEccErrors:1": 0}


def promtool(*args, text=None):
    result = subprocess.run(["promtool", *args], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def scrape(cluster, query=""):
    """The samples, having checked that no series is repeated and no family split."""
    text = fetch(cluster.host, f"/metrics{query}").text
    series = [line.rsplit(" ", 1)[0] for line in text.splitlines() if line[0] != "#"]
    assert len(series) == len(set(series))
    for name, lines in re.findall(r"^# TYPE (\w+) \w+\n((?:[^#].*\n)*)", text, re.M):
        assert set(samples(lines)) <= {name}
    return samples(text)


def test_both_formats_give_what_is_known_and_no_more(cluster, nvml):
    nvml.add("0000:01:00.0", MEASURES, model=AWKWARD)
    nvml.add("0000:02:00.0", plain=True)
    cluster.aggregator()
    agent = nvml.agent(cluster, interval="400ms")
    found = eventually(lambda: "gpuroll_gpu_tensor_active_ratio" in (s := scrape(cluster)) and s)
    promtool("check", "metrics", text=fetch(cluster.host, "/metrics").text)
    first = {"node": "n1", "device": "0000:01:00.0"}
    for name, value in {
            "busy_ratio": 0.61, "tensor_active_ratio": 0.33, "memory_used_bytes": 7 * GIB,
            "power_watts": 412.345, "temperature_celsius": 63, "graphics_clock_hertz": 1980e6,
            "corrected_errors_total": 9, "uncorrected_errors_total": 0}.items():
        assert found[f"gpuroll_gpu_{name}"] == [(first, value)]
    assert found["gpuroll_gpu_throttled"] == [(first | {"cause": "power_cap"}, 1)]
    assert found["gpuroll_gpu_shares"][0] == (first | {"kind": "shard"}, 4)
    assert found["gpuroll_gpu_info"][0][0]["model"] == AWKWARD
    assert found["gpuroll_gpus"] == [({}, 2)] and found["gpuroll_store_failing"] == [({}, 0)]
    assert found["gpuroll_reports_received_total"][0][1] > 1

    labels = {"instance": "n1", "gpu": "0", "UUID": nvidia_uuid(0), "modelName": AWKWARD,
              "Hostname": "n1", "hostname": "n1", "hpc_job": ""}
    dcgm = scrape(cluster, "?format=dcgm")
    assert [value for _, value in dcgm.pop("DCGM_FI_DEV_XID_ERRORS")] == [0, 0]
    assert dcgm == {
        f"DCGM_FI_{name}": [(labels, value)] for name, value in {
            "DEV_GPU_UTIL": 61, "DEV_FB_USED": 7 * 1024, "DEV_FB_FREE": 73 * 1024,
            "DEV_GPU_TEMP": 63, "DEV_POWER_USAGE": 412.345, "DEV_SM_CLOCK": 1975,
            "DEV_MEM_CLOCK": 2619, "PROF_PIPE_TENSOR_ACTIVE": 0.33, "DEV_MEM_COPY_UTIL": 17,
            "PROF_GR_ENGINE_ACTIVE": 0.61}.items()}

    agent.kill()
    cluster.wait_for_states("stale", "stale")
    found = scrape(cluster)
    assert [labels["reason"] for labels, _ in found["gpuroll_gpu_state"]] == ["stale"] * 2
    assert {name for name in found if name.startswith("gpuroll_gpu_")} == {
        "gpuroll_gpu_state", "gpuroll_gpu_report_age_seconds"}
    assert found["gpuroll_problem"] == [({"code": "node-stale", "severity": "error"}, 1)]
    assert scrape(cluster, "?format=dcgm") == {}


def test_links_limits_xids_slices_and_adapters_have_metrics(cluster, nvml):
    nvml.add("0000:01:00.0", H100_SXM | {"DeviceGetPcieReplayCounter": 9})
    nvml.divide(nvml.add("0000:02:00.0", H100_SXM), {0: (13, 0, "1g.10gb", {})})
    port = nvml.machine.nic("mlx5_0", "0000:03:00.0") / "ports/1"
    for name, text in {"state": "1: DOWN", "rate": "400 Gb/sec",
                       "counters/port_rcv_data": 5}.items():
        write(port / name, text)
    cluster.aggregator()
    nvml.agent(cluster)
    cluster.wait_for_states("free", "free")
    for xid in (13, 31, 13):
        nvml.xid(0, xid)
    eventually(lambda: cluster.gpus()[0]["load"]["faults_total"] == 3)
    promtool("check", "metrics", text=fetch(cluster.host, "/metrics").text)
    found = scrape(cluster)
    for name, values in {
            "gpu_pcie_replays_total": [9, 0], "gpu_pcie_lanes": [16, 16], "gpu_links_up": [18],
            "gpu_pcie_max_generation": [5, 5], "gpu_slowdown_temperature_celsius": [89, 89],
            "rdma_port_rate_bytes_per_second": [50e9],
            "rdma_port_received_bytes_total": [20]}.items():
        assert [value for _, value in found[f"gpuroll_{name}"]] == values
    assert [labels["xid"] for labels, _ in found["gpuroll_gpu_xid_age_seconds"]] == ["13", "31"]
    assert found["gpuroll_rdma_degraded"] == [
        ({"node": "n1", "adapter": "mlx5_0", "code": "nic-down"}, 1)]

    dcgm = scrape(cluster, "?format=dcgm")
    (whole, _), (part, celsius) = dcgm["DCGM_FI_DEV_GPU_TEMP"]
    assert (part["GPU_I_ID"], part["GPU_I_PROFILE"], celsius) == ("13", "1g.10gb", 31)
    assert "GPU_I_ID" not in whole and dcgm["DCGM_FI_DEV_POWER_USAGE"][1] == (part, 70)
    for name, value in {
            "XID_ERRORS": 13, "PCIE_REPLAY_COUNTER": 9, "TOTAL_ENERGY_CONSUMPTION": 5000,
            "ENC_UTIL": 0,
            "MEMORY_TEMP": 40, "CORRECTABLE_REMAPPED_ROWS": 1, "NVLINK_BANDWIDTH_TOTAL": 0}.items():
        assert dcgm[f"DCGM_FI_DEV_{name}"][0] == (whole, value)


def test_a_scrape_has_the_adapters_of_every_page(cluster):
    cluster.aggregator()
    cluster.sim("--nodes", 30, "--adapters", interval="1s")
    cluster.wait_for_gpus(240)
    assert len(scrape(cluster)["gpuroll_rdma_port_state"]) == 240


def test_each_holder_of_a_shared_gpu_has_a_series(cluster, pair):
    claims = [cluster.ask("claim", "--gres", f"shard:{n}")["claim"]["id"] for n in (1, 2)]
    found = scrape(cluster)
    assert [(labels["claim"], value) for labels, value in found["gpuroll_holder_shares"]] == [
        (claims[0], 1), (claims[1], 2)]
    assert [value for _, value in found["gpuroll_gpu_shares_used"]] == [3, 0]
    assert len(scrape(cluster, "?format=dcgm")["DCGM_FI_DEV_GPU_UTIL"]) == 2


def test_hidden_names_stay_hidden(cluster):
    cluster.aggregator("hide_names = true;")
    cluster.sim("--nodes", 1)
    held = [gpu["holders"][0] for gpu in cluster.wait_for_gpus(8) if gpu["holders"]]
    aliases = [labels["holder"] for labels, _ in scrape(cluster)["gpuroll_holder_info"]]
    assert aliases and all(alias.startswith("sim0001/") for alias in aliases)
    for path in ("/metrics", "/metrics?format=dcgm", "/api/v1/gpus"):
        text = fetch(cluster.host, path).text
        assert held and not any(f'"{h[key]}"' in text for h in held for key in ("job", "user"))
    assert "hides" in fetch(cluster.host, "/api/v1/gpus?filter.users=user1", 403).text


def test_stalled_scrapes_hold_up_nothing_else(cluster):
    aggregator = cluster.aggregator()
    cluster.sim("--nodes", 60, "--gpus", 64, interval="5s")
    eventually(lambda: cluster.ask("status")["gpus"] == 3840)
    found = scrape(cluster)
    assert len(found["gpuroll_gpu_busy_ratio"]) == 3840
    assert all(labels["simulated"] == "true" for labels, _ in found["gpuroll_gpu_busy_ratio"])

    def stall():
        """Reads only the status of an answer that is larger than the sockets' buffers."""
        client = stack.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.settimeout(PATIENCE)
        client.connect((cluster.host, HTTP_PORT))
        client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        return client.recv(12).endswith(b"200")

    with ExitStack() as stack:
        for _ in range(4):
            eventually(stall)
        assert "4 scrapes are in progress" in fetch(cluster.host, "/metrics", 503).text
        received = cluster.ask("status")["reports_received"]
        eventually(lambda: cluster.ask("status")["reports_received"] > received)
        fetch(cluster.host, "/healthz")
    with ExitStack() as stack:
        eventually(stall)
        assert aggregator.stop() == 0


def test_the_alerts_fire_when_they_should():
    promtool("check", "config", CONF / "prometheus.yml")
    promtool("test", "rules", cases := FIXTURES / "alerts_test.yml")
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == set(
        re.findall(r"- alert: (\w+)", (CONF / "alerts.yml").read_text()))


@pytest.fixture
def prometheus(cluster, tmp_path):
    """Runs Prometheus with conf/'s files, but faster, and gives a function that asks it."""
    shutil.copy(CONF / "alerts.yml", tmp_path)
    (config := tmp_path / "prometheus.yml").write_text(
        re.sub(r": \d+s\n", ": 2s\n", (CONF / "prometheus.yml").read_text())
        .replace("127.0.0.1:7613", f"{cluster.host}:{HTTP_PORT}"))
    process = subprocess.Popen([
        "prometheus", f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'series'}",
        f"--web.listen-address={cluster.host}:{PORT + 9}"])

    def ask(query):
        try:
            response = fetch(cluster.host, "/api/v1/query?" + urlencode({"query": query}), None,
                             port=PORT + 9)
        except ConnectionRefusedError:
            return []
        assert response.status in (200, 503), response.text
        return json.loads(response.text)["data"]["result"] if response.status == 200 else []

    yield ask
    process.kill()
    process.wait()


def test_prometheus_scrapes_both_formats_and_answers_the_dashboard(cluster, nvml, prometheus):
    nvml.add("0000:01:00.0", H100_SXM | MEASURES, model=AWKWARD)
    (scenario := cluster.folder / "scenario.conf").write_text(
        'faults = ({ fault = "lost_gpu"; nodes = "sim0003"; gpu = 5; },'
        '{ fault = "port_down"; nodes = "sim0001"; },'
        '{ fault = "narrow_pcie"; nodes = "sim0002"; });')
    cluster.aggregator()
    nvml.agent(cluster, interval="1s")
    cluster.sim("--scenario", scenario, interval="1s")

    [util] = eventually(lambda: prometheus('DCGM_FI_DEV_GPU_UTIL{instance="n1"}'))
    nvml.xid(0, 13)
    assert (util["metric"]["modelName"], util["value"][1]) == (AWKWARD, "61")
    held = eventually(lambda: prometheus('DCGM_FI_DEV_FB_USED{hpc_job!=""}'))[0]["metric"]
    assert held["modelName"].endswith(" (simulated)")
    eventually(lambda: prometheus(
        f'gpuroll_holder_info{{hpc_job="{held["hpc_job"]}", user=~"user.", simulated="true"}}'))

    dashboard = (CONF / "grafana.json").read_text()
    for panel in json.loads(dashboard)["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$aggregator", f"{cluster.host}:{HTTP_PORT}")
            eventually(lambda: prometheus(query.replace("$node", ".*")))
    used = re.findall(r"gpuroll_\w+", dashboard + (CONF / "alerts.yml").read_text())
    eventually(lambda: set(used) <= set(scrape(cluster)))
