"""The gpuroll command: filters, formats, help and exit statuses."""

import csv
import io
import json
import re

import pytest

from harness import run
from machine import GIB, Machine


@pytest.fixture
def small(cluster, tmp_path):
    """g1 has an idle and a busy MI210, g2 a nearly full one, and g10 an A100 and an A10."""
    g1, g2, g10 = (Machine(tmp_path / name) for name in ("g1", "g2", "g10"))
    g1.amd("0000:03:00.0", busy=2)
    g1.amd("0000:04:00.0", busy=90)
    g2.amd("0000:03:00.0", busy=8, files={"mem_info_vram_used": 60 * GIB})
    g10.nvidia("0000:17:00.0", 0, "NVIDIA A100-SXM4-80GB")
    g10.nvidia("0000:18:00.0", 1, '=A10, "cheap"')
    cluster.aggregator(
        'allow_unknown_use = true; occupied_memory = "62G";'
        'sharing = ({ model = "a_a100"; mps = 100; }, { nodes = "g[1-2]"; shard = 4; });')
    for machine in g1, g2, g10:
        cluster.agent(machine.root.name, machine, interval="2s")
    cluster.wait_for_gpus(5)
    return cluster


def test_filters(small):
    def found(*args):
        return [f"{row['node']}:{row['index']}" for row in small.gpus(*args)]

    assert found() == ["g1:0", "g1:1", "g2:0", "g10:0", "g10:1"]
    assert found("-w", "g1") == ["g1:0", "g1:1"]
    assert found("-w", "g[2,10]", "--type", "A10") == ["g10:1"]
    assert found("--type", "instinct mi210", "--state", "occupied,unavailable") == ["g1:1"]
    assert found("--max-busy", "8") == ["g1:0", "g2:0"]
    assert found("--min-free-mem", "63G") == ["g1:0", "g1:1"]
    assert found("--min-free-mem", "4G", "--max-busy", "5%") == ["g1:0"]
    assert found("--type", "a100,a10", "--state", "free,stale") == ["g10:0", "g10:1"]
    assert found("-w", "nosuch") == found("--state", "lost") == []
    assert "nosuch" in small.cli("problems", "-w", "nosuch", status=1).stderr


def test_free_says_what_it_left_out(small):
    assert small.ask("free").items() >= {"whole": 4, "shard": 8, "mps": 100}.items()
    assert "2 of these cannot be measured" in small.cli("free").stdout
    free = small.ask("free", "--max-busy", "5")
    assert [(g["whole"], g["nodes"]) for g in free["groups"]] == [(1, "g1")]
    assert {r["reason"]: r["count"] for r in free["not_counted"]} == {
        "occupied": 1, "unmeasured": 2, "filtered": 1}
    heading, row, summary = small.cli("free", "--type", "mi210").stdout.splitlines()
    assert heading.split() == ["TYPE", "MEMORY", "WHOLE", "SHARDS", "MOST/NODE", "NODES"]
    assert row.split() == ["instinct_mi210", "64G", "2", "8", "1", "g[1-2]"]
    assert summary.startswith("not counted: 1 occupied; data ")


def test_inventory_and_node(small):
    groups = small.ask("inventory", "--by", "vendor,driver")["groups"]
    assert [(g["vendor"], g["driver"], g["gpus"], g["nodes"]) for g in groups] == [
        ("nvidia", "nvidia", 2, "g10"), ("amd", "amdgpu", 3, "g[1-2]")]
    assert "did you mean 'model'" in small.cli("inventory", "--by", "modle", status=2).stderr

    assert [(r["name"], r["count"], r["files"]) for r in small.ask("node", "g10")["records"]] == [
        ("mps", 100, ["/dev/nvidia0"]), ("gpu", 1, ["/dev/nvidia0"]), ("gpu", 1, ["/dev/nvidia1"])]
    assert "90% busy" in small.cli("node", "g1").stdout
    assert "no node 'g3'" in small.cli("node", "g3", status=1).stderr


def test_csv_has_exact_values_and_no_formula(small):
    def table(*args):
        rows = list(csv.reader(io.StringIO(small.cli(*args, "--csv").stdout)))
        assert len({len(row) for row in rows}) == 1
        return [dict(zip(rows[0], row)) for row in rows[1:]]

    rows = table("gpus")
    assert (rows[0]["memory_bytes"], rows[0]["busy_percent"]) == (str(64 * GIB), "2")
    assert (rows[4]["model"], rows[4]["busy_percent"]) == ("'=A10, \"cheap\"", "")
    assert table("status")[0]["gpus"] == "5"
    assert sum(int(row["shard"]) for row in table("free")) == 8
    assert [row["gpus"] for row in table("inventory", "--by", "node")] == ["2", "1", "2"]
    assert len(table("node", "g1")) == 2
    assert [row["code"] for row in table("problems")] == ["gpu-use-unexplained"]


def test_with_no_aggregator_it_says_where_it_looked_and_what_to_start(cluster):
    result = run("gpuroll", "free", "--timeout", "100ms", status=3,
                 env={"GPUROLL_AGGREGATOR": cluster.address})
    assert cluster.address in result.stderr and "GPUROLL_AGGREGATOR" in result.stderr
    assert "start gpuroll-aggregator" in result.stderr and "gpuroll-agent show" in result.stderr
    assert result.stdout == ""


def test_a_flag_beats_the_environment_which_beats_the_file(make_cluster, tmp_path):
    live, dead = make_cluster(), make_cluster()
    live.aggregator()
    (tmp_path / "gpuroll").mkdir()
    (tmp_path / "gpuroll/client.conf").write_text(f'aggregators = "{live.address}";')
    env = {"XDG_CONFIG_HOME": str(tmp_path)}
    assert json.loads(run("gpuroll", "status", "--json", env=env).stdout)["nodes"] == 0
    env["GPUROLL_AGGREGATOR"] = dead.address
    run("gpuroll", "status", "--timeout", "50ms", env=env, status=3)
    run("gpuroll", "-a", live.address, "status", env=env)


@pytest.mark.parametrize("args, cause", [
    ([], "name a command"),
    (["fre"], "did you mean 'free'"),
    (["gpus", "--typ", "x"], "did you mean '--type'"),
    (["status", "--type", "x"], "unknown option --type"),
    (["gpus", "--type"], "needs a value"),
    (["gpus", "-w", "g[3-1]"], "runs backwards"),
    (["gpus", "--state", "fre"], "did you mean 'free'"),
    (["gpus", "--min-free-mem", "40"], "a number and a unit"),
    (["gpus", "--max-busy", "101"], "from 0 to 100"),
    (["gpus", "--json", "--csv"], "either"),
    (["gpus", "g1"], "unexpected argument 'g1'"),
    (["node"], "node NAME"),
    (["status", "-a", "head.invalid"], "--insecure"),
])
def test_bad_usage_names_the_cause(args, cause):
    assert cause in run("gpuroll", *args, status=2).stderr


@pytest.mark.parametrize(
    "program", ["gpuroll", "gpuroll-agent", "gpuroll-aggregator", "gpuroll-sim"])
def test_help_and_version(program):
    text = run(program, "--help").stdout
    assert f"Examples:\n  {program}" in text
    assert max(map(len, text.splitlines())) <= 80
    assert run(program, "--version").stdout.startswith(f"{program} 0.")


def command_names():
    """Every command, as the error for a missing one names them."""
    return run("gpuroll", status=2).stderr.split("--help: ")[1].strip().split(", ")


def help_of(command):
    return run("gpuroll", *command.split(), "--help").stdout


def options_in(text):
    return set(re.findall(r"^ +(?:-., )?(--[a-z-]+)", text, re.MULTILINE))


def test_the_main_help_has_every_command_and_only_the_options_that_all_take():
    text = help_of("")
    helps = {name: help_of(name) for name in command_names()}
    assert options_in(text) == set.intersection(*map(options_in, helps.values()))
    for name, own in helps.items():
        assert f"\n  {name} " in text.split("Options:")[0]
        assert f"Examples:\n  gpuroll {name}" in own
        assert max(map(len, own.splitlines())) <= 80, name


@pytest.mark.parametrize("command, formats", [
    ("free", {"--json", "--csv"}),
    ("watch", {"--json"}),
    ("gres generate", {"--json"}),
    ("top", set()),
    ("keygen", set()),
])
def test_help_lists_no_format_that_is_refused(command, formats, cluster, tmp_path):
    assert options_in(help_of(command)) & {"--json", "--csv"} == formats
    for refused in {"--json", "--csv"} - formats:
        error = run("gpuroll", *command.split(), refused, "-a", cluster.address,
                    "--keys", tmp_path, status=2).stderr
        assert re.search("json|csv", error, re.IGNORECASE) and "unknown option" not in error
