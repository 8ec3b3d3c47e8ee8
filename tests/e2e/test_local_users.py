"""Without keys, a caller on this machine is the user that the kernel names."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import zmq

from harness import BUILD, ENV, PORT, Daemon, eventually

NOBODY = 65534
AS_NOBODY = [shutil.which("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def public():
    """A folder that any user can reach, with copies of the programs."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for program in "gpuroll", "gpuroll-sim":
            shutil.copy(BUILD / "bin" / program, folder)
        yield Path(folder)


@pytest.fixture
def nobody(cluster, public):
    """Runs `gpuroll` as the user nobody, and gives its JSON or its error."""
    def ask(*args, status=0, address=cluster.address):
        result = subprocess.run(
            [*AS_NOBODY, public / "gpuroll", *args, "-a", address, "--timeout", "20s", "--json"],
            env=ENV, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr if status else json.loads(result.stdout)
    return ask


def test_a_user_changes_only_their_own_claims(cluster, pair, nobody):
    roots = cluster.ask("claim", "--gres", "gpu")["claim"]
    for command in "release", "renew":
        assert "belongs to root" in nobody(command, roots["id"], status=3)
    for command in "disable", "enable", "forget":
        assert "the user nobody has the role controller" in nobody(command, "n1", status=3)
    own = nobody("claim", "--gres", "gpu")["claim"]
    assert own["owner"] == "nobody" and len(nobody("claims")["claims"]) == 2
    nobody("renew", own["id"])
    nobody("release", own["id"])
    cluster.cli("release", nobody("claim", "--gres", "gpu")["claim"]["id"])
    cluster.wait_for_states("allocated", "free")


def test_nobody_runs_under_another_users_claim(cluster, pair, public, nobody):
    def run_under(claim, *user):
        result = subprocess.run(
            [*user, public / "gpuroll", "run", "-a", cluster.address, "--timeout", "20s", "--node",
             "n1", "--state-dir", public, "--claim", claim["id"], "--", "echo", "ran"],
            env=ENV, capture_output=True, text=True)
        return result.returncode, result.stdout or result.stderr.split(" ", 3)[-1]

    roots, own = (ask("claim", "--gres", "gpu")["claim"] for ask in (cluster.ask, nobody))
    assert run_under(own, *AS_NOBODY) == run_under(roots) == (0, "ran\n")
    assert run_under(roots, *AS_NOBODY) == (3, "belongs to root, not to nobody\n")
    assert run_under(own) == (3, "belongs to nobody, not to root\n")


@pytest.mark.parametrize("transport", ["ipv6", "ipc"])
def test_the_user_is_known_on_each_transport(cluster, public, nobody, transport):
    endpoint = (f"ipc://{public}/queries" if transport == "ipc"
                else f"tcp://[::1]:{PORT + 100 + os.getpid() % 10000}")
    cluster.config.write_text(f'queries_endpoint = "{endpoint}"; listen = "{cluster.address}";')
    cluster.start("gpuroll-aggregator", "-c", cluster.config, "--state-dir", cluster.folder,
                  ready="taking reports")
    if transport == "ipc":
        (public / "queries").chmod(0o777)
    assert "the user nobody" in nobody("forget", "n1", status=3, address=endpoint)


def test_an_agent_of_another_user_is_refused_and_told_why(cluster, pair, public):
    cluster.daemons.append(sim := Daemon(
        AS_NOBODY[0], [*AS_NOBODY[1:], public / "gpuroll-sim", "-a", cluster.address, "--nodes", 1,
                       "--interval", "100ms"], cluster.folder / "sim.log"))
    sim.wait_for_log("only root and the aggregator's own user may report")
    assert "the user nobody may not report" in pair.aggregator.log
    before = cluster.ask("status")
    taken = before["reports_received"] - before["reports_rejected"]
    eventually(lambda: (s := cluster.ask("status"))["reports_received"] - s["reports_rejected"]
               > taken)
    assert before["nodes"] == 1


def test_events_say_who_did_what(cluster, pair, nobody):
    cluster.cli("release", nobody("claim", "--gres", "gpu")["claim"]["id"])
    for command in "disable", "enable", "forget":
        cluster.cli(command, "n1")
    events = [event for event in cluster.ask("events")["events"] if "by" in event]
    assert all(event["message"].endswith(" by " + event["by"]) for event in events)
    assert list(dict.fromkeys(" ".join(event["message"].split()[-3:]) for event in events)) == [
        "made by nobody", "released by root", "disabled by root", "enabled by root",
        "forgotten by root"]


def test_people_see_only_their_own_names_where_names_are_hidden(cluster, machine, nobody):
    machine.amd("0000:03:00.0")
    machine.amd("0000:04:00.0")
    cluster.aggregator("hide_names = true;")
    cluster.agent("n1", machine)
    cluster.wait_for_states("free", "free")
    other = cluster.ask("claim", "--gres", "gpu")["claim"]["id"]
    assert "hides users" in nobody("users", status=3)
    own = nobody("claim", "--gres", "gpu")["claim"]["id"]
    for command in (["gpus"], ["claims"], ["users"], ["job", own], ["gpus", "-u", "nobody"],
                    ["claims", "-u", "nobody"]):
        text = json.dumps(nobody(*command))
        assert '"nobody"' in text and '"root"' not in text, command
    eventually(lambda: [job["job"] for job in nobody("idle", "--for", "1ms")["jobs"]] == [own])
    for command in ["job", other], ["gpus", "-u", "root"], ["users", "-u", "nobody,root"]:
        assert "hides users" in nobody(*command, status=3)
    assert "root" not in nobody("release", other, status=3)
    assert "root" not in cluster.cli("events").stdout


def test_callers_who_knock_during_the_start_are_known(cluster, pb, connect):
    """Handshakes on the first socket begin while the aggregator still opens the others."""
    for _ in range(100):
        connect(zmq.PUB, cluster.reports_endpoint, reconnect_ivl=1)
    for _ in range(5):
        caller = connect(zmq.REQ, cluster.queries_endpoint, reconnect_ivl=1)
        caller.send(pb.Request(forget={"stale": True}).SerializeToString())
        aggregator = cluster.aggregator()
        assert pb.Reply.FromString(caller.recv()).HasField("forget"), "only an admin may forget"
        assert aggregator.stop() == 0, aggregator.log
