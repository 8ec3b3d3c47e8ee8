"""The tarball and the RPMs' contents, each in a root that has nothing else but glibc 2.28."""

import http.server
import json
import os
import pty
import re
import shutil
import socket
import ssl
import subprocess
import threading
import urllib.request

import pytest

from fake_nvml import RATES, FakeNvml
from harness import PATIENCE, PORT, Cluster, eventually
from machine import Machine, write
from roots import CACHE, PACKAGES, ROOT, inside

COMPILER = CACHE / "compiler/bin/x86_64-conda-linux-gnu-gcc"
GLIBC = CACHE / "compiler/x86_64-conda-linux-gnu/sysroot/lib64"
GLIBC_FILES = ("ld-linux-x86-64.so.2 libc.so.6 libdl.so.2 libm.so.6 libnss_files.so.2 "
               "libpthread.so.0 libresolv.so.2 librt.so.1 libutil.so.1")
UNSHARE = shutil.which("unshare")


def unpack_tarball(root):
    [tarball] = PACKAGES.glob("*.tar.gz")
    (root / "any where").mkdir()
    subprocess.run(["tar", "-xf", tarball, "-C", root / "any where", "--strip-components=1"],
                   check=True)
    return "/any where"


def unpack_rpms(root):
    subprocess.run(["rpm", "--root", root, "-i", "--nodeps", "--noscripts",
                    *PACKAGES.glob("*.rpm")], check=True)
    return "/usr"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    for folder in "lib64", "proc", "dev", "tmp":
        (root / folder).mkdir(parents=True)
    for name in GLIBC_FILES.split():
        shutil.copy(GLIBC / name, root / "lib64")
    write(root / "etc/passwd", "root:x:0:0::/root:/bin/sh")
    shutil.copytree("/lib/terminfo", root / "lib/terminfo")
    assert "version 2.28." in subprocess.check_output(inside(root, "/lib64/libc.so.6"), text=True)
    return root


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path / "cluster")
    yield cluster
    cluster.close()


def screen_of(command, expected):
    """Runs the command on a terminal until it has drawn `expected`."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {
            "TERM": "xterm", "LINES": "40", "COLUMNS": "160"}) as program:
        os.close(theirs)
        drawn = bytearray()
        try:
            eventually(lambda: drawn.extend(os.read(ours, 65536)) or expected in drawn)
        finally:
            print(drawn)
            program.terminate()
    os.close(ours)


@pytest.mark.parametrize("unpack", [unpack_tarball, unpack_rpms])
def test_an_aggregator_an_agent_and_the_command_run(root, cluster, unpack):
    prefix = unpack(root)

    def line(program, *args):
        return inside(root, f"{prefix}/bin/{program}", *args)

    def start(program, *args, ready, env=None):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.bind("")
            systemd.settimeout(PATIENCE)
            notify = {"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()}
            cluster.start(UNSHARE, *line(program, *args)[1:], ready=ready, env=notify | (env or {}))
            assert systemd.recv(100) == b"READY=1"

    def ask(*args):
        return subprocess.check_output(line("gpuroll", *args, "-a", cluster.address), text=True)

    nvml = FakeNvml(Machine(root / "machine"), root / "nvml-script")
    nvml.add("0000:01:00.0")
    nvml.add("0000:02:00.0", {RATES: [73, 0]})
    subprocess.run([COMPILER, "-shared", "-fPIC", "-D_GNU_SOURCE", "-pthread",
                    "-o", root / "nvml.so", *(ROOT / "tests/fake_nvml").glob("*.c")], check=True)

    subprocess.run(line("gpuroll-aggregator", "keygen"), check=True)
    start("gpuroll-aggregator", "--listen", cluster.address, "--state-dir", "/tmp/head",
          ready="taking reports")
    start("gpuroll-agent", "-a", cluster.address, "--node", "g1", "--sysroot", "/machine",
          "--nvml", "/nvml.so", ready="reporting as", env={"FAKE_NVML": "/nvml-script"})

    eventually(lambda: re.search(r"(?m)^nvidia_h100 +80G +1 .* g1$", ask("free")))
    gpus = json.loads(ask("gpus", "--json"))["gpus"]
    assert [gpu["load"]["busy_percent"] for gpu in gpus] == [0, 73]

    subprocess.run([COMPILER, ROOT / "client/examples/controller/controller.c", "-o", root / "own",
                    f"-I{root}{prefix}/include", f"-L{root}{prefix}/lib64", "-lgpuroll",
                    f"-Wl,-rpath,{prefix}/lib64"], check=True)
    assert "free GPUs: 1" in subprocess.check_output(
        inside(root, "/own", "gpu:1", cluster.address), text=True, timeout=PATIENCE)

    assert json.loads(ask("claim", "--gres", "gpu:1", "--json"))["claim"]["id"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{cluster.host}:{PORT + 3}/metrics", timeout=PATIENCE) as metrics:
        assert b'"g1"' in metrics.read()
    screen_of(line("gpuroll", "top", "-a", cluster.address), b"g1")


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)


@pytest.fixture
def tls_server(cluster, tmp_path):
    """Gives its URL and its certificate, which it has signed itself."""
    certificate, key = tmp_path / "server.crt", tmp_path / "server.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=api",
                    "-addext", f"subjectAltName=IP:{cluster.host}", "-out", certificate,
                    "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with http.server.HTTPServer((cluster.host, 0), Refusing) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield f"https://{cluster.host}:{server.server_port}", certificate
        server.shutdown()


@pytest.mark.parametrize("store, said", [
    ("etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "403"),
    ("etc/ssl/certs/ca-certificates.crt", "403"),
    ("etc/ssl/ca-bundle.pem", "403"),
    ("elsewhere.pem", "trust anchors|certificate"),
])
def test_the_bundled_libcurl_trusts_the_systems_authorities(root, cluster, tls_server, store, said):
    url, certificate = tls_server
    write(root / store, certificate.read_bytes())
    write(root / "settings", f'kubernetes = {{ server = "{url}"; }};')
    cluster.start(UNSHARE, *inside(
        root, f"{unpack_tarball(root)}/bin/gpuroll-aggregator", "-c", "/settings", "--listen",
        cluster.address, "--state-dir", "/tmp/head")[1:], ready="taking reports")
    problems = inside(root, "/any where/bin/gpuroll", "problems", "-a", cluster.address, "--json")

    def trouble():
        return json.loads(subprocess.check_output(problems)).get("findings", [{}])[0].get("message")
    eventually(lambda: re.search(said, (trouble() or "").replace(url, "")))


def test_the_rpms_need_only_glibc_and_offer_none_of_their_libraries():
    packages = sorted(PACKAGES.glob("*.rpm"))
    assert len(packages) == 4

    def libraries(query):
        return set(re.findall(r"(?m)^(\S+?\.so[.\d]*)\((.*?)\)", subprocess.check_output(
            ["rpm", "-qp", query, *packages], text=True)))
    needed = libraries("--requires")
    assert {name for name, _ in needed} <= set(GLIBC_FILES.split())
    assert 17 <= max(int(version.split(".")[1]) for _, version in needed if version) <= 28
    assert {name for name, _ in libraries("--provides")} == {"libgpuroll.so.1"}


def test_the_libraries_come_with_their_licences(root):
    licences = root / unpack_rpms(root)[1:] / "share/licenses/gpuroll-agent"
    assert "Mozilla Public License" in (licences / "zeromq/LICENSE").read_text()
    assert "LESSER GENERAL PUBLIC" in (licences / "libconfig/COPYING.LIB").read_text()
    assert "czmq" in (licences / "NOTICES").read_text()
    assert "curl" not in (licences / "NOTICES").read_text()
    aggregators = licences.with_name("gpuroll-aggregator")
    assert "Daniel Stenberg" in (aggregators / "libcurl/COPYING").read_text()
    assert "Apache License" in (aggregators / "openssl/LICENSE.txt").read_text()
