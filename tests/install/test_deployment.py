"""The commands of docs/deployment.md, typed on its three machines: containers with systemd as
PID 1, on a network that leads nowhere else. The GPU is made up, and home folders are shared."""

import json
import os
import re
import subprocess
import uuid
from contextlib import ExitStack

import pytest

from harness import eventually
from machine import Machine
from roots import PACKAGES, ROOT, base_root, debian_packages, run_inside

SUITES = os.environ.get("GPUROLL_SUITES", "bookworm,trixie").split(",")
HOSTS = "head", "g1", "login"
DAEMONS = {"head": "gpuroll-aggregator", "g1": "gpuroll-agent"}

# Docker mounts the cgroups read-only: version 1's tree for systemd, or version 2's only one.
BOOT = """
mount -o remount,bind,rw /sys/fs/cgroup/systemd || mount -o remount,bind,rw /sys/fs/cgroup
exec /sbin/init
"""
# What the page takes for granted: a user, and root's ssh from one machine to the others.
PREPARE = """
id user1 || useradd --create-home user1
[ -e /root/.ssh/id_ed25519 ] || ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
echo 'StrictHostKeyChecking accept-new' >/root/.ssh/config
apt-get update -qq
apt-get install -qq --no-install-recommends rpm
apt-get install -qq --download-only /packages/*.deb
rm /packages/*.deb
"""


def docker(*args, **options):
    return subprocess.check_output(["docker", *map(str, args)], text=True, **options)


def commands_under(heading):
    """The user, host and command of each prompt in that section of the page."""
    page = (ROOT / "docs/deployment.md").read_text()
    section = re.search(rf"(?ms)^#+ {heading}\n(.*?)^#+ ", page)[1]
    commands = re.findall(r"(?m)^ *(\w+)@(\w+)\$ (.*)", section)
    assert commands
    return commands


@pytest.fixture(scope="module", params=SUITES)
def system(request):
    """An image in which apt has downloaded, but not installed, what the packages depend on."""
    root, debs = base_root(request.param), debian_packages(request.param)
    (root / "packages").mkdir(exist_ok=True)
    subprocess.run(["cp", *debs.glob("*.deb"), root / "packages"], check=True)
    run_inside(root, PREPARE)
    image = f"gpuroll-install-test:{uuid.uuid4().hex[:8]}"
    with subprocess.Popen(["tar", "-C", root, "-c", "."], stdout=subprocess.PIPE) as tar:
        docker("import", "-", image, stdin=tar.stdout)
    yield image, debs
    docker("rmi", image)


class Site:
    def __init__(self, cleanup, image, packages, machine):
        self.name = f"gpuroll-{uuid.uuid4().hex[:8]}"
        docker("network", "create", "--internal", self.name)
        cleanup.callback(docker, "network", "rm", self.name)
        docker("volume", "create", self.name)
        cleanup.callback(docker, "volume", "rm", self.name)
        for host in HOSTS:
            gpu = ["-v", f"{machine}/sys/bus/pci:/sys/bus/pci:ro"] if host == "g1" else []
            docker("create", "-t", "--name", f"{self.name}-{host}", "--hostname", host,
                   "--network", self.name, "--network-alias", host, "--cgroupns", "private",
                   "--cap-add", "SYS_ADMIN", "-e", "container=docker", "--tmpfs", "/run",
                   "--tmpfs", "/run/lock", "-v", f"{packages}:/packages:ro",
                   "-v", f"{self.name}:/home", *gpu, image, "sh", "-c", BOOT)
            cleanup.callback(docker, "rm", "-f", f"{self.name}-{host}")
            docker("start", f"{self.name}-{host}")
        for host in HOSTS:
            eventually(lambda: self.attempt("root", host, "systemctl is-system-running --wait")
                       .stdout.strip() in ("running", "degraded"))

    def attempt(self, user, host, command):
        """Answers yes if the command asks."""
        return subprocess.run(
            ["docker", "exec", "-i", "-u", user, "-w", "/packages", f"{self.name}-{host}",
             "bash", "-lc", command],
            input="y\n", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)

    def type(self, user, host, command, status=0):
        result = self.attempt(user, host, command)
        print(f"{user}@{host}$ {command}\n{result.stdout}")
        assert result.returncode == status, self.attempt("root", host, "journalctl -n 40").stdout
        return result.stdout

    def follow(self, heading):
        return [self.type(*command) for command in commands_under(heading)]

    def unit(self, host, name):
        return self.type("root", host, f"systemctl show --value -p {name} {DAEMONS[host]}").strip()


def install(site, kind):
    if kind != "RPMs":
        site.follow(kind)
        return
    # Debian's glibc is not in rpm's database, so dnf would refuse. rpm runs the same scripts.
    for user, host, command in commands_under(kind):
        site.type(user, host, command.replace("dnf install", "rpm -i --nodeps"))


def check_reload(site, host, line):
    """`line` is a sound setting that needs a restart."""
    daemon = DAEMONS[host]
    settings = f"/etc/gpuroll/{daemon.removeprefix('gpuroll-')}.conf"
    for refused, why in ("nonsense = 1;", "nonsense"), (line, "restart"):
        site.type("root", host, f"echo '{refused}' >>{settings}")
        site.type("root", host, f"systemctl reload {daemon}", status=1)
        eventually(lambda: re.search(f"keeps its old settings: .*{why}",
                                     site.type("root", host, f"systemctl status -l {daemon}")))
        site.type("root", host, f"sed -i '$d' {settings} && systemctl reload {daemon}")


@pytest.mark.parametrize("kind", ["Debian packages", "RPMs", "The tarball"])
def test_the_page_gives_a_working_cluster(system, kind, tmp_path):
    image, debs = system
    machine = Machine(tmp_path / "g1")
    machine.amd("0000:01:00.0", under="../bus/pci/root")  # So that one mount has all its files.
    with ExitStack() as cleanup:
        site = Site(cleanup, image, debs if kind == "Debian packages" else PACKAGES, machine)
        install(site, kind)
        assert [site.unit(host, "ActiveState") for host in DAEMONS] == ["inactive"] * 2

        assert re.search(r"(?m)^instinct_mi210 +64G +1 .* g1$", site.follow("A cluster")[-1])
        started = [site.unit(host, "MainPID") for host in DAEMONS]
        site.follow("Change a setting")
        site.type("user1", "login", "gpuroll fit --gres shard:4 --wait 1m")
        site.follow("Let users claim GPUs")
        claims = json.loads(site.type("root", "login", "gpuroll claims --json"))["claims"]
        assert [claim["owner"] for claim in claims] == ["user1"]
        site.type("user1", "login", "gpuroll claim --gres shard:1", status=3)

        check_reload(site, "head", 'http = "127.0.0.1:7700";')
        check_reload(site, "g1", 'publish = "127.0.0.1:7700";')
        for host, daemon in DAEMONS.items():
            pinged = site.unit(host, "WatchdogTimestampMonotonic")
            eventually(lambda: site.unit(host, "WatchdogTimestampMonotonic") != pinged)
            assert "SIGNALS" in site.type("root", host, f"man {daemon}")
        assert [site.unit(host, "MainPID") for host in DAEMONS] == started

        if kind != "The tarball":
            remove = "rpm -e" if kind == "RPMs" else "apt remove"
            site.type("root", "head", f"{remove} gpuroll-aggregator")
            assert site.unit("head", "ActiveState") == "inactive"
            site.type("root", "head", "ls /etc/gpuroll/keys/aggregator.key_secret")
