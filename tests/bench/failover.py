"""How long a takeover takes with the defaults, and what a claim costs etcd."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from statistics import median

from results import note, report
from rig import BIN, Process, Rig, wait_for

ETCD = Path(os.environ.get("GPUROLL_CACHE", "build/cache")) / "etcd" / "usr" / "bin"
MEMBERS = [f"127.0.0.{number}" for number in (11, 12, 13)]
URLS = [f"http://{host}:2379" for host in MEMBERS]
HEADS = ["127.0.0.21:7610", "127.0.0.22:7610"]
NODES, CROWD = 200, 100


class Site:
    def __init__(self, rig):
        self.rig, self.running = rig, {}
        (rig.folder / "etcd.conf").write_text(f"etcd = {{ endpoints = {json.dumps(URLS)}; }};")
        for name in MEMBERS + HEADS:
            self.start(name)
        Process(rig, "gpuroll-sim", "-a", ",".join(HEADS), "--nodes", NODES, "--busy", 0,
                ready="simulating", elsewhere=True)

    def start(self, name):
        folder = self.rig.folder
        peers = ",".join(f"{host}=http://{host}:2380" for host in MEMBERS)
        self.running[name] = Process(
            self.rig, "gpuroll-aggregator", "-c", folder / "etcd.conf", "--listen", name,
            "--state-dir", folder / name, ready="taking reports"
        ) if name in HEADS else Process(
            self.rig, str(ETCD / "etcd"), "--name", name, "--data-dir", folder / name, "--pre-vote",
            "--initial-cluster", peers, *(word for flag, port in (
                ("listen-peer", 2380), ("initial-advertise-peer", 2380), ("listen-client", 2379),
                ("advertise-client", 2379))
                for word in (f"--{flag}-urls", f"http://{name}:{port}")))

    def etcdctl(self, *args):
        return json.loads(self.rig.run(str(ETCD / "etcdctl"), "--endpoints", ",".join(URLS),
                                       "-wjson", *args).stdout)

    def commits(self):
        return self.etcdctl("get", "x")["header"]["revision"]

    def etcd_leader(self):
        return next(host for host, each in zip(MEMBERS, self.etcdctl("endpoint", "status"))
                    if each["Status"]["leader"] == each["Status"]["header"]["member_id"])

    def status(self, head):
        return json.loads(self.rig.run("gpuroll", "status", "--json", "-a", head).stdout)

    def leader(self):
        def settled():
            states = {head: self.status(head) for head in HEADS}
            return all(each["nodes_fresh"] == NODES and "name" in each["leader"]
                       for each in states.values()) and next(
                           (head for head, each in states.items() if each["authority"]), None)
        return wait_for(settled, "a leader", pause=0.2)


def claim_command(*heads):
    return [BIN / "gpuroll", "claim", "-a", ",".join(heads), "--ttl", "1h", "--timeout", "60s"]


def takeover(site, how, with_member):
    lost = [site.leader()] + [site.etcd_leader()] * with_member
    time.sleep(2)
    started_at = time.monotonic()
    for name in lost:
        site.running[name].child.send_signal(how)
    subprocess.run(claim_command(*HEADS), check=True, capture_output=True)
    took = time.monotonic() - started_at
    for name in lost:
        site.running[name].stop(signal.SIGKILL)
        site.start(name)
    site.leader()
    return took


def claim_costs(site):
    leader = site.leader()
    before, times = site.commits(), []
    for _ in range(CROWD):
        times.append(site.rig.time(*claim_command(leader))[0])
    alone = (site.commits() - before) / CROWD
    report("etcd commits for each claim, one after another", f"{alone:.2f}", "1", alone <= 1)
    note("`gpuroll claim` on etcd, from its start to its exit", f"median {median(times):.1f} ms")

    # They all arrive while the leader stands still, so that they really are at the same time.
    before = site.commits()
    site.running[leader].child.send_signal(signal.SIGSTOP)
    crowd = [subprocess.Popen(claim_command(leader), stdout=subprocess.DEVNULL)
             for _ in range(CROWD)]
    time.sleep(0.5)
    site.running[leader].child.send_signal(signal.SIGCONT)
    if any(each.wait() for each in crowd):
        raise SystemExit("bench: a claim has failed")
    shared = site.commits() - before
    report(f"etcd commits for {CROWD} claims at once", str(shared), f"under {CROWD}",
           shared < CROWD)


def failover(folder, options):
    with Rig(folder / "failover", NODES) as rig:
        site = Site(rig)
        claim_costs(site)
        for what, how, with_member in (("is killed", signal.SIGKILL, False),
                                       ("hangs", signal.SIGSTOP, False),
                                       ("and etcd's own both hang", signal.SIGSTOP, True)):
            times = [takeover(site, how, with_member) for _ in range(options.runs)]
            report(f"Until the next claim, after the leader {what}",
                   f"{min(times):.1f} to {max(times):.1f} s", "10 s", max(times) < 10)
