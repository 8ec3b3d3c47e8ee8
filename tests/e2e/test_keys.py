"""Keys and roles."""

import importlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import zmq

from fake_nvml import COMPUTE, processes
from harness import BUILD, ENV, command_line, eventually, run
from machine import GIB, write
from test_claims import claim, held


@pytest.fixture
def secured(cluster, keys, machine):
    """An aggregator with keys. Commands use the admin's unless they name another."""
    machine.amd("0000:03:00.0")
    cluster.flags = keys.flags()
    return cluster.aggregator()


def refusal(cluster, identity, *args):
    return cluster.cli(*args, "--identity", identity, status=3).stderr


def test_each_role_does_its_own_and_no_more(cluster, keys, secured, machine):
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("free")
    cluster.cli("free", "--identity", "reader")
    cluster.watch("--identity", "reader")
    for command in ["claim", "--gres", "gpu"], ["release", "x"], ["renew", "x"]:
        assert "needs the role controller" in refusal(cluster, "reader", *command)
    for command in "forget", "disable", "enable":
        assert "needs the role admin" in refusal(cluster, "controller", command, "n1")
    assert "needs the role reader" in refusal(cluster, "agent", "gpus")
    assert cluster.ask("status")["requests_rejected"] == 7
    assert secured.log.count("rejected a request") == 1

    impostor = cluster.agent("n2", machine, "--identity", "controller")
    impostor.wait_for_log("has refused the key")
    assert "its role is controller" in secured.log and len(cluster.gpus()) == 1


def test_a_person_owns_their_claims(cluster, keys, secured, machine, tmp_path):
    home = {"XDG_CONFIG_HOME": str(tmp_path / "home")}
    keys.keygen("--personal", env=home)
    cluster.cli("status", env=home)
    cluster.start("gpuroll", "watch", "-a", cluster.address, ready="snapshot", env=home)
    assert "has the role reader" in cluster.cli("release", "x", status=3, env=home).stderr
    assert "has refused the key" in refusal(
        cluster, tmp_path / "home/gpuroll/user.key_secret", "status")
    keys.keygen("alice", "--role", "controller", "--public", tmp_path / "home/gpuroll/user.key")
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("free")

    wanted = ["claim", "--gres", "shard", "--key", "same", "--json"]
    own = json.loads(cluster.cli(*wanted, env=home).stdout)["claim"]
    other = claim(cluster, "shard", "--key", "same", "--identity", "controller")
    assert (own["owner"], other["owner"]) == ("alice", "controller")
    for command in "release", "renew":
        assert "belongs to alice" in refusal(cluster, "controller", command, own["id"])
    cluster.cli("release", own["id"], env=home)
    cluster.cli("release", other["id"])
    assert held(cluster) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_one_command_gives_an_account_its_key_and_one_takes_it_away(cluster, keys, secured):
    with tempfile.TemporaryDirectory() as folder:
        os.chown(home := Path(folder), 4242, 4242)
        write(passwd := keys.folder.parent / "passwd",
              f"alice:x:4242:4242::{home}:/bin/sh\nbob:x:4243:4243::{home}/bob:/bin/sh")

        def give(name, status=0):
            result = subprocess.run(
                ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"',
                 passwd, *command_line("gpuroll", ["keygen", name, "--personal", *keys.flags()])],
                env=ENV, capture_output=True, text=True)
            assert result.returncode == status, result.stderr
            return result.stdout + result.stderr

        def becomes(words):
            eventually(lambda: words in cluster.cli(
                "disable", "n1", status=3, env={"XDG_CONFIG_HOME": f"{home}/.config"}).stderr)

        give("alice")
        secret = home / ".config/gpuroll/user.key_secret"
        assert {path.stat().st_uid for path in home.rglob("*")} == {4242}
        assert secret.stat().st_mode & 0o777 == 0o600
        becomes("the key alice has the role controller")
        assert "exists already" in give("alice", status=2)
        keys.keygen("alice", "--revoke")
        becomes("the key reader has the role reader")
        assert f"found {secret}" in give("alice")
        becomes("the key alice has the role controller")
        assert "Permission denied" in give("bob", status=3)
        assert "no account" in give("carol", status=2)
        assert not (keys.folder / "allowed/bob.key").exists()


def test_a_folder_that_replaces_the_allowed_one_is_watched_too(cluster, keys, secured):
    allowed = keys.folder / "allowed"
    shutil.copytree(allowed, keys.folder / "new", ignore=shutil.ignore_patterns("reader.key"))
    allowed.rename(keys.folder / "old")
    (keys.folder / "new").rename(allowed)
    secured.wait_for_log("3 keys are allowed")
    keys.keygen("controller", "--revoke")
    secured.wait_for_log("2 keys are allowed")
    assert "has refused the key" in refusal(cluster, "controller", "status")


def test_a_bound_key_cannot_speak_for_another_node(cluster, keys, secured, machine):
    keys.keygen("rack", "--role", "agent", "-w", "n[1-2]")
    secured.reload()
    cluster.agent("n1", machine, "--identity", "rack", interval="2s")
    assert "was made for n[1-2]" in cluster.agent("n3", machine, "--identity", "rack").log
    secured.wait_for_log("the key rack may not speak for n3")
    assert [row["node"] for row in cluster.wait_for_gpus(1)] == ["n1"]
    cluster.cli("node", "n1", "--identity", "rack")
    refusal(cluster, "rack", "node", "n3")
    assert "has refused the key" in refusal(cluster, "rack", "watch")


def test_an_agent_hears_that_its_key_is_bound_to_others(cluster, keys, secured, machine):
    keys.keygen("rack", "--role", "agent", "-w", "n[1-2]")
    allowed = keys.folder / "allowed/rack.key"
    allowed.write_text(allowed.read_text().replace("n[1-2]", "n1"))
    secured.reload()
    rightful = cluster.agent("n2", machine, interval="2s")
    cluster.wait_for_gpus(1)
    cluster.agent("n2", machine, "--identity", "rack").wait_for_log("bound to other nodes")
    assert "refused" not in rightful.log


def test_a_public_key_keeps_its_nodes_and_has_one_name(keys, tmp_path):
    other = type(keys)(tmp_path / "other")
    other.keygen("rack", "--role", "agent", "-w", "g[01-16]")
    given = ["--role", "agent", "--public", other.folder / "allowed/rack.key"]
    keys.keygen("rack", *given)
    allowed = keys.folder / "allowed"
    assert "g[01-16]" in (allowed / "rack.key").read_text()
    assert "allowed already, as rack" in keys.keygen("again", *given, status=2).stderr
    shutil.copy(allowed / "rack.key", allowed / "twin.key")
    keys.keygen("rack", "--revoke")
    assert not {"rack.key", "twin.key"} & set(os.listdir(allowed))

    shutil.copy(other.folder / "aggregator.key", keys.folder)
    check = run("gpuroll-aggregator", "--check-config", *keys.flags(), status=2)
    assert "does not belong with" in check.stderr
    (keys.folder / "aggregator.key_secret").unlink()
    assert "without its secret" in keys.keygen(status=2).stderr


@pytest.mark.skipif(os.geteuid() != 0 and not os.environ.get("CI"), reason="mounting needs root")
@pytest.mark.parametrize("damage, cause", [
    ("chmod 0 /etc/gpuroll/keys", "Permission denied"),
    ("touch /etc/gpuroll/keys/aggregator.key_secret", "no public-key")])
def test_a_broken_folder_of_keys_is_not_taken_for_none(damage, cause):
    script = (f"mount -t tmpfs none /etc && mkdir -p /etc/gpuroll/keys && {damage} && "
              'exec setpriv --bounding-set -dac_override,-dac_read_search "$@"')
    result = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh",
         *command_line("gpuroll-aggregator", ["--check-config"])],
        env=ENV, capture_output=True, text=True)
    assert result.returncode == 2 and cause in result.stderr


def test_revoking_reaches_open_connections_and_allowing_lets_them_back(
        cluster, keys, secured, machine, pb, connect):
    agent, sim = cluster.agent("n1", machine, interval="400ms"), cluster.sim(
        "--nodes", 2, "--gpus", 1, interval="400ms"
    )
    cluster.wait_for_gpus(3)
    queries = connect(zmq.REQ, cluster.queries_endpoint, **keys.curve("reader"))
    stream = connect(zmq.SUB, cluster.stream_endpoint, **keys.curve("reader"))
    stream.subscribe(b"change/")
    admin, reader = cluster.watch(), cluster.watch("--identity", "reader")

    def ask():
        queries.send(pb.Request(status={}).SerializeToString())
        return pb.Reply.FromString(queries.recv())
    assert ask().HasField("status")

    shutil.copytree(keys.folder / "allowed", kept := keys.folder / "kept")
    write(keys.folder / "allowed/broken.key", "public-key = short")
    write(cluster.config, "a mistake that must not hold up the keys")
    # The reader goes first, since it may hear of all that happens while it is still allowed.
    (keys.folder / "allowed/reader.key").rename(keys.folder / "allowed/reader.key.disabled")
    secured.reload("keeping the old settings")
    assert "broken.key:1" in secured.log and "revoked" in ask().error.message
    snapshots = connect(zmq.REQ, cluster.queries_endpoint, **keys.curve("admin"))
    snapshots.send(pb.Request(snapshot={}).SerializeToString())
    revoked_at = pb.Reply.FromString(snapshots.recv()).snapshot.revision
    reader.wait_for_log("has refused the key")
    heard = len(reader.log)

    keys.keygen("agent", "--revoke")
    secured.reload("keeping the old settings")
    for daemon in agent, sim:
        daemon.wait_for_log("has refused the key")
    cluster.wait_for_states("stale", "stale", "stale")
    admin.wait_for_log("stale")
    assert revoked_at and "stale" not in reader.log[heard:]
    change = importlib.import_module("gpuroll_stream_pb2").Change
    while stream.poll(0):
        assert change.FromString(stream.recv_multipart()[1]).revision <= revoked_at

    shutil.copytree(kept, keys.folder / "allowed", dirs_exist_ok=True)
    secured.reload("keeping the old settings")
    cluster.wait_for_gpus(3)
    reader.wait_for_log("snapshot", 2)
    status = cluster.ask("status")
    assert status["keys_refused"] and status["connections_cut"] >= 3


def test_mismatched_sides_say_so(make_cluster, keys, machine, tmp_path):
    locked, open_one = make_cluster(), make_cluster()
    locked.aggregator("", *keys.flags())
    open_one.aggregator()
    foreign = type(keys)(tmp_path / "foreign")
    for command in "status", "watch":
        assert "name their folder with --keys" in locked.cli(command, status=3).stderr
        assert "it uses no keys" in open_one.cli(command, *keys.flags(), status=3).stderr
        assert (
            "is not the aggregator.key" in locked.cli(command, *foreign.flags(), status=3).stderr
        )
    locked.agent("n1", machine).wait_for_log("name their folder with --keys")
    assert locked.ask("status", *keys.flags())["nodes"] == 0
    locked.cli("status", env={"GPUROLL_KEYS": str(keys.folder)})


def test_a_peer_cannot_bring_its_own_identity(cluster, keys, secured, pb, connect):
    public, secret = zmq.curve_keypair()
    stranger = keys.curve("admin") | {"curve_publickey": public, "curve_secretkey": secret}
    socket = connect(zmq.DEALER, cluster.queries_endpoint, **stranger)
    socket.send(pb.Request(status={}).SerializeToString())
    secured.wait_for_log(f"refused the key {public.decode()}")
    assert not socket.poll(0)

    posing = connect(
        zmq.REQ,
        cluster.queries_endpoint,
        identity=keys.curve("admin")["curve_publickey"],
        **keys.curve("reader"),
    )
    posing.send(pb.Request(forget={"nodes": "n1"}).SerializeToString())
    assert pb.Reply.FromString(posing.recv()).error.code == pb.ERROR_CODE_REFUSED


def test_hidden_names(cluster, keys, nvml, pb, connect):
    nvml.add("0000:03:00.0", {COMPUTE: processes((4200, GIB))})
    nvml.add("0000:04:00.0")
    nvml.machine.process(
        4200, "secretprog", 4242, "0::/system.slice/slurmstepd.scope/job_7654321/step_0"
    )
    keys.keygen("alice", "--role", "controller")
    cluster.flags = keys.flags()
    cluster.aggregator("hide_names = true;")
    stream = connect(zmq.SUB, cluster.stream_endpoint, **keys.curve("reader"))
    stream.subscribe(b"")
    nvml.agent(cluster, interval="500ms")
    cluster.wait_for_states("occupied", "free")
    claim(cluster, "gpu", "--identity", "alice")
    nvml.set(1, {"DeviceGetUtilizationRates": "!15"})
    cluster.wait_for_states("occupied", "lost")

    def seen_by(identity):
        return "".join(
            cluster.cli(*command, "--json", "--identity", identity).stdout
            for command in (["gpus"], ["node", "n1"], ["claims"], ["problems"], ["events"])
        )
    published = b""
    while b"job-on-failed-gpu" not in published or b"sample/" not in published:
        published += b"".join(stream.recv_multipart())
    hidden, shown = seen_by("reader") + cluster.watch("--json").log, seen_by("controller")
    for name in "alice", "secretprog", "7654321", '"4242"':
        assert name in shown and name not in hidden and name.encode() not in published
    for command in ["users"], ["gpus", "-u", "alice"], ["claims", "-u", "alice"], ["job", "1"]:
        assert "hides users" in refusal(cluster, "reader", *command)

    keys.keygen("4242", "--role", "reader")
    cluster.daemons[0].reload()
    assert "secretprog" in seen_by("4242") and "alice" not in seen_by("4242")


def test_an_agents_own_subscribers_need_keys(cluster, keys, machine, connect):
    write(cluster.config, "")
    agent = cluster.start(
        "gpuroll-agent", "-c", cluster.config, "--publish", cluster.address, "--sysroot", machine,
        "--node", "reader", *keys.flags(), "--state-dir", cluster.folder, "--interval", "50ms",
        ready="reporting")
    socket = connect(zmq.SUB, cluster.reports_endpoint, **keys.curve("reader", "allowed/agent"))
    socket.subscribe(b"load/")
    assert socket.recv_multipart()[0] == b"load/reader/"
    keys.keygen("reader", "--revoke")
    agent.wait_for_log("refused the key")


def test_secrets_that_others_can_read_are_refused(keys):
    for name, program, args in (
        ("aggregator", "gpuroll-aggregator", ["--check-config"]),
        ("agent", "gpuroll-agent", ["--check-config"]),
        ("admin", "gpuroll", ["status"]),
    ):
        path = keys.folder / f"{name}.key_secret"
        assert path.stat().st_mode & 0o777 == 0o600
        path.chmod(0o640)
        assert f"{path}: others can read" in run(program, *keys.flags(), *args, status=2).stderr
    assert (keys.folder / "reader.key_secret").stat().st_mode & 0o777 == 0o644


def test_keygen_overwrites_nothing(keys):
    before = {path: path.read_bytes() for path in keys.folder.rglob("*.key*")}
    assert "already" in keys.keygen().stdout
    for args in (
        ["admin", "--role", "reader"],
        ["../x", "--role", "reader"],
        ["x", "--role", "root"],
        ["x"],
        ["x", "--role", "reader", "-w", "n1"],
        ["--revoke"],
        ["aggregator", "--role", "admin"],
        ["x", "--role", "reader", "--public", keys.folder / "admin.key_secret"],
    ):
        keys.keygen(*args, status=2)
    keys.keygen("nobody", "--revoke", status=1)
    assert {path: path.read_bytes() for path in keys.folder.rglob("*.key*")} == before


def test_keys_or_insecure_allow_other_addresses_and_draining(keys, tmp_path):
    write(tmp_path / "slurm.conf", "GresTypes=gpu")
    write(config := tmp_path / "drain.conf", 'slurm = { enabled = true; drain = "on"; };')
    write(http := tmp_path / "http.conf", 'http = "0.0.0.0:7613";')
    for args in (["--listen", "0.0.0.0"], ["-c", http],
                 ["-c", config, "--slurm-conf", tmp_path / "slurm.conf"]):
        check = ["gpuroll-aggregator", "--check-config", *args]
        assert "--insecure" in run(*check, status=2).stderr
        run(*check, "--insecure")
        run(*check, *keys.flags())


@pytest.mark.parametrize("program", ["gpuroll", "gpuroll-agent", "gpuroll-aggregator"])
def test_programs_are_hardened(program):
    headers = subprocess.check_output(["readelf", "-W", "-a", BUILD / "bin" / program], text=True)
    assert all(mark in headers for mark in ("GNU_RELRO", "NOW PIE", "__stack_chk_fail"))
    assert "RWE" not in headers
