"""Two aggregators on one real etcd. test_failover_chaos.py has three members, and races."""

import json
import os
import shutil
import signal
import subprocess

import pytest
import zmq

from controller import Replay, node_line
from elected import COMPACTING, Elected
from etcd import Member
from fake_nvml import LIBRARY, RATES
from harness import ENV, FIXTURES, PATIENCE, command_line, eventually, run
from test_queue import Waiters


@pytest.fixture
def make(make_cluster, tmp_path):
    made = []

    def make_elected(**options):
        made.append(Elected(make_cluster, tmp_path / "etcd", **options))
        return made[-1]

    yield make_elected
    for each in made:
        each.etcd.kill()


@pytest.fixture
def both(make):
    (elected := make()).start_all()
    return elected


def ids(head):
    return [claim["id"] for claim in head.ask("claims")["claims"]]


def holders(head):
    return {h["claim"] for gpu in head.gpus() for h in gpu["holders"]}


def test_a_follower_shows_the_truth_and_names_the_leader(both, open_client, connect, pb):
    first, second = both.heads
    watch = second.watch("--json")
    claim = second.ask("claim", "--gres", "gpu:3", "--ttl", "1h")["claim"]  # It knows no other.
    both.wait_for_free(second, 13)
    assert holders(second) == holders(first) == {claim["id"]}
    assert second.ask("claims")["claims"][0]["expires_in_ms"] > 3_000_000
    assert [head.ask("status")["authority"] for head in both.heads] == [True, False]
    assert f"the leader is {first.ask('status')['aggregator']}" in second.cli("status").stdout

    (bare := connect(zmq.REQ, second.queries_endpoint)).send(
        pb.Request(release={"id": claim["id"]}).SerializeToString())
    refusal = pb.Reply.FromString(bare.recv())
    assert first.queries_endpoint == refusal.ask_leader.endpoint
    assert first.queries_endpoint in refusal.error.message

    open_client(second.address).release(claim["id"])
    both.wait_for_free(second, 16)
    eventually(lambda: '"cause":"released"' in watch.log)
    assert not second.findings() and not first.findings()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_all_that_was_promised_is_there_after_a_takeover(both, how):
    first, second = both.heads
    kept = both.claim("gpu:8", "--key", "k")
    gone = both.claim("gpu:1")
    both.cli("release", gone["id"])
    both.cli("disable", gone["places"][0]["ids"][0], "--reason", "fan")
    both.cli("silence", "nic-down", "-w", "n1", "--for", "1h", "--reason", "cable")
    both.daemons[first].process.send_signal(how)

    assert both.claim("gpu:8", "--key", "k")["id"] == kept["id"]
    assert second.ask("status")["authority"] and second.ask("free")["whole"] == 7
    assert (later := both.claim("gpu:7"))["fence"] > gone["fence"]
    assert [each["reason"] for each in second.ask("silences")["silences"]] == ["cable"]

    if how == signal.SIGSTOP:
        both.daemons[first].process.send_signal(signal.SIGCONT)
    else:
        both.daemons[first].process.wait()
        both.start(first)
    first.cli("claim", status=1)
    eventually(lambda: holders(first) == {kept["id"], later["id"]})
    assert not first.ask("status")["authority"]


def test_the_queue_keeps_its_order_and_a_follower_keeps_its_gpus(both):
    first, second = both.heads
    full = [both.claim("gpu:8", "--ttl", "1h"), both.claim("gpu:7", "--ttl", "1h")]
    waiters = Waiters(second)
    try:
        for note in "abc":
            waiters.start(note, "--gres", "gpu:8", "-a", both.addresses)
        both.wait_for_free(second, 0)
        both.daemons[first].kill()
        both.wait_for_leader(second)
        assert waiters.notes() == list("abc")
        both.cli("release", full[0]["id"])
        both.cli("release", waiters.granted("a")["id"])
        assert waiters.granted("b") and waiters.notes() == ["c"]
    finally:
        for process in waiters.processes.values():
            process.kill()
            process.communicate()


def test_run_and_the_python_client_never_notice(make, machine, open_client):
    both = make()
    first, second = both.heads
    for address in "0000:03:00.0", "0000:04:00.0":
        machine.amd(address)
    both.start(first)
    both.wait_for_leader(first)
    both.start(second)
    second.agent("n1", machine, "-a", first.address)
    both.wait_for_free(first, 2)
    job = subprocess.Popen(
        command_line("gpuroll", ["run", "-a", both.addresses, "--state-dir", second.folder / "n1",
                                 "--", "sh", "-c", "echo $GPUROLL_CLAIM; read line"]),
        env=ENV, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    running = job.stdout.readline().strip()
    with open_client(both.addresses).claim("gpu:1", ttl=1) as held:
        both.daemons[first].kill()
        both.wait_for_leader(second)
        assert ids(second) == [running, held.id]
        both.start(first)
        eventually(lambda: holders(first) == {running, held.id})
        both.daemons[second].kill()
        assert job.communicate("\n", timeout=PATIENCE) == ("", "") and job.returncode == 0
        assert ids(first) == [held.id] and not held.lost
    assert ids(first) == []


def test_without_a_quorum_nothing_is_granted_and_nothing_ends(both, open_client):
    claim = open_client(both.addresses).claim("gpu:2", ttl=2)
    eventually(lambda: all(holders(head) for head in both.heads))
    both.etcd.kill()
    for head in both.heads:
        eventually(lambda: "etcd-unreachable" in head.findings())
        both.wait_for_free(head, 0)
    claim.detach()
    refusal = both.cli("claim", status=3, timeout="3s").stderr
    assert "no aggregator leads: etcd has no quorum" in refusal and both.etcd.url in refusal
    assert "start gpuroll-aggregator" not in refusal
    for head in both.heads:
        assert holders(head) == {claim.id} and ids(head) == [claim.id]

    both.etcd.start()
    assert both.ask("renew", claim.id, "--ttl", "1h")["claim"]["fence"] == claim.fence
    for head in both.heads:
        both.wait_for_free(head, 14)
        assert not head.findings()


def test_claims_are_listed_by_the_leader_while_the_first_is_cut_off(make, open_client):
    both = make()
    first, second = both.heads
    side_door = f"http://{first.host}:12381"
    both.etcd.kill()
    both.etcd.flags = [*COMPACTING, "--listen-client-urls", f"{both.etcd.url},{side_door}"]
    both.etcd.start()
    first.aggregator(both.settings().replace(both.etcd.url, side_door))
    both.start(second)
    both.start_nodes()
    both.wait_for_free(first, 16)
    both.etcd.kill()
    both.etcd.flags = COMPACTING
    both.etcd.start()
    eventually(lambda: "etcd-unreachable" in first.findings())
    both.wait_for_leader(second)
    both.wait_for_free(second, 16)

    made = both.claim("gpu:1", "--ttl", "1h")["id"]
    assert ids(first) == [] and "it knows of no leader" in first.cli("status").stdout
    assert eventually(lambda: ids(both)) == [made]
    assert eventually(lambda: open_client(both.addresses).claims().claims)[0].id == made


def test_only_the_leader_drains(make):
    first, second = (elected := make()).heads
    site = Replay(second, {"n1": "gpu:1", "n2": "gpu:1"}, "Name=gpu File=/dev/nvidia0")
    site.say("".join(node_line(name, "gpu:1", "gpu:0") for name in site.nvml))
    for head in first, second:
        elected.daemons[head] = head.aggregator(
            elected.settings(lease="5s") +
            'slurm = { interval = "300ms"; drain = "on"; drain_after = "0s"; };',
            "--slurm", "--insecure", "--slurm-conf", site.folder / "slurm.conf",
            env={"PATH": f"{site.folder}/bin:{os.environ['PATH']}"})
        elected.wait_for_leader(first)
    for name, nvml in site.nvml.items():
        second.agent(name, nvml.machine, "--nvml", LIBRARY, "-a", first.address, env=nvml.env)
    for head in first, second:
        head.wait_for_states("free", "free")

    site.nvml["n1"].set(0, {RATES: "!15"})
    elected.daemons[first].wait_for_log("drained n1")
    second.wait_for_states("lost", "free")
    assert "drain" not in elected.daemons[second].log and len(site.updates) == 1

    elected.daemons[first].kill()
    site.nvml["n2"].set(0, {RATES: "!15"})
    elected.daemons[second].wait_for_log("drained n2")


def test_a_claim_is_one_commit_and_a_renewal_is_none(both):
    def commits():
        answer = json.loads(both.etcd.ctl("get", "--prefix", "/gpuroll/default/commits/", "-wjson"))
        return answer["kvs"][0]["version"]

    before, claim = commits(), both.claim("gpu:1")
    for _ in range(3):
        both.cli("renew", claim["id"])
    assert commits() == before + 1


def test_fences_rise_across_a_restore(both, tmp_path):
    old = both.claim("gpu:1", "--ttl", "2s")
    both.cli("renew", old["id"], "--ttl", "1h")
    both.etcd.ctl("snapshot", "save", tmp_path / "backup")
    both.cli("release", old["id"])
    lost = both.claim("gpu:2", "--ttl", "1h")
    eventually(lambda: holders(both.heads[1]) == {lost["id"]})
    both.etcd.restore(tmp_path / "backup")

    for head in both.heads:
        eventually(lambda: holders(head) == {old["id"]})
        eventually(lambda: "store-went-back" in head.findings())
    both.cli("claim", status=1)
    stored = both.etcd.ctl("get", "/gpuroll/default/records/fence/", "--print-value-only", raw=True)
    assert stored[0] == 0x10  # Field 2 of Stored, and then its varint.
    fence = 0
    for shift, byte in enumerate(stored[1:9]):
        fence |= (byte & 0x7f) << 7 * shift
    assert fence > lost["fence"]


def test_a_follower_shows_no_lost_claims_gpu_as_free_before_a_leader_is_back(make, tmp_path):
    both = make()
    first, second = both.heads
    first.aggregator(both.settings(lease="60s"))
    both.wait_for_leader(first)
    both.start(second)
    both.start_nodes()
    both.wait_for_free(first, 16)
    both.etcd.ctl("snapshot", "save", tmp_path / "backup")
    both.claim("gpu:2", "--ttl", "1h")
    both.wait_for_free(second, 14)
    first.daemons[0].kill()  # The backup has its lease, so nobody can lead for a minute.
    both.etcd.restore(tmp_path / "backup")
    eventually(lambda: not holders(second))
    assert second.ask("free")["whole"] == 0
    assert "store-went-back" in second.findings()


def test_endpoints_of_two_etcds_are_a_finding_and_the_loss_is_noticed(make, tmp_path):
    both = make()
    head = both.heads[0]
    other = Member(tmp_path / "other", both.heads[1].host, flags=COMPACTING)
    try:
        both.etcd.wait_until_ready()
        other.wait_until_ready()
        head.aggregator(f'etcd = {{ endpoints = ["{both.etcd.url}", "{other.url}"]; }};')
        both.node("n1", head)
        both.wait_for_free(head, 8)
        assert other.url in eventually(lambda: head.findings().get("etcd-split"))["message"]
        head.cli("claim", "--ttl", "1h")
        both.etcd.kill()
        eventually(lambda: "store-went-back" in head.findings())
    finally:
        other.kill()


def test_a_key_that_only_the_leader_refuses(make, keys, tmp_path, open_client):
    both = make()
    first, second = both.heads
    shutil.copytree(keys.folder, tmp_path / "old")
    keys.keygen("user1", "--role", "controller")
    first.flags, second.flags = ["--keys", tmp_path / "old"], keys.flags()
    both.start_all()
    eventually(lambda: second.ask("status")["leader"].get("name"))
    refusal = f"{first.queries_endpoint} has refused the key"
    assert refusal in second.cli("claim", "--identity", "user1", status=3).stderr
    with pytest.raises(Exception, match=refusal):
        open_client(second.address, keys=str(keys.folder), identity="user1").claim("gpu:1")


def test_clusters_share_an_etcd_and_are_no_joint_authority(make):
    both = make()
    for head, prefix in zip(both.heads, ("/a", "/a/d")):
        both.start(head, f'prefix = "{prefix}";')
        both.node(f"n{len(prefix)}", head)
        both.wait_for_free(head, 8)
        both.wait_for_leader(head)
    claims = [head.ask("claim")["claim"]["id"] for head in both.heads]
    assert [ids(head) for head in both.heads] == [[each] for each in claims]

    both.node("n5")
    for head in both.heads:
        eventually(lambda: "authority-doubled" in head.findings())
        head.cli("claim", "-w", "n5", status=3)


def test_an_agent_that_reports_to_one_aggregator_is_a_finding(both):
    both.node("n7", both.heads[1])
    assert eventually(lambda: both.heads[1].findings().get("no-failover"))["nodes"] == "n7"


def test_a_full_quota_and_no_compaction_are_findings(make):
    both = make(flags=["--quota-backend-bytes=1000000"])
    both.start_all()
    first = both.heads[0]
    claim = both.claim("gpu:1", "--ttl", "1h")
    assert "--auto-compaction" in eventually(
        lambda: first.findings().get("etcd-not-compacted"))["fix"]
    eventually(lambda: not both.etcd.ctl("put", "junk", stdin=b"x" * 200_000, check=False))
    assert "space exceeded" in both.cli("claim", status=3).stderr
    assert "defrag" in first.findings()["etcd-full"]["fix"]
    both.cli("renew", claim["id"])

    revision = json.loads(both.etcd.ctl("del", "junk", "-wjson"))["header"]["revision"]
    for command in ["compact", "--physical", str(revision)], ["defrag"], ["alarm", "disarm"]:
        both.etcd.ctl(*command)
    later = both.claim("gpu:1")
    eventually(lambda: not first.findings())
    eventually(lambda: holders(both.heads[1]) == {claim["id"], later["id"]})


def make_certificate(folder, name, subject, *more):
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:prime256v1", "-nodes", "-subj", subject, "-keyout",
                    f"{name}.key", "-out", f"{name}.crt", *more],
                   cwd=folder, check=True, capture_output=True)


def test_tls_and_etcds_own_users(make, tmp_path):
    both = make(scheme="https")
    head, etcd = both.heads[0], both.etcd
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make_certificate(tmp_path, "ca", "/CN=ca")
    make_certificate(tmp_path, "other", "/CN=other")
    make_certificate(tmp_path, "server", "/O=etcd", *signed,
                     "-addext", f"subjectAltName=IP:{head.host}")
    make_certificate(tmp_path, "client", "/O=gpuroll", *signed)
    etcd.kill()
    etcd.flags = [*COMPACTING, "--client-cert-auth", "--bcrypt-cost=4",
                  f"--trusted-ca-file={tmp_path}/ca.crt", f"--cert-file={tmp_path}/server.crt",
                  f"--key-file={tmp_path}/server.key"]
    etcd.client_flags = [f"--cacert={tmp_path}/ca.crt", f"--cert={tmp_path}/client.crt",
                         f"--key={tmp_path}/client.key"]
    etcd.start()
    etcd.wait_until_ready()
    for command in ("user add root:r", "user grant-role root root", "user add g:secret",
                    "role add g", "role grant-permission g --prefix readwrite /gpuroll/",
                    "user grant-role g g", "auth enable"):
        etcd.ctl(*command.split())

    def start(ca, certificate):
        both.start(head, f'ca_file = "{tmp_path}/{ca}.crt"; user = "g";'
                         f'password_file = "{tmp_path}/password";'
                         f'certificate_file = "{tmp_path}/{certificate}.crt";'
                         f'key_file = "{tmp_path}/{certificate}.key";')

    (tmp_path / "password").write_text("wrong\n")
    for ca, certificate in ("other", "client"), ("ca", "other"), ("ca", "missing"):
        start(ca, certificate)
        eventually(lambda: "etcd-certificate" in head.findings())
        assert both.daemons[head].stop() == 0
    start("ca", "client")
    eventually(lambda: "etcd-denied" in head.findings())
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    both.node("n1", head)
    both.wait_for_free(head, 8)
    claim = head.ask("claim")["claim"]

    etcd.kill()  # That ends its tokens.
    etcd.start()
    head.cli("release", claim["id"])
    eventually(lambda: not head.findings())
    assert "secret" not in both.daemons[head].log


def move(head, where, *args, status=0):
    return run("gpuroll-aggregator", "move-store", where, "-c", head.config, "--state-dir",
               head.folder, *args, status=status)


def test_a_store_moves_into_etcd_and_back(make, open_client):
    both = make()
    first, second = both.heads
    plain = "authority = true; sharing = ({ shard = 100; });"
    alone = first.aggregator(plain)
    both.start_nodes()
    both.wait_for_free(first, 16)
    client = open_client(first.address)
    made = []
    for _ in range(150):  # Over one transaction.
        (claim := client.claim("shard:1", ttl=3600)).detach()
        made.append(claim.id)
    first.cli("disable", "n2", "--reason", "fan")
    first.config.write_text(both.settings())
    assert "another aggregator uses" in move(first, "etcd", status=3).stderr
    assert alone.stop() == 0
    assert "move-store etcd" in run("gpuroll-aggregator", "-c", first.config, "--listen",
                                    first.address, "--state-dir", first.folder, status=3).stderr

    second.config.write_text(both.settings())
    assert "holds no store" in move(second, "etcd", status=3).stderr
    assert "holds no store" in move(first, "sqlite", status=3).stderr
    move(first, "etcd", "--check-config", status=2)
    assert "claims 150, disabled GPUs and silences 1" in move(first, "etcd").stdout
    assert "already holds" in move(first, "etcd", status=3).stderr
    both.start(second, others="sharing = ({ shard = 100; });")
    both.wait_for_leader(second)
    assert ids(second) == made
    eventually(lambda: "gpu-disabled" in second.findings())
    second.cli("release", made.pop())
    assert both.daemons[second].stop() == 0

    for _ in range(2):
        assert "claims 149" in move(first, "sqlite").stdout
    for where in "etcd", "sqlite":
        move(second, where, status=3)
    both.start(second)
    assert "move-store" in eventually(lambda: second.findings().get("etcd-unreadable"))["message"]
    alone = first.aggregator(plain)
    assert ids(first) == made
    eventually(lambda: "gpu-disabled" in first.findings())
    made.append(first.ask("claim", "--wait", "20s")["claim"]["id"])

    assert alone.stop() == 0 and both.daemons[second].stop() == 0
    first.config.write_text(both.settings())
    assert "claims 150" in move(first, "etcd").stdout


def test_format_1_opens_and_what_cannot_be_read_stops_all_claims(make):
    both = make(count=1)
    head = both.heads[0]
    both.etcd.wait_until_ready()
    for key, value in json.loads((FIXTURES / "etcd-format-1.json").read_text()).items():
        both.etcd.ctl("put", key, stdin=bytes.fromhex(value))
    both.start(head)
    both.start_nodes()
    both.wait_for_leader(head)
    assert [claim["note"] for claim in head.ask("claims")["claims"]] == ["kept"]
    assert [waiter["note"] for waiter in head.ask("queue")["waiting"]] == ["waiting"]
    assert [each["reason"] for each in head.ask("silences")["silences"]] == ["cable"]
    eventually(lambda: "gpu-disabled" in head.findings())

    for key, value, cause in (("records/claim/c1", "junk", "claim/c1"),
                              ("format", "2 what comes next", "newer gpuroll")):
        assert both.daemons[head].stop() == 0
        both.etcd.ctl("put", f"/gpuroll/default/{key}", value)
        both.start(head)
        assert cause in eventually(lambda: head.findings().get("etcd-unreadable"))["message"]
        assert cause in both.cli("claim", status=3, timeout="500ms").stderr
        assert head.ask("free", status=(0, 1))["whole"] == 0


@pytest.mark.parametrize("settings, cause", [
    ("etcd = {};", "endpoints"),
    ('etcd = { endpoints = ["e1:2379"]; };', "https://host:port"),
    ('etcd = { endpoints = ["http://127.0.0.1:1"]; lease = "2500ms"; };', "whole seconds"),
    ('etcd = { endpoints = ["http://127.0.0.1:1"]; user = "g"; };', "password_file"),
    ('etcd = { endpoints = ["http://127.0.0.1:1"]; advertise = "0.0.0.0"; };', "name this host"),
    ('etcd = { endpoints = ["http://127.0.0.1:1"]; }; authority = true;', "elected"),
    ('etcd = { endpoints = ["http://e1:2379"]; user = "g"; password_file = "p"; };', "https"),
])
def test_bad_settings(tmp_path, settings, cause):
    (path := tmp_path / "a.conf").write_text(settings)
    said = run("gpuroll-aggregator", "-c", path, "--check-config", status=2).stderr
    assert cause in said and str(path) in said
