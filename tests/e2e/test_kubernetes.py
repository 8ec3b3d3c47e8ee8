"""The aggregator beside a real API server and scheduler. The nodes and their kubelets are fake."""

import json
import os
import signal
import time

from controller import Replay
from elected import Elected
from fake_nvml import LIBRARY, RATES
from gpu_node import GpuNode, finding, free, on_cards, view, wait_for_view
from harness import eventually
from kubelet import GPU, Kubelet
from kubernetes import DRIVER, collection, device
from machine import GIB, Machine, write

UNKNOWN = "allocation_unknown"
READ = [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]},
        {"apiGroups": ["resource.k8s.io"], "verbs": ["list", "watch"],
         "resources": ["resourceslices", "resourceclaims", "devicetaintrules"]}]
PATCH = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]}]


def grant(kube, name, rules, subject):
    kube.create("ClusterRole", name, rules=rules)
    kube.create("ClusterRoleBinding", name, subjects=[subject], roleRef={
        "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name})


def account(kube, name, rules):
    made = kube.create("ServiceAccount", name)
    grant(kube, name, rules, {"kind": "ServiceAccount", "name": name, "namespace": "default"})
    token = kube.token_of(made)
    eventually(lambda: kube.may(token, "list", "pods"))
    return token


def settings(kube, more="", **files):
    """With no `files`, it has the token of an account that may only list and watch."""
    if not files:
        files["token_file"] = kube.folder / "reader.token"
        write(files["token_file"], account(kube, "reader", READ))
    files.setdefault("ca_file", kube.ca_file)
    named = "".join(f'{key} = "{path}"; ' for key, path in files.items())
    return (f'stale_intervals = 100; kubernetes = {{ server = "{kube.url}"; interval = "1s"; '
            f"{named}{more} }};")


def with_plugin(kube, cluster, name, count, **options):
    node = GpuNode(cluster, name, count)
    node.kubelet.register(node.uuids)
    node.object = kube.node(name, {GPU: count}, **options)
    return node.start()


def can_place(kube, gpus, **spec):
    pod = kube.pod(f"probe-{len(kube.made)}", gpus, **spec)
    node = kube.placement(pod)
    kube.delete(pod)
    return node is not None


def timed_until_shown(cluster, node, *expected):
    """pytest -s shows the time. It includes starting the command, and is not judged."""
    began = time.monotonic()
    wait_for_view(cluster, node, *expected)
    print(f"shown after {time.monotonic() - began:.2f} s: {expected}")


def test_pods_placed_by_count(kube, cluster):
    aggregator = cluster.aggregator(settings(
        kube, 'labels = ["zone=topology.kubernetes.io/zone"]; tolerations = ["gpu-pool"];'))
    node = with_plugin(kube, cluster, "k1", 4,
                       labels={"topology.kubernetes.io/zone": "a", "b": "c"})
    wait_for_view(cluster, "k1", *["free"] * 4)
    assert cluster.ask("node", "k1")["labels"] == [{"name": "zone", "value": "a"}]
    assert free(cluster, "-l", "zone=a")[0] == 4

    train = kube.pod("train", 2, namespace="ml")
    assert kube.placement(train) == "k1"
    wait_for_view(cluster, "k1", *[UNKNOWN] * 4)  # The kubelet has yet to say which.
    node.kubelet.allocate(train, node.uuids[1::2])
    timed_until_shown(cluster, "k1", "free", "ml/train", "free", "ml/train")
    assert free(cluster) == (2, 0, {"allocated": 2})
    assert (can_place(kube, 3), can_place(kube, 2)) == (False, True)
    wait_for_view(cluster, "k1", "free", "ml/train", "free", "ml/train")
    assert cluster.ask("fit", "--gres", "gpu:3", status=1)["verdict"] == "busy"
    assert cluster.ask("fit", "--gres", "gpu:2")["fits"]
    assert cluster.ask("problems")["findings"] == []

    kube.patch(node.object, status={"allocatable": {GPU: "3"}})
    wait_for_view(cluster, "k1", "free", "ml/train", "unadvertised", "ml/train")
    assert "3 of its 4" in finding(cluster, "gpus-unadvertised")["message"]
    assert not can_place(kube, 2)
    kube.patch(node.object, status={"allocatable": {GPU: "4"}})

    kube.patch(node.object, spec={"unschedulable": True})
    eventually(lambda: free(cluster) == (0, 0, {"cordoned": 4}))
    assert "ready+cordoned" in cluster.cli("node", "k1").stdout and not can_place(kube, 1)
    kube.patch(node.object, spec={"unschedulable": None,
                                  "taints": [{"key": "repair", "effect": "NoSchedule"}]})
    eventually(lambda: free(cluster) == (0, 0, {"allocated": 2, "tainted": 2}))
    assert not can_place(kube, 1)
    kube.patch(node.object, spec={"taints": [{"key": "gpu-pool", "effect": "NoSchedule"}]})
    eventually(lambda: free(cluster)[0] == 2)
    assert can_place(kube, 2, tolerations=[{"key": "gpu-pool", "operator": "Exists"}])
    kube.set_ready(node.object, False)
    eventually(lambda: free(cluster) == (0, 0, {"not_ready": 4}))
    kube.set_ready(node.object, True)

    kube.delete(train, grace=300)
    wait_for_view(cluster, "k1", "free", "ml/train", "free", "ml/train")
    kube.set_phase(train, "Succeeded")  # Its entry stays in the checkpoint.
    timed_until_shown(cluster, "k1", *["free"] * 4)
    assert "allocation is unknown" not in aggregator.log


def test_pods_placed_by_dra_and_a_restart_of_the_api_server(kube, cluster):
    aggregator = cluster.aggregator(settings(kube))
    node = GpuNode(cluster, "k2", 4).start()
    kube.node("k2")
    extras = [{}, {}, {"allowMultipleAllocations": True},
              {"taints": [{"key": "example.org/xid", "effect": "NoSchedule"}]}]
    kube.slice("k2", [device(f"gpu-{3 - i}", {"uuid": uuid}, {"memory": "80Gi"}, **extras[i])
                      for i, uuid in enumerate(node.uuids)])
    wait_for_view(cluster, "k2", "free", "free", "free", "tainted")

    def pod_on(name, gpu, memory=None):
        selector = f"device.attributes['gpu.nvidia.com'].uuid == '{node.uuids[gpu]}'"
        return kube.pod(name, claims=[kube.claim(
            name, selector=selector, capacity=memory and {"memory": memory}, template=True)])

    whole = pod_on("whole", 1)
    kube.wait_until_bound(whole)
    timed_until_shown(cluster, "k2", "free", "default/whole", "free", "tainted")
    a, b = pod_on("a", 2, "30Gi"), pod_on("b", 2, "30Gi")
    assert kube.wait_until_bound(a) == kube.wait_until_bound(b) == "k2"
    placed = "free", "default/whole", "default/a:30 default/b:30", "tainted"
    timed_until_shown(cluster, "k2", *placed)
    eventually(lambda: on_cards(cluster, "k2")[1]["holders"][0].get("container") == "app")

    assert free(cluster)[:2] == (1, 20)
    for name, gpu, memory in ("too-much", 2, "21Gi"), ("taken", 1, None), ("tainted", 3, None):
        selector = f"device.attributes['gpu.nvidia.com'].uuid == '{node.uuids[gpu]}'"
        assert not can_place(kube, 0, claims=[kube.claim(
            name, selector=selector, capacity=memory and {"memory": memory})])
    rest, last = pod_on("rest", 2, "20Gi"), pod_on("last", 0)
    assert kube.wait_until_bound(rest) == kube.wait_until_bound(last) == "k2"
    eventually(lambda: free(cluster)[:2] == (0, 0))

    node.run(2, (4301, a, 10, 20), (4302, b, 25, 60))
    eventually(lambda: {
        each["pod"]: (each.get("busy_percent"), each.get("memory_bytes"))
        for each in on_cards(cluster, "k2")[2]["holders"]
    } == {"a": (20, 10 * GIB), "b": (60, 25 * GIB), "rest": (0, 0)})
    node.run(2)

    kube.stop_api_server()
    wait_for_view(cluster, "k2", *[UNKNOWN] * 4)
    assert free(cluster)[:2] == (0, 0) and finding(cluster, "kubernetes-unreachable")
    # What ends now, the aggregator does not see ending.
    aggregator.process.send_signal(signal.SIGSTOP)
    kube.start_api_server()
    kube.start_scheduler()
    for pod in rest, last, b:
        kube.delete(pod)
    aggregator.process.send_signal(signal.SIGCONT)
    wait_for_view(cluster, "k2", "free", "default/whole", "default/a:30", "tainted")
    assert free(cluster)[:2] == (1, 50) and not cluster.findings()


def test_taint_rules_keep_free_and_the_scheduler_off_the_same_devices(kube, cluster):
    cluster.aggregator(settings(kube, 'tolerations = ["tolerated"];'))
    nodes = {name: GpuNode(cluster, name, 2, uuid=f"GPU-{name}-{{}}".format).start()
             for name in ("k1", "k2")}
    for name, node in nodes.items():
        kube.node(name)
        kube.slice(name, [device(f"gpu-{i}", {"uuid": uuid}) for i, uuid in enumerate(node.uuids)])

    def rule(key="repair", effect="NoSchedule", **spec):
        return kube.create("DeviceTaintRule", f"rule-{len(kube.made)}",
                           spec=spec | {"taint": {"key": key, "effect": effect}})

    def wait_for_both(k1, k2):
        wait_for_view(cluster, "k1", *k1.split())
        wait_for_view(cluster, "k2", *k2.split())

    def claim_of(name, gpu):
        selector = f"device.attributes['gpu.nvidia.com'].uuid == '{nodes[name].uuids[gpu]}'"
        return [kube.claim(f"{name}-{gpu}", selector=selector)]

    rule(deviceSelector={"driver": "nic.example.org"})
    rule(deviceSelector={"pool": "k3"})
    rule(deviceSelector={"driver": DRIVER, "pool": "k1", "device": "gpu-1"})
    wait_for_both("free tainted", "free free")
    everywhere = rule(effect="NoExecute", deviceSelector={"device": "gpu-0"})
    wait_for_both("tainted tainted", "tainted free")
    assert kube.wait_until_bound(placed := kube.pod("placed", claims=claim_of("k2", 1))) == "k2"
    assert not any(can_place(kube, 0, claims=claim_of(*gpu)) for gpu in [("k2", 0), ("k1", 1)])
    kube.delete(placed)

    kube.patch(everywhere, spec={"deviceSelector": {"pool": "k2", "device": None}})
    wait_for_both("free tainted", "tainted tainted")
    rule("tolerated", deviceSelector={})
    kube.delete(everywhere)
    wait_for_both("free tainted", "free free")
    rule()
    wait_for_both("tainted tainted", "tainted tainted")
    assert not cluster.findings()


def test_slurm_kubernetes_and_a_lab_together(kube, cluster):
    site = Replay(cluster, {"n1": "gpu:2"}, "Name=gpu File=/dev/nvidia[0-1]")
    site.say_of_node("gpu:2", "gpu:1(IDX:0)", (7, "gpu:1(IDX:0)"))
    cluster.aggregator(
        settings(kube) + 'slurm = { interval = "300ms"; }; claim_nodes = "lab1";', "--slurm",
        env={"SLURM_CONF": str(site.folder / "slurm.conf"),
             "PATH": f"{site.folder}/bin:{os.environ['PATH']}"})
    site.start_agent("n1")
    (lab := Machine(cluster.folder / "machine-lab1")).amd("0000:03:00.0")
    lab.amd("0000:04:00.0")
    cluster.agent("lab1", lab)
    node = with_plugin(kube, cluster, "k1", 2)
    node.kubelet.allocate(kube.pod("serve", 1, namespace="web", nodeName="k1"), node.uuids[:1])
    wait_for_view(cluster, "k1", "web/serve", "free")
    wait_for_view(cluster, "n1", "free", "7")
    wait_for_view(cluster, "lab1", "free", "free")

    cluster.ask("claim", "--gres", "gpu")
    assert sorted(view(cluster, "lab1")) == ["claim", "free"]
    assert free(cluster) == (3, 0, {"allocated": 3})
    assert {"web", "u7"} < {row["user"] for row in cluster.ask("users")["users"]}
    assert "Kubernetes is the only" in cluster.cli("claim", "--gres", "gpu", "-w", "k1",
                                                   status=3).stderr
    assert cluster.ask("fit", "--gres", "gpu", "-N", "2", status=(1, 3))["fits"] == []
    assert cluster.findings() == {}

    # A device plug-in starts on the nodes of the other two.
    kube.node("lab1", {"amd.com/gpu": 2})
    kube.node("n1", {GPU: 2})
    Kubelet(site.nvml["n1"].machine).allocate(
        kube.pod("stray", 1, nodeName="n1"), [on_cards(cluster, "n1")[0]["device"]["uuid"]])
    wait_for_view(cluster, "n1", "default/stray", "7")
    assert finding(cluster, "node-in-two-schedulers")["nodes"] == "n1"
    assert finding(cluster, "claim-node-in-kubernetes")["nodes"] == "lab1"
    cluster.cli("claim", "--gres", "gpu", "-w", "lab1", status=3)
    assert sorted(view(cluster, "lab1")) == ["claim", "free"]


def test_credentials_and_the_servers_certificate(kube, make_cluster, tmp_path):
    with_token, with_certificate, deceived = (make_cluster() for _ in range(3))
    write(token := tmp_path / "token", account(kube, "first", READ))
    rotating = with_token.aggregator(settings(kube, token_file=token))
    rotating.wait_for_log("API server answers")
    second = account(kube, "second", READ)
    kube.delete(next(each for each in kube.made if each["kind"] == "ClusterRoleBinding"))
    assert "forbidden" in finding(with_token, "kubernetes-unreachable", "HTTP 403")["message"]
    write(token, second)
    rotating.wait_for_log("API server answers", 2)
    assert second not in rotating.log

    grant(kube, "by-certificate", READ, {"kind": "User", "name": "gpuroll"})
    certificate, key = kube.certificate("gpuroll", "/CN=gpuroll")
    with_certificate.aggregator(settings(kube, certificate_file=certificate, key_file=key)
                                ).wait_for_log("API server answers")

    unverified = deceived.aggregator(settings(kube, token_file=token, ca_file=certificate))
    finding(deceived, "kubernetes-unreachable", "certificate")
    assert "API server answers" not in unverified.log


def test_cordoning_follows_the_rules_of_draining(kube, cluster, tmp_path):
    write(token := tmp_path / "token", account(kube, "reader", READ))

    def configured(mode, cap):
        return settings(kube, f'cordon = "{mode}"; cordon_after = "0s"; uncordon_after = "0s"; '
                        f"cordons_per_hour = {cap};", token_file=token)

    def cordoned():
        return {each["metadata"]["name"] for each in kube.list("Node")
                if each["spec"].get("unschedulable")}

    def repair(node):
        node.nvml.set(0, {RATES: [0, 0]})
        cluster.control(node.name, "clear")
        eventually(lambda: view(cluster, node.name)[0] in ("free", "drained"))

    aggregator = cluster.aggregator(configured("dry-run", 5), "--insecure")
    k1, k2, k3 = (with_plugin(kube, cluster, name, 1) for name in ("k1", "k2", "k3"))
    cluster.wait_for_states("free", "free", "free")
    k1.nvml.set(0, {RATES: "!15"})
    aggregator.wait_for_log("dry run: would cordon k1: gpuroll: GPU 0 at 0000:10:00.0 is lost")
    assert cordoned() == set()

    write(cluster.config, configured("on", 5))
    aggregator.reload()
    assert "HTTP 403" in finding(cluster, "drain-failed", "could not be cordoned")["message"]

    aggregator.kill()
    write(token, account(kube, "patcher", READ + PATCH))
    kube.patch(k3.object, spec={"unschedulable": True})
    aggregator = cluster.aggregator(configured("on", 1), "--insecure")
    aggregator.wait_for_log("cordoned k1")
    eventually(lambda: "is lost" in cluster.ask("node", "k1")["kubernetes"].get("reason", ""))
    k2.nvml.set(0, {RATES: "!15"})
    assert finding(cluster, "drain-failed", "cordons_per_hour")["nodes"] == "k2"
    assert cordoned() == {"k1", "k3"}
    write(cluster.config, configured("on", 5))
    aggregator.reload()
    aggregator.wait_for_log("cordoned k2")

    # An admin takes k1 over, which leaves our annotation on it.
    aggregator.process.send_signal(signal.SIGSTOP)
    kube.kubectl("uncordon", "k1")
    kube.kubectl("cordon", "k1")
    aggregator.process.send_signal(signal.SIGCONT)
    repair(k1)
    repair(k2)
    aggregator.wait_for_log("uncordoned k2")
    assert cordoned() == {"k1", "k3"} and "uncordon k1" not in aggregator.log
    assert "gpuroll/cordon" not in kube.get(k2.object)["metadata"].get("annotations", {})


def test_only_the_leader_cordons(kube, make_cluster, tmp_path):
    write(token := tmp_path / "token", account(kube, "patcher", READ + PATCH))
    elected = Elected(make_cluster, tmp_path / "etcd")
    first, second = elected.heads
    try:
        for head in first, second:
            elected.daemons[head] = head.aggregator(elected.settings(lease="5s") + settings(
                kube, 'cordon = "on"; cordon_after = "0s";', token_file=token), "--insecure")
            elected.wait_for_leader(first)
        k1, k2 = nodes = [GpuNode(second, name, 1) for name in ("k1", "k2")]
        for node in nodes:
            kube.node(node.name, {GPU: 1})
            second.agent(node.name, node.machine, "--nvml", LIBRARY, "-a", first.address,
                         env=node.nvml.env)
        for head in first, second:
            head.wait_for_states("free", "free")

        k1.nvml.set(0, {RATES: "!15"})
        elected.daemons[first].wait_for_log("cordoned k1")
        eventually(lambda: "reason" in second.ask("node", "k1")["kubernetes"])
        assert "cordon" not in elected.daemons[second].log

        elected.daemons[first].process.send_signal(signal.SIGSTOP)
        k2.nvml.set(0, {RATES: "!15"})
        elected.daemons[second].wait_for_log("cordoned k2")
        assert second.ask("status")["leader"]["leading"]
        assert "did not" not in elected.daemons[second].log
    finally:
        elected.etcd.kill()


def test_a_claims_odd_parameters_spoil_nothing(kube, cluster):
    """The server keeps them as they were written, and Jansson refuses them."""
    odd = '{"\\u0000":"\\ud800","deep":%s}' % ("[" * 3000 + "]" * 3000)
    claim = json.dumps({"metadata": {"name": "odd"}, "spec": {"devices": {"config": [
        {"opaque": {"driver": DRIVER, "parameters": "ODD"}}]}}}).replace('"ODD"', odd)
    kube.kubectl("create", "--raw", collection("ResourceClaim", "default"), "-f", "-", stdin=claim)
    try:
        aggregator = cluster.aggregator(settings(kube))
        with_plugin(kube, cluster, "k1", 1)
        wait_for_view(cluster, "k1", "free")
        assert "unknown" not in aggregator.log
    finally:
        kube.request("DELETE", collection("ResourceClaim", "default") + "/odd")
