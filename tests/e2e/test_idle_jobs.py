"""What follows from an idle job: the stream's events, Alertmanager's mail, and cancel_idle.py."""

import email
import json
import re
import socketserver
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from harness import BUILD, ENV, PORT, ROOT, eventually
from peers import REPORTS, Peers, devices
from test_usage import HOUR_MS, api

WORKING = {"busy_percent": 90, "idle_ms": 0}
UNKNOWN = {}


def idle_for(hours):
    return {"busy_percent": 0, "idle_ms": int(hours * HOUR_MS)}


@pytest.fixture
def report(cluster, pb, connect):
    """Reports simulated nodes, each as a list of (job, load), and waits until that is taken in."""
    peers, sent = [], {}

    def send(**nodes):
        if not peers:
            peers.append(Peers(cluster, pb, connect))
            peers.append(peers[0].open(REPORTS))
        for node, gpus in nodes.items():
            sent[node] = sent.get(node, 0) + 1
            peers[1].send_multipart(
                peers[0].inventory(node, devices=devices(len(gpus)), simulated=True))
            peers[1].send_multipart(peers[0].load(node, sequence=sent[node], gpus=[
                load | {"simulated_holder": {"job": job, "user": "user1", "held_ms": 9 * HOUR_MS}}
                for job, load in gpus]))
        eventually(lambda: peers[0].status().reports_received >= 2 * sum(sent.values()))
    return send


def told(cluster):
    return [(event["kind"], event.get("job"), event["node"])
            for event in api(cluster, "events")["events"] if event["kind"] in ("idle", "working")]


def test_the_stream_tells_of_the_jobs_that_idle_lists(cluster, report):
    def until_told(count, **nodes):
        eventually(lambda: report(**nodes) or len(told(cluster)) >= count)
        return told(cluster)

    cluster.aggregator("")
    watcher = cluster.watch("--json")
    # Job 2 works on its other node, job 3 is not idle for long enough, and job 4 is not all seen.
    n1 = [("1", idle_for(2)), ("2", idle_for(2)), ("3", idle_for(0.9)), ("4", idle_for(2))]
    n2 = [("1", idle_for(3)), ("2", WORKING), ("3", idle_for(2)), ("4", UNKNOWN)]
    report(n2=n2, n1=n1)
    assert until_told(1, n1=n1, n2=n2) == [("idle", "1", "n1")]
    assert [job["job"] for job in cluster.ask("idle")["jobs"]] == ["1"]
    watcher.wait_for_log("job 1 (user1) has been idle for 2h00m on n[1-2]")
    [event] = [event for line in watcher.log.splitlines()
               for event in json.loads(line).get("events", []) if event["kind"] == "idle"]
    assert (event["user"], event["idle_ms"], event["simulated"]) == ("user1", 2 * HOUR_MS, True)

    # Neither an unknown load nor an agent that counts from 0 again is work. Job 3 shows that a scan
    # has seen them.
    n1[0], n2[0], n1[2] = ("1", UNKNOWN), ("1", idle_for(0)), ("3", idle_for(1))
    assert until_told(2, n1=n1, n2=n2)[1:] == [("idle", "3", "n1")]

    n2[0] = ("1", {"busy_percent": 0, "idle_ms": 0, "engines": [{"busy_percent": 5}]})
    assert until_told(3, n1=n1, n2=n2)[2:] == [("working", "1", "n2")]
    watcher.wait_for_log("job 1 (user1) works again")

    n1[0] = n2[0] = ("1", idle_for(1))
    assert until_told(4, n1=n1, n2=n2)[3:] == [("idle", "1", "n1")]
    assert watcher.log.count('"snapshot"') == 1


def test_the_events_keep_hidden_names_hidden(cluster, report):
    cluster.aggregator("hide_names = true;")
    watcher = cluster.watch("--json")
    eventually(lambda: report(n1=[("7654321", idle_for(2))]) or told(cluster))
    report(n1=[("7654321", WORKING)])
    watcher.wait_for_log("a job works again")
    assert told(cluster) == [("idle", None, "n1"), ("working", None, "n1")]
    assert not re.search("7654321|user1", str(api(cluster, "events")) + watcher.log)


@pytest.fixture
def mailbox(cluster):
    """A mail server on this test's own address. Gives each recipient's text."""
    texts = {}

    class Session(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 sink\r\n")
            recipients = []
            for line in self.rfile:
                recipients += re.findall(r"^RCPT TO:<(.*)>", line.decode())
                if line.startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    mail = email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n")))
                    text = "".join(part.get_payload(decode=True).decode()
                                   for part in mail.walk() if not part.is_multipart())
                    for name in recipients:
                        texts[name] = texts.get(name, "") + text
                self.wfile.write(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")

    with socketserver.ThreadingTCPServer((cluster.host, PORT + 8), Session) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever).start()
        yield texts
        server.shutdown()


def test_alertmanager_mails_each_owner_about_their_own_jobs(cluster, mailbox, tmp_path):
    shipped = ROOT / "conf" / "alertmanager.yml"
    subprocess.run(["amtool", "check-config", shipped], check=True)
    (config := tmp_path / "alertmanager.yml").write_text(
        shipped.read_text().replace("mail.example.org:25", f"{cluster.host}:{PORT + 8}")
        .replace("require_tls: true", "require_tls: false").replace("group_wait: 5m", "")
        .replace("[alertname]", "[alertname]\n  group_wait: 300ms\n  group_interval: 300ms")
        .replace("group_interval: 1h", ""))
    alerts = {"101": {"user": "user1"}, "102": {"user": "user1"}, "103": {"user": "user2"},
              "104": {}, "105": {"user": "user1", "simulated": "true"},
              "106": {"user": "user1@example.net, user2"},
              "107": {"user": "user1", "alertname": "GpuFailed"}}
    address = f"{cluster.host}:{PORT + 9}"
    with subprocess.Popen([
            "prometheus-alertmanager", f"--config.file={config}", f"--storage.path={tmp_path}",
            f"--web.listen-address={address}", "--cluster.listen-address="]) as process:
        try:
            for job, labels in alerts.items():
                pairs = {"alertname": "GpuJobIdle", "hpc_job": job} | labels
                eventually(lambda: subprocess.run([
                    "amtool", f"--alertmanager.url=http://{address}", "alert", "add",
                    f"--annotation=summary=idle{job}",
                    *(f"{name}={json.dumps(value)}" for name, value in pairs.items())
                ]).returncode == 0)
            eventually(lambda: all(f"idle{job}" in "".join(dict(mailbox).values())
                                   for job in alerts))
        finally:
            process.kill()
    assert {name: set(re.findall(r"idle(\d+)", text)) for name, text in mailbox.items()} == {
        "user1@example.org": {"101", "102"}, "user2@example.org": {"103"},
        "gpu-admins@example.org": {"104", "105", "106", "107"}}


@pytest.fixture
def example(cluster, tmp_path):
    """Runs cancel_idle.py with a `mail` and a `scancel` that only take notes. Its `gpuroll` is the
    real one, but passes simulated jobs off as real while the file `real` exists."""
    (folder := tmp_path / "bin").mkdir()
    calls, real, broken = tmp_path / "calls", tmp_path / "real", tmp_path / "broken"
    calls.touch()
    real.touch()
    scripts = {
        "mail": f'[ ! -e {broken} ] && cat >/dev/null && echo mail "$@" >>{calls}',
        "scancel": f'echo scancel "$@" >>{calls}',
        "gpuroll": f'[ -e {real} ] && word=false || word=true; {BUILD}/bin/gpuroll "$@" | '
                   'sed "s/\\"simulated\\":true/\\"simulated\\":$word/g"'}
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    def run(*flags, status=0):
        """What it has printed, and what it has run."""
        calls.write_text("")
        result = subprocess.run(
            [sys.executable, ROOT / "client/examples/cancel_idle.py", tmp_path / "state", *flags],
            env=ENV | {"PATH": f"{folder}:/usr/bin:/bin", "GPUROLL_AGGREGATOR": cluster.address},
            capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout, calls.read_text()

    cluster.aggregator("")
    return SimpleNamespace(run=run, real=real, broken=broken)


def test_the_example_warns_twice_and_then_cancels(example, report):
    def after(hours, *flags, status=0):
        report(n1=[("5", idle_for(hours)), ("6", idle_for(hours)), ("6", WORKING)])
        return example.run(*flags, status=status)

    assert [after(hours) for hours in (1.9, 2, 3, 4)] == [("", "")] + [
        (f"would {what} job 5 of user1, idle for {hours}.0 hours\n", "") for hours, what in
        ((2, "send warning 1 for"), (3, "send warning 2 for"), (4, "cancel"))]

    # Neither the dry run's warnings nor one whose mail has failed count.
    example.broken.touch()
    assert after(4, "--act", status=1) == ("", "")
    example.broken.unlink()
    first, second = (f"mail -s Job 5 is idle (warning {n} of 2) user1\n" for n in (1, 2))
    assert [after(hours, "--act")[1] for hours in (4, 4.9, 5)] == [first, "", second]
    # The job has worked between two runs, and so starts over.
    assert [after(hours, "--act")[1] for hours in (3, 4, 4.9, 5)] == [
        first, second, "", "scancel 5\n"]

    example.real.unlink()
    assert after(6, "--act") == ("", "")
