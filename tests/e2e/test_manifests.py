"""conf/kubernetes, deployed on a real API server by the commands of docs/kubernetes.md."""

import json
import os
import re
import shutil
import subprocess
import textwrap
from contextlib import closing
from http.client import HTTPConnection

import pytest

from fake_nvml import LIBRARY, RATES, RECOVERY
from harness import BUILD, ENV, PATIENCE, ROOT, eventually, run
from kubelet import GPU, Kubelet
from kubernetes import PROGRAMS, device
from machine import nvidia_uuid, write
from pod_runner import Pod

UNSHARE = shutil.which("unshare")
APPS = "/apis/apps/v1/namespaces/gpuroll"
READING = {(resource, verb) for verb in ("list", "watch")
           for resource in ("nodes", "pods", "resourceclaims", "resourceslices",
                            "devicetaintrules")}


def block_with(words):
    page = (ROOT / "docs/kubernetes.md").read_text()
    [block] = [each for each in re.findall(r"(?s)```\w*\n(.*?) *```", page) if words in each]
    return textwrap.dedent(block).replace("REGISTRY", "registry.invalid")


class Site:
    def __init__(self, kube, home):
        self.kube, self.home = kube, home
        shutil.copytree(ROOT / "conf/kubernetes", home / "conf/kubernetes")
        self.configure()
        self.type(block_with("kubectl apply"))

    def configure(self, settings="", cordon=False):
        overlay = block_with("resources:").replace("#", "" if cordon else "#")
        write(self.home / "site/kustomization.yaml", overlay)
        write(self.home / "site/aggregator.conf", settings)

    def type(self, script):
        result = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], cwd=self.home, capture_output=True,
            text=True, timeout=4 * PATIENCE, env=ENV | {
                "HOME": str(self.home), "KUBECONFIG": str(self.kube.kubeconfig),
                "PATH": f"{BUILD}/bin:{PROGRAMS}:{os.environ['PATH']}"})
        assert result.returncode == 0 and not result.stderr, result.stderr
        return result.stdout

    def owner(self, name):
        kind = "daemonsets" if name == "agent" else "statefulsets"
        return self.kube.call("GET", f"{APPS}/{kind}/gpuroll-{name}")


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    with control_plane.inside():
        return Site(control_plane, tmp_path_factory.mktemp("home"))


class Deployed:
    """The two pods, on the node n1.example with three GPUs."""

    def __init__(self, site, cluster, nvml):
        self.cluster, self.node = cluster, "n1.example"
        for bus in 1, 2, 3:
            nvml.add(f"0000:0{bus}:00.0", {RATES: [0, 0]})
        driver = nvml.machine.root / "run/nvidia/driver/usr/lib/x86_64-linux-gnu"
        driver.mkdir(parents=True)
        shutil.copy(LIBRARY, driver / "libnvidia-ml.so.580.65.06")
        (driver / "libnvidia-ml.so.1").symlink_to("libnvidia-ml.so.580.65.06")
        self.aggregator, self.agent = (
            Pod(site.kube, site.owner(name), cluster.folder / name, nvml.machine, self.node)
            for name in ("aggregator", "agent"))
        self.agent.mounts.append((nvml.path.parent, "/fake", False))
        self.daemon = self.start_aggregator()
        cluster.start(UNSHARE, *self.agent.command(), ready="reporting as",
                      env={"FAKE_NVML": f"/fake/{nvml.path.name}"})
        self.keys = site.home / "gpuroll-keys"

    def start_aggregator(self):
        return self.cluster.start(UNSHARE, *self.aggregator.command(), ready="taking reports")

    def ask(self, *args):
        """As `kubectl exec` does."""
        return json.loads(run(UNSHARE, *self.aggregator.command(
            "gpuroll", *args, "--json", "--timeout", "20s")).stdout)

    def wait_for_states(self, *states):
        eventually(lambda: tuple(
            gpu.get("reason", gpu["state"]) for gpu in self.ask("gpus")["gpus"]) == states)

    def rights(self, kube):
        """Beyond those that every user has."""
        status, text = kube.request(
            "POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
            {"spec": {"namespace": "gpuroll"}}, self.aggregator.token)
        return {(resource, verb) for rule in json.loads(text)["status"]["resourceRules"]
                for resource in rule["resources"] for verb in rule["verbs"]
                if not resource.startswith("selfsubject")}


def test_the_server_accepts_the_manifests_and_their_pods(kube, site):
    said = site.type("kubectl apply --dry-run=server --validate=strict -k conf/kubernetes/base")
    assert said.count("(server dry run)") == len(said.splitlines()) == 9

    kube.create("Namespace", "strict",
                metadata={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}})

    def admit(name, namespace):
        owner = site.owner(name)["spec"]
        spec = owner["template"]["spec"]
        assert spec["containers"][0]["image"] == "registry.invalid/gpuroll:0.1.0"
        spec["volumes"] += [each["metadata"] | {"persistentVolumeClaim": {"claimName": "c"}}
                            for each in owner.get("volumeClaimTemplates", [])]
        return kube.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All",
                            {"metadata": {"name": name}, "spec": spec})[0]
    assert admit("aggregator", "strict") == admit("agent", "gpuroll") == 201
    assert admit("agent", "strict") == 403


def test_the_pods_work_with_just_their_rights(kube, site, cluster, nvml):
    pods = Deployed(site, cluster, nvml)
    assert pods.rights(kube) == READING
    (kubelet := Kubelet(nvml.machine)).register(map(nvidia_uuid, (0, 1)))
    kube.node(pods.node, {GPU: 2})
    kube.slice(pods.node, [device("gpu-2", {"uuid": nvidia_uuid(2)})])
    pods.wait_for_states("free", "free", "free")
    assert [gpu["load"]["busy_percent"] for gpu in pods.ask("gpus")["gpus"]] == [0, 0, 0]

    kubelet.allocate(kube.pod("counted", 1, nodeName=pods.node), [nvidia_uuid(1)])
    kube.wait_until_bound(kube.pod("claiming", claims=[kube.claim("one")]))
    pods.wait_for_states("free", "allocated", "allocated")
    assert not pods.ask("problems").get("findings")

    probe = pods.aggregator.container["readinessProbe"]["httpGet"]
    [port] = [each["containerPort"] for each in pods.aggregator.container["ports"]
              if each["name"] == probe["port"]]
    with closing(HTTPConnection("127.0.0.2", port, timeout=PATIENCE)) as connection:
        connection.request("GET", probe["path"])
        assert connection.getresponse().status == 200

    site.type("cd ~/gpuroll-keys; gpuroll keygen late --role reader --keys .\n"
              + block_with("kubectl replace"))
    pods.aggregator.update_volumes()
    eventually(lambda: run("gpuroll", "status", "--keys", pods.keys, "--identity", "late",
                           status=(0, 3)).returncode == 0)

    assert pods.daemon.stop() == 0
    assert "warning" not in pods.daemon.log
    pods.start_aggregator()
    pods.wait_for_states("free", "allocated", "allocated")


def test_cordoning_needs_only_its_component(kube, site, cluster, nvml):
    site.configure('kubernetes = { cordon = "on"; cordon_after = "0s"; };', cordon=True)
    site.type("kubectl apply -k site")
    try:
        pods = Deployed(site, cluster, nvml)
        eventually(lambda: pods.rights(kube) == READING | {("nodes", "patch")})
        Kubelet(nvml.machine).register(map(nvidia_uuid, range(3)))
        node = kube.node(pods.node, {GPU: 3})
        pods.wait_for_states("free", "free", "free")
        nvml.set(0, {RECOVERY: 1})
        eventually(lambda: kube.get(node)["spec"].get("unschedulable"))
    finally:
        site.configure()
        site.type("kubectl apply -k site")
