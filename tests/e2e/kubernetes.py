"""A real control plane, on the loopback of a private network: conda-forge's API server, scheduler
and controller manager, with Debian's etcd. It has no kubelet, so a pod is bound but stays Pending
until a test says otherwise. kubelet.py writes what a node would have."""

import http.client
import json
import os
import ssl
import subprocess
import time
from contextlib import contextmanager

import pytest

import etcd
import network
from harness import PATIENCE, eventually
from kubelet import GPU
from machine import write

PROGRAMS = etcd.PROGRAMS.parents[2] / "kubernetes" / "bin"
HOST, PORT = "127.0.0.1", 6443
ADMIN_TOKEN = "admin-token"
START_PATIENCE = 6 * PATIENCE
GATES = "--feature-gates=DRAConsumableCapacity=true,DRADeviceTaints=true"
DRIVER = "gpu.nvidia.com"
DRA, RBAC = "resource.k8s.io/v1", "rbac.authorization.k8s.io/v1"
# Each kind's version, the name of its collection, and whether that is in a namespace.
KINDS = {
    "ClusterRole": (RBAC, "clusterroles", False),
    "ClusterRoleBinding": (RBAC, "clusterrolebindings", False),
    "DeviceClass": (DRA, "deviceclasses", False),
    "DeviceTaintRule": ("resource.k8s.io/v1alpha3", "devicetaintrules", False),
    "Namespace": ("v1", "namespaces", False),
    "Node": ("v1", "nodes", False),
    "Pod": ("v1", "pods", True),
    "ResourceClaim": (DRA, "resourceclaims", True),
    "ResourceClaimTemplate": (DRA, "resourceclaimtemplates", True),
    "ResourceSlice": (DRA, "resourceslices", False),
    "ServiceAccount": ("v1", "serviceaccounts", True),
}


def need_kubernetes():
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not all((PROGRAMS / name).exists() for name in ("kube-apiserver", "kubectl")):
        give_up(f"Kubernetes is not in {PROGRAMS}; ./dev test fetches it where it has micromamba")
    if os.geteuid() != 0:
        give_up("a private network for Kubernetes needs root")
    etcd.need_etcd()


def collection(kind, namespace=None):
    version, name, namespaced = KINDS[kind]
    within = f"/namespaces/{namespace}" if namespaced and namespace else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{within}/{name}"


def path_of(thing):
    metadata = thing["metadata"]
    return f"{collection(thing['kind'], metadata.get('namespace'))}/{metadata['name']}"


def device(name, attributes, capacity=None, **fields):
    """For a slice. `fields` are such as allowMultipleAllocations and taints."""
    types = {str: "string", int: "int", bool: "bool"}
    return {"name": name,
            "attributes": {key: {types[type(value)]: value} for key, value in attributes.items()},
            "capacity": {key: {"value": value} for key, value in (capacity or {}).items()}} | fields


def openssl(*args):
    subprocess.run(["openssl", *args], check=True, capture_output=True)


class ControlPlane:
    """Objects are the API server's JSON. Only a thread that is `inside` can reach it, and so can
    what that thread starts."""

    def __init__(self, folder):
        self.folder, self.url = folder, f"https://{HOST}:{PORT}"
        self.ca_file, self.token_file = folder / "ca.crt", folder / "admin.token"
        self.kubeconfig = folder / "kubeconfig"
        self.processes, self.etcd, self.made = {}, None, []
        outside = network.current()
        try:
            network.check(network.LIBC.unshare(network.CLONE_NEWNET))
            self.space = network.current()
            network.enter(outside)
        finally:
            os.close(outside)

    @contextmanager
    def inside(self):
        outside = network.current()
        network.enter(self.space)
        try:
            yield self
        finally:
            network.enter(outside)
            os.close(outside)

    def certificate(self, name, subject, *extensions):
        """Returns the files of a certificate that the cluster's authority signs, and of its key. A
        client's `subject` is "/CN=USER/O=GROUP"."""
        files = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        signed = [] if name == "ca" else ["-CA", self.ca_file, "-CAkey", self.folder / "ca.key",
                                          "-addext", "basicConstraints=CA:FALSE"]
        openssl("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                "-subj", subject, "-out", files[0], "-keyout", files[1], *signed,
                *(word for each in extensions for word in ("-addext", each)))
        return files

    def start(self):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        self.etcd = etcd.Member(self.folder, HOST, flags=["--unsafe-no-fsync"])
        self.certificate("ca", "/CN=test authority")
        self.certificate("server", "/CN=kube-apiserver",
                         f"subjectAltName=IP:{HOST},DNS:localhost,DNS:kubernetes.default.svc")
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        openssl("ecparam", "-genkey", "-noout", "-name", "prime256v1",
                "-out", self.folder / "accounts.key")
        write(self.token_file, ADMIN_TOKEN)
        write(self.folder / "tokens.csv", f"{ADMIN_TOKEN},admin,1,system:masters")
        write(self.kubeconfig, json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {
                "server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": "admin", "user": {"token": ADMIN_TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}]}))
        self.start_api_server()

    def run(self, program, *flags):
        with open(self.folder / f"{program}.log", "a") as log:
            self.processes[program] = subprocess.Popen(
                [PROGRAMS / program, GATES, *flags], cwd=self.folder, stdout=log, stderr=log)

    def start_api_server(self, dra=True):
        """Without `dra` it serves no ResourceSlices or ResourceClaims, as before 1.34."""
        # With the gate for taints but without v1alpha3, the scheduler places nothing.
        versions = "resource.k8s.io/v1alpha3=true" if dra else f"{DRA}=false"
        self.run("kube-apiserver", f"--etcd-servers={self.etcd.url}", f"--bind-address={HOST}",
                 f"--advertise-address={HOST}", f"--secure-port={PORT}",
                 "--tls-cert-file=server.crt", "--tls-private-key-file=server.key",
                 "--client-ca-file=ca.crt", "--token-auth-file=tokens.csv",
                 "--authorization-mode=RBAC", "--endpoint-reconciler-type=none",
                 "--service-cluster-ip-range=127.1.0.0/24", "--allow-privileged",
                 "--service-account-issuer=https://localhost",
                 "--service-account-key-file=accounts.key",
                 "--service-account-signing-key-file=accounts.key", f"--runtime-config={versions}",
                 "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
        self.dra = dra
        deadline = time.monotonic() + START_PATIENCE
        while not self.is_ready():
            alive = self.processes["kube-apiserver"].poll() is None
            assert alive and time.monotonic() < deadline, (
                (self.folder / "kube-apiserver.log").read_text()[-4000:])
            time.sleep(0.2)

    def is_ready(self):
        try:
            return all(self.request("GET", path)[0] == 200
                       for path in ("/readyz", "/api/v1/namespaces/default"))
        except (OSError, http.client.HTTPException):
            return False

    def start_scheduler(self):
        """The first pod does this, since many tests need none."""
        client = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        if "kube-scheduler" not in self.processes:
            self.run("kube-scheduler", *client)
            self.run("kube-controller-manager", *client, "--controllers=resourceclaim-controller")

    def stop_api_server(self):
        """The scheduler goes too, since it would take up to half a minute to find the next."""
        while self.processes:
            process = self.processes.popitem()[1]
            process.kill()
            process.wait()

    def restart_api_server(self, dra=True):
        self.stop_api_server()
        self.start_api_server(dra)

    def clear(self):
        """Undoes what a test has done, but for its namespaces."""
        if "kube-apiserver" not in self.processes or not self.dra:
            self.restart_api_server()
        pods, others = self.list("Pod"), self.made[::-1]
        for thing in pods + others:
            self.delete(thing, missing_ok=True)
        for claim in self.list("ResourceClaim"):
            self.delete(claim, missing_ok=True)
            self.request("PATCH", path_of(claim), {"metadata": {"finalizers": None}})
        self.made.clear()

    def close(self):
        self.stop_api_server()
        if self.etcd:
            self.etcd.kill()
        os.close(self.space)

    def request(self, method, path, body=None, token=ADMIN_TOKEN):
        """The status and the body. A PATCH is a merge patch."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        connection = http.client.HTTPSConnection(HOST, PORT, context=self.tls, timeout=PATIENCE)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), {
                "Authorization": f"Bearer {token}", "Content-Type": f"application/{kind}"})
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def call(self, method, path, body=None):
        status, text = self.request(method, path, body)
        assert status < 300, text
        return json.loads(text)

    def kubectl(self, *args, stdin=None):
        result = subprocess.run(
            [PROGRAMS / "kubectl", f"--kubeconfig={self.kubeconfig}",
             f"--cache-dir={self.folder}/cache", *args],
            input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE)
        assert result.returncode == 0 and not result.stderr, result.stderr
        return result.stdout

    def create(self, kind, name, namespace="default", metadata=None, **fields):
        metadata = {"name": name} | (metadata or {})
        if KINDS[kind][2] and namespace != "default":
            self.request("POST", collection("Namespace"), {"metadata": {"name": namespace}})
        self.made.append(self.call("POST", collection(kind, namespace), {
            "apiVersion": KINDS[kind][0], "kind": kind, "metadata": metadata} | fields))
        return self.made[-1]

    def list(self, kind):
        return [item | {"kind": kind} for item in self.call("GET", collection(kind))["items"]]

    def get(self, thing):
        return self.call("GET", path_of(thing))

    def patch(self, thing, **fields):
        """`status` must be patched by itself."""
        return self.call("PATCH", path_of(thing) + "/status" * ("status" in fields), fields)

    def delete(self, thing, grace=0, missing_ok=False):
        """With a `grace` in seconds, a bound pod stays as terminating until it is deleted again."""
        status, text = self.request("DELETE", path_of(thing), {"gracePeriodSeconds": grace})
        assert status < 300 or (missing_ok and status == 404), text

    def node(self, name, resources=None, labels=None, ready=True, **spec):
        """`resources` is such as {GPU: 2}, and `spec` such as unschedulable and taints."""
        capacity = {key: str(value) for key, value in (
            {"cpu": 64, "memory": "512Gi", "pods": 110} | (resources or {})).items()}
        return self.create(
            "Node", name, metadata={"labels": {"kubernetes.io/hostname": name} | (labels or {})},
            spec=spec, status={"capacity": capacity, "allocatable": capacity,
                               "conditions": [{"type": "Ready", "status": str(ready)}]})

    def set_ready(self, node, ready):
        return self.patch(node, status={"conditions": [{"type": "Ready", "status": str(ready)}]})

    def pod(self, name, gpus=0, resource=GPU, claims=(), namespace="default", metadata=None,
            **spec):
        """It has the container "app". `claims` are ResourceClaims or their templates. The scheduler
        places it, unless `spec` has a nodeName."""
        if "nodeName" not in spec:
            self.start_scheduler()
        uses = [{"name": f"c{i}", f"r{claim['kind'][1:]}Name": claim["metadata"]["name"]}
                for i, claim in enumerate(claims)]
        container = {"name": "app", "image": "none", "resources": {
            "limits": {resource: str(gpus)} if gpus else {},
            "claims": [{"name": use["name"]} for use in uses]}}
        return self.create("Pod", name, namespace, metadata,
                           spec={"containers": [container], "resourceClaims": uses} | spec)

    def placement(self, pod):
        """Waits for the scheduler's verdict. Returns the node's name, or None if none will do."""
        self.start_scheduler()

        def judged():
            now = self.get(pod)
            refused = any(each.get("reason") == "Unschedulable"
                          for each in now["status"].get("conditions", []))
            return (refused or "nodeName" in now["spec"]) and now
        return eventually(judged)["spec"].get("nodeName")

    def wait_until_bound(self, pod):
        """Returns the node's name. Unlike `placement`, it outwaits a refusal."""
        self.start_scheduler()
        return eventually(lambda: self.get(pod)["spec"].get("nodeName"))

    def set_phase(self, pod, phase, **status):
        """Running, Succeeded or Failed, as the kubelet would."""
        return self.patch(pod, status={"phase": phase} | status)

    def slice(self, node, devices, driver=DRIVER, name=None):
        """A pool of one slice, named after the node. The driver gets a DeviceClass of its name."""
        if f"{collection('DeviceClass')}/{driver}" not in map(path_of, self.made):
            self.create("DeviceClass", driver, spec={
                "selectors": [{"cel": {"expression": f"device.driver == '{driver}'"}}]})
        return self.create("ResourceSlice", name or f"{node}-{driver}", spec={
            "driver": driver, "nodeName": node, "devices": devices,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1}})

    def claim(self, name, count=1, selector=None, capacity=None, driver=DRIVER,
              namespace="default", template=False, **request):
        """`selector` is in CEL, and `capacity` asks for a share: {"memory": "30Gi"}."""
        request |= {"deviceClassName": driver, "count": count}
        if selector:
            request["selectors"] = [{"cel": {"expression": selector}}]
        if capacity:
            request["capacity"] = {"requests": capacity}
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}
        if template:
            return self.create("ResourceClaimTemplate", name, namespace, spec={"spec": spec})
        return self.create("ResourceClaim", name, namespace, spec=spec)

    def allocated(self, claim):
        """The names of the devices that it has."""
        allocation = self.get(claim)["status"].get("allocation", {})
        return [result["device"] for result in allocation.get("devices", {}).get("results", [])]

    def token_of(self, account):
        """A new token of a ServiceAccount."""
        return self.call("POST", f"{path_of(account)}/token", {"spec": {}})["status"]["token"]

    def may(self, token, verb, resource, group=""):
        status, text = self.request(
            "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            {"spec": {"resourceAttributes": {"verb": verb, "resource": resource, "group": group}}},
            token)
        return status < 300 and json.loads(text)["status"]["allowed"]
