"""What is installed beside the programs, and the packages that `./dev package` has built."""

import gzip
import os
import re
import socket
import subprocess
from fnmatch import fnmatch

import pytest

from harness import BUILD, ENV, PATIENCE, ROOT, run

PROGRAMS = {
    "gpuroll": "client",
    "gpuroll-sim": "client",
    "gpuroll-agent": "agent",
    "gpuroll-aggregator": "aggregator",
}


@pytest.fixture(scope="module")
def packages():
    found = {path.name.split("_")[0]: path for path in (ROOT / "build/package").glob("*.deb")}
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run ./dev package first")
    return found


def test_the_packages_run_with_no_checkout(packages, tmp_path, cluster):
    assert set(packages) == {"gpuroll-agent", "gpuroll-aggregator", "gpuroll-client", "libgpuroll1"}
    for path in packages.values():
        subprocess.run(["dpkg-deb", "-x", path, tmp_path], check=True)
    usr = tmp_path / "usr"
    for program, component in PROGRAMS.items():
        page = gzip.decompress(next(usr.glob(f"share/man/*/{program}.?.gz")).read_bytes()).decode()
        assert {"OPTIONS", "ENVIRONMENT", "FILES", "EXIT STATUS"} <= set(
            re.findall(r'(?m)^\.SH "?([A-Z ]+)', page))
        for name, section in re.findall(r"(?m)^\.BR (gpuroll\S*) \((\d)\)", page):
            assert (usr / f"share/man/man{section}/{name}.{section}.gz").exists()
        assert (usr / "share/bash-completion/completions" / program).exists()
        control = subprocess.check_output(
            ["dpkg-deb", "-I", packages[f"gpuroll-{component}"], "control", "conffiles"], text=True
        )
        assert "libprotobuf-c1" in control and f"/etc/gpuroll/{component}.conf" in control
    assert (usr / "share/gpuroll/proto/gpuroll.proto").exists() and (
        usr / "include/gpuroll.h"
    ).exists()

    cluster.start(
        usr / "bin/gpuroll-aggregator",
        "-c",
        tmp_path / "etc/gpuroll/aggregator.conf",
        "--listen",
        cluster.address,
        "--state-dir",
        cluster.folder,
        ready="taking reports",
    )
    cluster.start(usr / "bin/gpuroll-sim", "-a", cluster.address, "--busy", 0, ready="simulating")
    subprocess.run(
        [usr / "bin/gpuroll", "fit", "-a", cluster.address, "--gres", "gpu", "--wait", "20s"],
        env=ENV,
        check=True,
    )


@pytest.mark.parametrize("component", ["agent", "aggregator", "client"])
def test_each_package_installs_by_itself(packages, tmp_path, component):
    package = packages[f"gpuroll-{component}"]
    assert b"gpuroll" not in subprocess.check_output(["dpkg-deb", "-f", package, "Depends"])
    subprocess.run(["dpkg-deb", "-x", package, tmp_path], check=True)
    assert (tmp_path / "etc/gpuroll/keys").is_dir()
    for program in (name for name in PROGRAMS if PROGRAMS[name] == component):
        run(tmp_path / "usr/bin" / program, "--version")


def test_the_installed_manuals_links_lead_somewhere(packages, tmp_path):
    subprocess.run(["dpkg-deb", "-x", packages["gpuroll-client"], tmp_path], check=True)
    targets = [page.parent / link for page in tmp_path.rglob("*.md")
               for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert tmp_path / "usr/share/doc/gpuroll/docs/../conf/agent.conf" in targets
    assert [target for target in targets if not target.exists()] == []


def test_systemd_accepts_the_units(tmp_path):
    for daemon in "agent", "aggregator":
        text = (ROOT / f"conf/gpuroll-{daemon}.service").read_text()
        unit = tmp_path / f"gpuroll-{daemon}.service"
        unit.write_text(re.sub("(?m)^(Exec.*=)gpuroll", rf"\1{BUILD}/bin/gpuroll", text))
        result = subprocess.run(
            ["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True
        )
        assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


def agent_unit(key):
    """The words of every line of the agent's unit that sets `key`."""
    text = (ROOT / "conf/gpuroll-agent.service").read_text()
    return " ".join(re.findall(rf"(?m)^{key}=(.*)", text)).split()


def test_the_agents_unit_waits_for_nvidia_and_keeps_its_state():
    assert {"modprobe@nvidia.service", "nvidia-persistenced.service",
            "nvidia-fabricmanager.service"} <= set(agent_unit("After"))
    assert agent_unit("StateDirectory") == ["gpuroll"]
    # Each of these closes /dev/nvidia* or /dev/kmsg, or moves the state folder.
    assert not agent_unit("(?:PrivateDevices|ProtectClock|ProtectKernelLogs|DeviceAllow|"
                          "DevicePolicy|DynamicUser)")
    assert "CAP_SYSLOG" in agent_unit("CapabilityBoundingSet")
    assert {"mknod", "mknodat"} <= set(agent_unit("SystemCallFilter"))


def test_the_agents_capabilities_let_nvml_make_device_files(tmp_path):
    def make(name, *prefix):
        """Does what NVML does for a file that belongs to a group."""
        return subprocess.run(
            [*prefix, "sh", "-c", "mknod $0 c 195 255 && chmod 660 $0 && chown 0:44 $0", name],
            cwd=tmp_path, capture_output=True).returncode == 0
    if not make("unconfined"):
        pytest.skip("device files cannot be made here")
    allowed = "".join(f",+{name[4:].lower()}" for name in agent_unit("CapabilityBoundingSet"))
    assert not make("denied", "setpriv", "--inh-caps=-all", "--bounding-set=-all")
    assert make("nvidiactl", "setpriv", "--inh-caps=-all", f"--bounding-set=-all{allowed}")


def test_the_daemons_say_that_they_are_ready_and_alive(cluster, machine):
    for start in cluster.aggregator, lambda env: cluster.agent(
        "n1", machine, interval="1h", env=env
    ):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.bind("")
            systemd.settimeout(PATIENCE)
            start(
                env={
                    "NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode(),
                    "WATCHDOG_USEC": "300000",
                }
            )
            assert [systemd.recv(100) for _ in range(4)] == [b"READY=1"] + [b"WATCHDOG=1"] * 3


@pytest.mark.parametrize(
    "words, expected",
    [
        (["gpuroll", "fre"], ["free", "freq"]),
        (["gpuroll", "gres", ""], ["generate", "list", "merge"]),
        (["gpuroll", "fit", "--ne"], ["--near"]),
        (["gpuroll", "fit", "--gres", ""], []),
        (["gpuroll-agent", "-c", "conf/ag"], ["conf/agent.conf", "conf/aggregator.conf"]),
        (["gpuroll-agent", "pa"], ["pause"]),
    ],
)
def test_bash_completion(words, expected):
    script = ('source packaging/completion.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1));'
              '_gpuroll "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"')
    assert (
        sorted(
            subprocess.check_output(
                ["bash", "-c", script, "bash", *words],
                cwd=ROOT,
                text=True,
                env=ENV | {"PATH": f"{BUILD}/bin:{ENV['PATH']}"},
            ).split()
        )
        == expected
    )


def test_the_container_build_is_given_all_that_is_installed():
    scripts = "".join(path.read_text() for path in BUILD.rglob("cmake_install.cmake"))
    needed = set(re.findall(rf'"{re.escape(str(ROOT))}/(?!build)([^/"]+)', scripts))
    assert {"conf", "proto"} <= needed
    for pattern in (ROOT / ".dockerignore").read_text().split():
        assert not [name for name in needed if fnmatch(name, pattern)]


def test_the_aggregator_makes_keys_with_no_client(cluster, tmp_path):
    cluster.flags = ["--keys", tmp_path / "keys"]
    run("gpuroll-aggregator", "keygen", *cluster.flags)
    run("gpuroll-aggregator", "keygen", "rack1", "--role", "agent", "-w", "sim0001", *cluster.flags)
    cluster.aggregator()
    cluster.sim("--nodes", 2, "--gpus", 1, "--identity", "rack1")
    assert [gpu["node"] for gpu in cluster.wait_for_gpus(1)] == ["sim0001"]
