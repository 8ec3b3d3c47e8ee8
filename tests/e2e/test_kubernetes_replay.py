"""The aggregator beside a mock API server that replays a real one's answers, and spoils them."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from api_server import RECORDED, SILENCE, Answer, ApiServer, node, recorded, refusal
from fake_nvml import RATES
from gpu_node import GpuNode, finding, free, on_cards, view, wait_for_view
from harness import eventually, run
from kubelet import GPU, Kubelet
from machine import Machine, write
from web import HTTP_PORT, fetch, samples

UNKNOWN = ["allocation_unknown"] * 4
BY_COUNT = "free", "default/plugin", "default/plugin", "free"
BY_DRA = "default/whole", "free", "default/share-a:30 default/share-b:30", "tainted"
PLUGIN = recorded("list")["items"][0] | {"kind": "Pod"}
WATCH_PODS, LIST_PODS = ("watch", "pods"), ("list", "pods")


@pytest.fixture
def api(cluster):
    """The recorded cluster: n1 has a device plug-in, and n2 a DRA driver."""
    with closing(ApiServer(cluster.host)) as api:
        api.put(node("n1", {GPU: 4}), node("n2"), PLUGIN, recorded("slice"), *(
            recorded(f"{kind}-{name}") for kind in ("pod", "claim")
            for name in ("whole", "share-a", "share-b", "share-c")))
        yield api


def start(cluster, api, *args, more="", settings="", timeout="20s"):
    aggregator = cluster.aggregator(
        f'stale_intervals = 100; {settings} kubernetes = {{ server = "{api.url}"; '
        f'interval = "1s"; timeout = "{timeout}"; {more} }};', *args)
    n1 = GpuNode(cluster, "n1", 4)
    n1.kubelet.register(n1.uuids)
    n1.kubelet.allocate(PLUGIN, n1.uuids[1:3], container="main")
    n1.start()
    wait_for_view(cluster, "n1", *BY_COUNT)
    return SimpleNamespace(aggregator=aggregator, n1=n1)


def start_n2(cluster):
    return GpuNode(cluster, "n2", 4, uuid="GPU-{:08}".format).start()


def test_recorded_lists_in_pages_and_a_recorded_watch(cluster, api):
    api.page_size = 2
    site = start(cluster, api)
    start_n2(cluster)
    wait_for_view(cluster, "n2", *BY_DRA)
    assert free(cluster) == (3, 20, {"allocated": 3, "tainted": 1})
    assert [each.query.get("continue") for each in api.asked(*LIST_PODS)] == [
        None, "+2/1012=", "+4/1012="]

    # The pod is deleted, one that is not bound changes, and bookmarks follow.
    api.script[WATCH_PODS] += [Answer((RECORDED / "watch.ndjson").read_bytes()), Answer(
        b'{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1012"}}}\n')]
    eventually(lambda: [each.query["resourceVersion"] for each in api.asked(*WATCH_PODS)
                        ].count("264") == 1)
    wait_for_view(cluster, "n1", *["free"] * 4)
    assert len(api.asked(*LIST_PODS)) == 3 and "unknown" not in site.aggregator.log


def test_a_410_inside_a_200_and_a_list_that_expires(cluster, api):
    api.page_size = 2
    site = start(cluster, api)
    api.put(PLUGIN, deleted=True, unseen=True)
    api.script[LIST_PODS] += [None, refusal(410, "The provided continue parameter is too old")]
    api.script[WATCH_PODS].append(Answer((RECORDED / "gone.ndjson").read_bytes()))
    wait_for_view(cluster, "n1", *["free"] * 4)
    assert "too old resource version" in site.aggregator.log
    assert "continue parameter" in site.aggregator.log


def test_a_429_is_waited_out(cluster, api):
    api.page_size = 2
    busy = refusal(429, "Too many requests", {"Retry-After": "2"})
    api.script[LIST_PODS] += [None, busy]
    start(cluster, api)
    _, refused, again, _ = api.asked(*LIST_PODS)
    assert again.query == refused.query and again.at - refused.at >= 2

    with api.changed:
        seen = len(api.asked(*WATCH_PODS))
        api.script[WATCH_PODS].append(busy)
    eventually(lambda: len(api.asked(*WATCH_PODS)) > seen + 1)
    refused, again = api.asked(*WATCH_PODS)[seen:seen + 2]
    assert again.at - refused.at >= 2
    wait_for_view(cluster, "n1", *BY_COUNT)
    assert len(api.asked(*LIST_PODS)) == 4


def test_a_silent_connection_ends_no_pod(cluster, api):
    start(cluster, api, timeout="1s")
    before = eventually(lambda: cluster.ask("job", "default/plugin")["total"])
    api.always = {WATCH_PODS: SILENCE, LIST_PODS: SILENCE}
    finding(cluster, "kubernetes-unreachable", "timed out")
    wait_for_view(cluster, "n1", *UNKNOWN)
    assert free(cluster) == (0, 0, {"allocation_unknown": 4})
    api.always = {}
    wait_for_view(cluster, "n1", *BY_COUNT)
    assert cluster.ask("job", "default/plugin")["total"]["state"] == before["state"] == "running"


def test_a_cluster_gets_dra_later_and_in_an_older_version(cluster, api):
    api.dra = None
    site = start(cluster, api)
    start_n2(cluster)
    wait_for_view(cluster, "n2", *["unadvertised"] * 4)
    assert set(cluster.findings()) == {"gpus-unadvertised"}
    api.dra = "v1beta2"
    wait_for_view(cluster, "n2", *BY_DRA)
    assert "unknown" not in site.aggregator.log


def test_forbidden_taint_rules_are_a_finding_only_beside_dra(cluster, api):
    api.always["list", "devicetaintrules"] = refusal(403, "devicetaintrules is forbidden")
    start(cluster, api)
    finding(cluster, "taint-rules-forbidden", "may not list DeviceTaintRules")
    api.put(recorded("slice"), deleted=True)
    eventually(lambda: "taint-rules-forbidden" not in cluster.findings())

    api.put(recorded("slice"), {"kind": "DeviceTaintRule", "metadata": {"uid": "r"}, "spec": {
        "deviceSelector": {"device": "gpu-1"}, "taint": {"key": "k", "effect": "NoSchedule"}}})
    start_n2(cluster)
    wait_for_view(cluster, "n2", *BY_DRA)
    api.always = {}
    wait_for_view(cluster, "n2", BY_DRA[0], "tainted", *BY_DRA[2:])
    assert not cluster.findings()


def test_a_server_behind_a_proxy_has_a_path(cluster, api):
    api.prefix = "/k8s/clusters/c-1"
    api.url += f"{api.prefix}/"
    start(cluster, api)
    assert {each.group for each in api.asked(*LIST_PODS)} == {"/api/v1"}


def test_a_bad_answer_makes_allocation_unknown_and_nothing_else(cluster, api):
    site = start(cluster, api, settings='claim_nodes = "lab1";')
    (lab := Machine(cluster.folder / "lab")).amd("0000:03:00.0")
    cluster.agent("lab1", lab)
    site.n1.nvml.set(0, {RATES: [55, 0]})
    pod = json.dumps(PLUGIN)

    def listing(item):
        return ('{"metadata":{"resourceVersion":"5"},"items":[%s]}' % item).encode()

    def event(item):
        return ('{"type":"ADDED","object":%s}\n' % item).encode()

    api.always = {LIST_PODS: Answer(b"<html>"), WATCH_PODS: Answer(event(pod)[:-40])}
    site.aggregator.wait_for_log("an event was cut short")
    finding(cluster, "kubernetes-unreachable", "not JSON")
    for body, words in [(listing(pod.replace('gpu": "2"', 'gpu": "two"')), "'nvidia.com/gpu' is"),
                        (listing(" " * (17 << 20)), "too large"),
                        (b'{"metadata":{"resourceVersion":"5"}}', "not a list")]:
        api.always[LIST_PODS] = Answer(body)
        finding(cluster, "kubernetes-unreachable", words)
        assert view(cluster, "n1")[1:] == UNKNOWN[1:] and view(cluster, "lab1") == ["free"]
    assert on_cards(cluster, "n1")[0]["load"]["busy_percent"] == 55
    assert cluster.ask("claim", "--gres", "gpu")["claim"]
    api.always = {}
    wait_for_view(cluster, "n1", "occupied", *BY_COUNT[1:])

    write(site.n1.kubelet.path, b'{"Data":')
    assert finding(cluster, "allocation-unknown", "checkpoint")["nodes"] == "n1"
    assert view(cluster, "n1")[1:] == UNKNOWN[1:]


def test_a_large_page_is_asked_for_again_in_parts(cluster, api):
    large = {"annotations": {"notes": "x" * 200000}}
    api.put(*({"kind": "Pod", "metadata": {"uid": f"{i}"} | large, "spec": {}} for i in range(70)))
    start(cluster, api)
    assert [each.query["limit"] for each in api.asked(*LIST_PODS)[:3]] == ["250", "63", "16"]


def test_pods_in_the_commands_the_history_and_the_metrics(cluster, api):
    site = start(cluster, api, "--http", f"{cluster.host}:{HTTP_PORT}")
    n2 = start_n2(cluster)
    wait_for_view(cluster, "n2", *BY_DRA)
    n2.run(2, (4301, recorded("pod-share-a"), 10, 70))
    site.n1.run(1, (4302, PLUGIN, 5, 40))
    site.n1.run(2, (4302, PLUGIN, 5, 40))
    eventually(lambda: {job["job"] for job in cluster.ask("idle", "--for", "1s", status=(0, 1))[
        "jobs"]} == {"default/whole"})
    user, = cluster.ask("users")["users"]
    assert (user["user"], user["jobs"]) == ("default", 4)
    assert [row["node"] for row in cluster.ask("job", "default/plugin")["gpus"]] == ["n1", "n1"]
    shared = on_cards(cluster, "n2")[2]
    assert shared["load"]["processes"][0]["job"] == "default/share-a"
    assert shared["programs"][0]["job"] == "default/share-a"

    assert cluster.cli("gpus", "-w", "n2").stdout.count("job default/share-a") == 1
    assert "  kubernetes ready\n" in cluster.cli("node", "n2").stdout

    metrics = samples(fetch(cluster.host, "/metrics").text)
    assert {(labels["namespace"], labels["pod"], labels["container"], value)
            for labels, value in metrics["gpuroll_holder_busy_ratio"]} == {
        ("default", "plugin", "main", 0.4), ("default", "share-a", "main", 0.7),
        ("default", "share-b", "main", 0), ("default", "whole", "main", 0)}

    eventually(lambda: [(row.get("user"), row["jobs"]) for row in cluster.ask(
        "report", "--by", "user")["rows"]] == [("default", 4)])
    api.put(PLUGIN, deleted=True)
    eventually(lambda: cluster.ask("job", "default/plugin")["total"]["state"] == "ended")


def test_a_share_keeps_its_worth_whatever_becomes_of_the_card(cluster, api):
    def pod(name, **spec):
        return {"kind": "Pod", "metadata": {"name": name, "namespace": "ns", "uid": name},
                "spec": spec}

    def part_of_gpu(name):
        def ended():
            total = cluster.ask("job", f"ns/{name}", status=(0, 1)).get("total", {})
            return total.get("state") == "ended" and total
        total = eventually(ended)
        return total["gpu_hours"] * 3600000 / total["elapsed_ms"]

    def wait_for_use(name):
        eventually(lambda: cluster.ask("job", f"ns/{name}")["total"].get("measured_hours"))

    site = start(cluster, api)
    start_n2(cluster)
    wait_for_view(cluster, "n2", *BY_DRA)
    claim = recorded("claim-whole")
    claim["status"]["reservedFor"].append({"resource": "pods", "name": "guest", "uid": "guest"})
    guest = pod("guest", nodeName="n2",
                resourceClaims=[{"name": "g", "resourceClaimName": "whole"}])
    site.n1.kubelet.register([f"{uuid}::{i}" for uuid in site.n1.uuids for i in range(4)])
    site.n1.kubelet.allocate("sliced", [f"{site.n1.uuids[0]}::0"])
    sliced = pod("sliced", nodeName="n1", containers=[
        {"name": "app", "resources": {"limits": {GPU: "1"}}}])
    api.put(node("n1", {GPU: 16}))
    wait_for_view(cluster, "n1", "free", "default/plugin:1", "default/plugin:1", "free")
    api.put(guest, claim, sliced)
    wait_for_view(cluster, "n2", "default/whole:1 ns/guest:1", *BY_DRA[1:])
    wait_for_view(cluster, "n1", "ns/sliced:1", "default/plugin:1", "default/plugin:1", "free")
    wait_for_use("guest")
    wait_for_use("sliced")

    # The card is whole again, and the other's replicas cannot be counted.
    api.put(recorded("claim-whole"))
    write(site.n1.kubelet.path, b"{")
    wait_for_view(cluster, "n1", *UNKNOWN)
    assert {row["shares"]["total"] for row in on_cards(cluster, "n1")} == {4}
    site.n1.kubelet.write()
    api.put(sliced, deleted=True)
    wait_for_view(cluster, "n1", "free", "default/plugin:1", "default/plugin:1", "free")
    assert (part_of_gpu("guest"), part_of_gpu("sliced")) == pytest.approx((1 / 2, 1 / 4), abs=0.01)


def test_pods_outlive_their_node(cluster, api):
    start(cluster, api)
    api.put(node("n1"), deleted=True)
    wait_for_view(cluster, "n1", *UNKNOWN)
    assert "ended" not in cluster.cli("job", "default/plugin", status=(0, 3)).stdout
    api.put(PLUGIN, deleted=True)
    eventually(lambda: "ended" in cluster.cli("job", "default/plugin", status=(0, 3)).stdout)


def test_a_static_pod_that_runs_again_is_another_run(cluster, api):
    start(cluster, api)
    api.put(PLUGIN, deleted=True)
    for uid in "first", "second":
        mirror = PLUGIN | {"status": {}, "metadata": {
            "name": "static", "namespace": "ns", "uid": uid, "ownerReferences": [{"kind": "Node"}],
            "annotations": {"kubernetes.io/config.mirror": PLUGIN["metadata"]["uid"]}}}
        api.put(mirror)
        wait_for_view(cluster, "n1", "free", "ns/static", "ns/static", "free")
        api.put(mirror, deleted=True)
        wait_for_view(cluster, "n1", *["free"] * 4)
    eventually(lambda: len(cluster.ask("job", "ns/static", status=(0, 1)).get("earlier", [])) == 1)


def test_names_of_pods_are_hidden(cluster, api, keys):
    cluster.flags = keys.flags()
    site = start(cluster, api, "--http", f"{cluster.host}:{HTTP_PORT}")
    site.n1.run(1, (4302, PLUGIN, 5, 40))
    api.put(PLUGIN | {"metadata": PLUGIN["metadata"] | {"name": "secret", "namespace": "covert"}})
    eventually(lambda: on_cards(cluster, "n1")[1]["programs"])
    wait_for_view(cluster, "n1", "free", "covert/secret", "covert/secret", "free")
    for path in "/metrics", "/api/v1/gpus", "/api/v1/node?name=n1", "/api/v1/events":
        text = fetch(cluster.host, path).text
        assert "n1" in text and not any(word in text for word in ("secret", "covert", '"main"'))


def test_each_plug_ins_ids_find_the_devices_that_the_agent_reports(cluster, api, nvml):
    machine = nvml.machine
    nvml.divide(nvml.add("0000:01:00.0"), {0: (1, 0, "3g.40gb", {}), 1: (2, 0, "3g.40gb", {})})
    machine.amd("0000:02:00.0")
    machine.intel("0000:03:00.0", "i915")
    ids = {"nvidia.com/mig-3g.40gb": ["MIG-1-0::0", "MIG-1-0::1", "MIG-2-0::0", "MIG-2-0::1"],
           "amd.com/gpu": ["0000:02:00.0"], "gpu.intel.com/i915": ["card0-0", "card0-1"]}
    kubelet = Kubelet(machine)
    for resource, offered in ids.items():
        kubelet.register(offered, resource)
        kubelet.allocate(PLUGIN, offered[-1:], resource)
    api.put(node("n1", {resource: len(offered) for resource, offered in ids.items()}),
            PLUGIN | {"spec": {"nodeName": "n1", "containers": [
                {"name": "app", "resources": {"limits": dict.fromkeys(ids, "1")}}]}})
    cluster.aggregator(f'kubernetes = {{ server = "{api.url}"; }};')
    nvml.agent(cluster)
    wait_for_view(cluster, "n1", "free", "default/plugin:1", "default/plugin", "default/plugin:1")


def test_findings(cluster, api):
    site = start(cluster, api)
    assert finding(cluster, "node-without-agent")["nodes"] == "n2"
    GpuNode(cluster, "stranger", 1).start()
    assert finding(cluster, "allocation-unknown", "no node of this name")["nodes"] == "stranger"
    assert "Kubernetes is the only" in cluster.cli("claim", "--gres", "gpu", status=3).stderr

    site.n1.run(0, (4301, "11111111-2222-3333-4444-555555555555", 1, 10))
    finding(cluster, "process-without-job", "belongs to no pod that holds the GPU")
    site.n1.run(1, (4302, PLUGIN, 5, 40))
    site.n1.nvml.set(2, {RATES: "!15"})
    finding(cluster, "job-on-failed-gpu", "pod default/plugin (default) is on GPU")
    assert "process-outlived-job" not in cluster.findings()
    api.put(PLUGIN, deleted=True)
    finding(cluster, "process-outlived-job", "has outlived pod default/plugin")
    assert view(cluster, "n1") == ["occupied", "occupied", "lost", "free"]

    api.put(PLUGIN | {"metadata": PLUGIN["metadata"] | {"uid": "not-in-the-checkpoint"}})
    finding(cluster, "allocation-unknown", "2 of nvidia.com/gpu")
    assert free(cluster)[0] == 0


def test_the_token_is_read_for_each_request(cluster, api, tmp_path):
    write(token := tmp_path / "token", "first")
    site = start(cluster, api, more=f'token_file = "{token}";')
    assert {each.token for each in api.requests} == {"Bearer first"}
    write(token, b"\xef\xbb\xbfsecond\r\n")
    eventually(lambda: api.requests[-1].token == "Bearer second")
    assert "unknown" not in site.aggregator.log
    write(token, "one\ntwo")
    finding(cluster, "kubernetes-unreachable", f"{token} must hold one token")


@pytest.mark.parametrize("settings, message", [
    ("enabled = true;", "outside a pod, name the API server"),
    ('server = "http://api.invalid:80";', "use https://"),
    ('server = "api.invalid:6443";', "https://"),
    ('labels = ["zone="];', "NAME=KEY"),
    ('tolerations = ["pool=gpu:NoSchedule"];', "is not a taint's key"),
    ('cordon = "yes";', '"dry-run"'),
    ('server = "https://api.invalid"; cordon = "on";', "needs keys"),
])
def test_bad_settings_are_explained(tmp_path, settings, message):
    write(config := tmp_path / "aggregator.conf", f"kubernetes = {{ {settings} }};")
    assert message in run("gpuroll-aggregator", "-c", config, "--check-config", status=2,
                          env={"KUBERNETES_SERVICE_HOST": ""}).stderr
