"""Settings files: strict reading, the shipped examples, and reloading."""

import re

import pytest

from harness import ROOT, eventually, run

GOOD = '# rules\nsharing = (\n  { model = "mi210"; shard = 7; }\n);\n# the end'


def uncommented(example):
    return re.sub(r"^#(?=\S|  )", "", example.read_text(), flags=re.M)


@pytest.mark.parametrize("saved", [
    b"\xef\xbb\xbf" + GOOD.encode(), GOOD.replace("\n", "\r\n").encode(),
    GOOD.replace("\n", "\r").encode(), GOOD.replace("rules", "r\xe8gles").encode("latin-1"),
], ids=["bom", "crlf", "cr", "latin-1-comment"])
def test_files_as_editors_save_them(cluster, machine, saved):
    machine.amd("0000:03:00.0")
    aggregator = cluster.aggregator("")
    cluster.agent("n1", machine)
    assert "shares" not in cluster.wait_for_gpus(1)[0]
    cluster.config.write_bytes(saved)
    aggregator.reload()
    assert cluster.gpus()[0]["shares"]["total"] == 7


@pytest.mark.parametrize("text, cause", [
    ("sharng = ();", "did you mean 'sharing'"),
    ("sharing = ({ shards = 4; });", "did you mean 'shard'"),
    ('sharing = ({ shard = "4"; });', "expected a whole number, found a string"),
    ("sharing = ({ shard = 1.9; });", "found a fraction"),
    ("sharing = ({ shard = -1; });", "out of range"),
    ("sharing = ({ shard = 4294967300; });", "too large"),
    ("sharing = ({ shard = 0x100000004; });", "too large"),
    ("sharing = ({ shard = 4294967300L; });", "out of range"),
    ("sharing = ({ shard = 010; });", "leading zero"),
    ("sharing = ({ shard = 4; mps = 4; });", "not both"),
    ("sharing = ({ });", "empty"),
    ('sharing = ({ nodes = "g[1-"; shard = 4; });', "never closed"),
    ('sharing = ({ model = "a" "b"; shard = 4; });', "comma missing"),
    ("sharing = ({ shard = 4; } { shard = 2; });", "comma missing"),
    ("sharing = ({ shard = 4; },\n);", "remove the comma"),
    ("sharing = { shard = 4; };", "a list of groups"),
    ("sharing = ({ shard = 4; }", "ends early"),
    ("/* stale_intervals = 9;\n", "never closed"),
    ('" stale_intervals = 9;\nlisten = "x";', "never closed"),
    ('@include "/"', "@include"),
    ("listen = localhost;", "double quotes"),
    ("listen = \u201clocalhost\u201d;", "curly quote"),
    ('listen = "head:port";', "bad address"),
    ('listen = "0.0.0.0";', "--insecure"),
    ("insecure = 1;", "true or false"),
    ("stale_intervals = 5; stale_intervals = 6;", "duplicate"),
    ("stale_intervals = 5;\0", "NUL"),
])
def test_a_mistake_is_named_with_its_line(tmp_path, text, cause):
    (path := tmp_path / "bad.conf").write_text(f'/* a "quote\n */ # and /* more\n{text}')
    message = run("gpuroll-aggregator", "-c", path, "--check-config", status=2).stderr
    assert f"{path}:3: " in message and cause in message


@pytest.mark.parametrize("program, args", [
    ("gpuroll-aggregator", []), ("gpuroll-agent", []), ("gpuroll", ["status"])])
def test_an_unreadable_file_stops_every_program(tmp_path, program, args):
    (wide := tmp_path / "wide.conf").write_text("insecure = true;", encoding="utf-16")
    for path, cause in (wide, "UTF-16"), (tmp_path, "directory"), (tmp_path / "no", "No such file"):
        message = run(program, *args, "-c", path, status=2).stderr
        assert str(path) in message and cause in message


@pytest.mark.parametrize("program, name", [
    ("gpuroll-aggregator", "aggregator.conf"), ("gpuroll-aggregator", "demo.conf"),
    ("gpuroll-agent", "agent.conf")])
def test_examples_load_as_shipped_and_with_every_setting_on(tmp_path, program, name):
    example = ROOT / "conf" / name
    for slurm_file in "gres.conf", "slurm.conf":
        (tmp_path / slurm_file).touch()
    (path := tmp_path / name).write_text(uncommented(example).replace("/etc/slurm", str(tmp_path)))
    for config in example, path:
        assert run(program, "-c", config, "--check-config").stdout.startswith(f"{config}: ok\n")


def test_the_client_example_loads(cluster, tmp_path):
    cluster.aggregator()
    (path := tmp_path / "client.conf").write_text(uncommented(ROOT / "conf/client.conf"))
    assert cluster.ask("status", "-c", path)["nodes"] == 0


def test_the_aggregator_keeps_its_settings_if_the_new_are_bad(cluster, machine):
    machine.amd("0000:03:00.0")
    aggregator = cluster.aggregator()
    cluster.agent("n1", machine)
    cluster.wait_for_gpus(1)
    cluster.config.write_text("sharing = ({ shard = 9; });\nbogus = 1;")
    aggregator.reload(expect="keeping the old settings")
    assert f"{cluster.config}:2" in aggregator.log
    assert cluster.gpus()[0]["shares"]["total"] == 4


def test_the_agent_reloads(make_cluster, machine, tmp_path):
    first, second = make_cluster(), make_cluster()
    first.aggregator()
    second.aggregator()
    machine.amd("0000:03:00.0")
    config = tmp_path / "agent.conf"
    config.write_text(f'node = "old"; interval = "300ms"; aggregators = ["{first.address}"];')
    agent = first.start("gpuroll-agent", "-c", config, "--sysroot", machine,
                        "--state-dir", tmp_path, ready="reporting as")
    assert first.wait_for_gpus(1)[0]["node"] == "old"

    config.write_text('node = "new"; interval = 1;')
    agent.reload(expect="keeping the old settings")
    config.write_text(f'node = "old"; interval = "200ms"; aggregators = ["{first.address}"];')
    agent.reload()
    eventually(lambda: first.ask("node", "old")["interval_ms"] == 200)
    config.write_text(f'node = "new"; aggregators = ["{second.address}"];')
    agent.reload()
    assert second.wait_for_gpus(1)[0]["node"] == "new"


def test_endpoints_replace_ports_and_are_not_stolen(cluster, tmp_path_factory):
    endpoint = f"ipc://{tmp_path_factory.mktemp('s')}/q"
    cluster.config.write_text(
        f'reports_endpoint = "{endpoint}r"; queries_endpoint = "{endpoint}";'
        f'stream_endpoint = "{endpoint}s"; state_dir = "{cluster.folder}";')
    cluster.start("gpuroll-aggregator", "-c", cluster.config, ready="taking reports")
    assert (
        "in use"
        in run(
            "gpuroll-aggregator",
            "-c",
            cluster.config,
            "--state-dir",
            cluster.folder / "second",
            status=3,
        ).stderr
    )
    assert "0 fresh" in run("gpuroll", "status", "-a", endpoint).stdout
