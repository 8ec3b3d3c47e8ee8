"""Text stays text: no name brings an escape sequence, a formula, a line or an argument with it."""

import csv
import io
import json
import re

from controller import Replay, node_line
from fake_nvml import COMPUTE, LIBRARY, processes
from harness import eventually, run
from machine import GIB, write
from peers import REPORTS, Peers
from web import fetch

FORMULA = '=EVIL(1),"$(id)";\\ --x'
ONE_LINE = FORMULA + "\x1b]0;t\a\x9b2J\u202e\u2028\rforged"
HOSTILE = ONE_LINE + "\nforged"
CONTROLS = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def check_text(text):
    assert not CONTROLS.search(text) and not re.search(r"^\s*forged", text, re.M), text
    return text


def check_formats(program, *command):
    """Gives what the command prints as text, having checked that, its JSON and its CSV."""
    text, as_json, as_csv = (program(*command, *form, status=(0, 1))
                             for form in ([], ["--json"], ["--csv"]))
    for result in text, as_json, as_csv:
        check_text(result.stdout + result.stderr)
    assert not re.search(r"\\u00[01]|\\[nr]forged", json.dumps(json.loads(as_json.stdout)))
    rows = list(csv.reader(io.StringIO(as_csv.stdout)))
    assert len({len(row) for row in rows}) == 1, command
    assert not [cell for row in rows for cell in row if re.match(r"[=+@]|-\D", cell)], command
    return text.stdout


def check_metrics(cluster):
    text = check_text(fetch(cluster.host, "/metrics").text)
    label = r'\w+="([^"\\]|\\["\\n])*"'
    for line in text.splitlines():
        assert re.fullmatch(rf"# .*|\w+(\{{({label},?)*\}})? \S+", line), line
    assert "EVIL" in text


def check_logs(cluster):
    for daemon in cluster.daemons:
        check_text(daemon.log)


def test_names_from_drivers_and_processes(cluster, nvml):
    as_bytes = ONE_LINE.encode().decode("latin-1") + "\xff"
    nvml.add("0000:03:00.0", {"DeviceGetName": as_bytes, "DeviceGetSerial": as_bytes,
                              COMPUTE: processes((7, GIB))})
    nvml.machine.process(7, "@" + HOSTILE, cgroup=f"0::/slurm/uid_1/job_{ONE_LINE}/step_0")
    nvml.machine.amd("0000:04:00.0", files={"product_name": "+" + HOSTILE, "unique_id": HOSTILE})
    nvml.machine.nic("-" + HOSTILE, "0000:05:00.0")
    cluster.aggregator("sharing = ({ shard = 4; }); stale_intervals = 100;")
    watchers = cluster.watch("--load"), cluster.watch("--json", "--load")
    nvml.agent(cluster)
    cluster.wait_for_states("occupied", "free")
    cluster.cli("claim", "--gres", "shard", "--key", FORMULA, "--ttl", "1h")
    cluster.cli("disable", "n1:0", "--reason", FORMULA)

    shown = {command: check_formats(cluster.cli, *command.split()) for command in (
        "gpus", "free", "inventory", "node n1", "topo n1", "problems", "events", "claims", "users",
        "gres list", "fit --gres shard --near", "freq resolve high")}
    for command in "free", "inventory", "node n1":
        assert "evil" in shown[command].lower(), shown[command]
    check_text(cluster.cli("gres", "generate", status=(0, 1)).stdout)
    for detail in [], ["--detail"]:
        assert "EVIL" in check_text(run(
            "gpuroll-agent", "show", *detail, "--sysroot", nvml.machine, "--nvml", LIBRARY,
            "--interval", "100ms", env=nvml.env).stdout).upper()
    watchers[1].wait_for_log("@=EVIL")
    assert cluster.ask("status")["reports_rejected"] == 0
    check_metrics(cluster)
    check_logs(cluster)


def test_zeros_in_a_nodes_name_are_part_of_it(cluster, pb, connect):
    cluster.aggregator()
    peers = Peers(cluster, pb, connect)
    reporter = peers.open(REPORTS)
    odd, row = {"gpu01", "gpu2", "gpu002"}, {"r2-08", "r2-09", "r2-10", "r2-11"}
    for name in odd | row | {"r2-8", "gpu02", "gpu1"}:
        peers.report_node(reporter, name)
    cluster.wait_for_gpus(10)
    [group] = cluster.ask("free", "-w", ",".join(odd))["groups"]
    for nodes, names in ("r2-[08-11]", row), (group["nodes"], odd):
        assert {gpu["node"] for gpu in cluster.gpus("-w", nodes)} == names


def test_names_from_flags_and_files(cluster, keys, machine):
    cluster.flags = keys.flags()
    write(keys.folder / "allowed" / f"{HOSTILE}.key", (keys.folder / "aggregator.key").read_bytes())
    assert "is not a key's name" in cluster.aggregator().log
    machine.amd("0000:03:00.0")
    cluster.agent("n1", machine, interval="2s")
    cluster.wait_for_states("free")

    for command in (["disable", "n1", "--reason"], ["claim", "--gres", "gpu", "--key"], ["node"],
                    ["claim", "--gres"], ["release"], ["forget"], ["gpus", "-u"], ["gpus", "-w"],
                    ["gpus", "--state"], ["status", "--identity"], ["job"], []):
        result = cluster.cli(*command, HOSTILE, status=(1, 2, 3))
        assert check_text(result.stdout + result.stderr)
    for args in [HOSTILE, "--role", "reader"], ["k", "--role", "agent", "-w", HOSTILE]:
        check_text(keys.keygen(*args, status=2).stderr)
    for name in HOSTILE, "-x", "n1 state=down", "n1,n2", "n[1-9]":
        assert "not a node name" in check_text(
            run("gpuroll-agent", f"--node={name}", "--check-config", status=2).stderr)
    assert cluster.wait_for_states("free")[0]["holders"] == []
    check_logs(cluster)


def test_names_from_slurm_and_to_it(cluster):
    site = Replay(cluster, {"n1": "gpu:2"}, "Name=gpu File=/dev/nvidia[0-1]")
    site.command("scontrol", f'if [ "$1" = update ]; then printf "%s\\n" "$@" >>{site.folder}/'
                             f'updates; else cat "{site.folder}/$5"; fi')
    site.say(node_line("n1", "gpu:2", "gpu:1(IDX:1)", rest=f"Reason={HOSTILE}"),
             f"JobId=7 JobName={HOSTILE} JOB_GRES=x Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:1)",
             f"7|7_{ONE_LINE}|{ONE_LINE}|RUNNING|0:10|n1")
    site.nvml["n1"].set(0, {"DeviceGetName": FORMULA})
    site.start('drain = "on"; drain_after = "1s";').wait_until_known()
    cluster.watch()
    shown = {command: check_formats(cluster.cli, *command.split())
             for command in ("gpus", "node n1", "users", "job 7", "idle --for 1ms", "events")}
    for command in "node n1", "users", "job 7":
        assert "evil" in shown[command].lower(), shown[command]

    site.nvml["n1"].set(0, {"DeviceGetUtilizationRates": "!15"})
    eventually(lambda: site.updates)
    assert site.updates[:4] == ["update", "nodename=n1", "state=drain",
                                "reason=gpuroll: GPU 1 at 0000:01:00.0 is lost"]
    check_formats(cluster.cli, "problems")
    check_metrics(cluster)
    check_logs(cluster)
