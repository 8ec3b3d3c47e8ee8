"""Where a node's labels come from, and how queries, placements and mirrors use them."""

import csv
import json
from urllib.parse import quote

import pytest

import gpuroll
from controller import Replay, node_line
from fake_nvml import LIBRARY
from harness import eventually, run
from machine import write
from test_page import browser, follow, headings  # noqa: F401
from test_python_watch import read_until
from test_queue import claim, refusal, waiters  # noqa: F401
from test_real_controller import real_slurm
from test_stream import await_equal, mirror, updates
from test_usage import api
from web import fetch, samples

RACKS = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "b3": "b", "c1": "c"}
AWKWARD = '=1+"\\<img src=x onerror=alert(1)>é'


def rules(*pairs):
    return 'history = { step = "1s"; }; stale_intervals = 50; labels = (%s);' % ",".join(
        f"{{ nodes = {json.dumps(nodes)}; set = {json.dumps(labels, ensure_ascii=False)}; }}"
        for nodes, labels in pairs)


def labels_of(cluster, node):
    return {label["name"]: label["value"] for label in cluster.ask("node", node)["labels"]}


def selected(cluster, *selectors):
    flags = [word for selector in selectors for word in ("-l", selector)]
    return sorted({row["node"] for row in cluster.gpus(*flags)})


def nodes_of(places):
    return [place["node"] for place in places]


@pytest.fixture
def racks(cluster, machine):
    """The aggregator of the nodes in RACKS and of x1, which is in none. Each has one free GPU."""
    machine.amd("0000:03:00.0")
    aggregator = cluster.aggregator(rules(("a[1-2]", "rack=a"), ("b[1-3]", "rack=b"),
                                          ("c1", "rack=c"), ("a1,b1,x1", ["ib=true"])))
    for node in *RACKS, "x1":
        cluster.agent(node, machine, interval="500ms")
    cluster.wait_for_states(*["free"] * 7)
    return aggregator


def test_the_first_source_that_gives_a_name_wins(cluster, tmp_path):
    site = Replay(cluster, {"n1": "gpu:2"}, "Name=gpu File=/dev/nvidia[0-1]")
    nvml = site.nvml["n1"]
    for index in 0, 1:
        nvml.set(index, {"DeviceGetGpuFabricInfoV": [3, 0, 1, 7, 0xAB]})
    clique = "abababab-abab-abab-abab-abababababab.7"

    def features(text):
        site.say(node_line("n1", "gpu:2", "gpu:0", "IDLE", f"ActiveFeatures={text}"))

    features("a=slurm,b=slurm,c:slurm,d:slurm,ib")
    site.start_agent = lambda name: cluster.agent(
        name, nvml.machine, "--nvml", LIBRARY, "-c", tmp_path / "agent.conf", "--label", "a=flag",
        "--label", "b=flag", env=nvml.env)
    write(tmp_path / "agent.conf", 'labels = ["a=file", "b=file", "c=file"];')
    site.start()
    expected = {"a": "flag", "b": "flag", "c": "file", "d": "slurm", "ib": "true", "clique": clique}
    eventually(lambda: labels_of(cluster, "n1") == expected)
    assert "a=flag, b=flag, c=file" in cluster.cli("node", "n1").stdout

    settings = cluster.config.read_text()
    cluster.config.write_text(settings + """labels = (
        { nodes = "n[2-9]"; set = "a=other"; }, { nodes = "n[1-9]"; set = "a=first"; },
        { set = ["a=second", "e=all"]; });""")
    site.aggregator.reload()
    eventually(lambda: labels_of(cluster, "n1") == expected | {"a": "first", "e": "all"})
    cluster.config.write_text(settings)
    site.aggregator.reload()
    eventually(lambda: labels_of(cluster, "n1") == expected)

    write(tmp_path / "agent.conf", "")
    site.agents["n1"].reload()
    features("clique=mine,cpu:avx2,cpu:avx512")
    eventually(lambda: labels_of(cluster, "n1") == {
        "a": "flag", "b": "flag", "clique": "mine", "cpu": "avx2"})
    assert "'cpu:avx512' is no label" in cluster.findings()["feature-not-label"]["message"]

    features("(null)")
    eventually(lambda: labels_of(cluster, "n1") == {"a": "flag", "b": "flag", "clique": clique})
    assert "feature-not-label" not in cluster.findings()
    nvml.set(1, {"DeviceGetGpuFabricInfoV": [3, 0, 1, 8, 0xAB]})
    eventually(lambda: "clique" not in labels_of(cluster, "n1"))


def test_features_of_the_real_slurm_are_labels(cluster):
    def update(*settings):
        assert not site.slurm("scontrol", "update", *settings).stderr

    with real_slurm(cluster) as site:
        update("NodeName=s1", "AvailableFeatures=ib,rack:r1,mig=on,spare",
               "ActiveFeatures=ib,rack:r1,mig=on")
        site.start().wait_until_known()
        assert labels_of(cluster, "s1") == {"ib": "true", "mig": "on", "rack": "r1"}
        assert labels_of(cluster, "m1") == {}
        assert nodes_of(cluster.ask("fit", "-l", "ib")["fits"]) == ["s1"]
        assert site.salloc("s1", "gpu:1", "-C", "ib") and not site.salloc("m1", "gpu:1", "-C", "ib")

        update("NodeName=m1", "AvailableFeatures=rack:r1", "ActiveFeatures=rack:r1")
        eventually(lambda: selected(cluster, "rack=r1") == ["m1", "s1"])
        assert cluster.ask("fit", "-N", 2, "--same", "rack")["verdict"] == "fits"
        assert site.salloc("m1", "gpu:2")
        eventually(lambda: cluster.ask("fit", "-N", 2, "--same", "rack", status=(0, 1))["verdict"]
                   == "busy")
        site.slurmctld.kill()
        eventually(lambda: all(row.get("allocation_unknown") for row in cluster.gpus()))
        assert selected(cluster, "rack=r1") == ["m1", "s1"]


def test_each_query_selects_by_label_as_by_name(cluster, racks, open_client):
    for selectors, nodes in {
            ("rack=a",): "a1 a2", ("rack=a,rack=c",): "a1 a2 c1", ("rack=a", "ib"): "a1",
            ("rack!=b",): "a1 a2 c1 x1", ("rack!=b,rack",): "a1 a2 c1", ("!rack",): "x1",
            ("rack=A",): "", ("room",): ""}.items():
        assert selected(cluster, *selectors) == nodes.split()

    ids = [claim(cluster, "-w", node)["id"] for node in ("a1", "b2")]
    cluster.cli("disable", "a2,b3", "--reason", "test")
    eventually(lambda: len(cluster.ask("report", "--by", "node")["rows"]) >= 2
               and len(cluster.ask("history")["series"]) == 7)
    for command, key, field in [
            ("free", "groups", "whole"), ("fit", "fits", "node"), ("inventory", "groups", "nodes"),
            ("freq resolve high", "gpus", "id"), ("users", "users", "gpus"),
            ("idle --for 0s", "jobs", "job"), ("report --by node", "rows", "node"),
            ("history", "series", "id"), ("claims", "claims", "id"), ("events", "events", "node"),
            ("problems", "findings", "nodes"), ("gres list", "groups", "nodes")]:
        def answer(*flags):
            return [each.get(field) for each in cluster.ask(*command.split(), *flags)[key]]
        assert answer("-l", "rack=b") == answer("-w", "b[1-3]") != answer(), command
    assert cluster.ask("job", ids[1], "-l", "rack=b")["total"]["gpus"] == 1
    warnings = cluster.cli("gres", "generate", "-l", "rack=b", status=(0, 1)).stderr
    assert "b[1-3]" in warnings and "a[1-2]" not in warnings
    for command in "problems", "faults", "report", "history":
        assert "labels 'rack=z'" in cluster.cli(command, "-l", "rack=z", status=1).stderr

    client = open_client(cluster.address)
    assert client.free(labels="rack=b").whole == 1
    assert {each.node: each.labels for each in client.labels(labels="ib", nodes="a[1-2],x1").nodes
            } == {"a1": {"ib": "true", "rack": "a"}, "x1": {"ib": "true"}}
    assert nodes_of(api(cluster, f"gpus?filter.labels={quote('ib,rack!=a')}")["gpus"]) == [
        "b1", "x1"]
    assert nodes_of(api(cluster, "map?labels=rack%3Dc")["nodes"]) == ["c1"]

    def groups(by):
        return [([label["value"] for label in group["labels"]], group["nodes"], group["free"])
                for group in cluster.ask("inventory", "--by", by)["groups"]]
    assert groups("label:rack") == [
        (["a"], "a[1-2]", 0), (["b"], "b[1-3]", 1), (["c"], "c1", 1), ([], "x1", 1)]
    assert (["b", "true"], "b1", 1) in groups("label:rack,label:ib,model")
    assert (["b"], "b[2-3]", 0) in groups("labels")
    assert (["c"], "c1", 1) in groups("node,label:rack")


def test_same_keeps_a_request_together(cluster, racks):
    def fit(count, *flags):
        reply = cluster.ask("fit", "--same", "rack", "-N", count, *flags, status=(0, 1))
        return reply["verdict"], nodes_of(reply["fits"])

    assert fit(2) == fit(2, "--least-loaded") == fit(2, "--near") == ("fits", ["a1", "a2"])
    assert fit(3) == ("fits", ["b1", "b2", "b3"])
    assert fit(4) == fit(1, "-w", "x1") == fit(2, "-l", "ib") == ("never", [])

    claim(cluster, "-w", "a1")
    pair = claim(cluster, "-N", 2, "--same", "rack")
    assert [(p["node"], p["same_value"]) for p in pair["places"]] == [("b1", "b"), ("b2", "b")]
    assert fit(2) == ("busy", []) and cluster.ask("fit", "-N", 4)["verdict"] == "fits"
    said = refusal(cluster, "-N", 2, "--same", "rack")
    assert "only 1 node with the same rack" in said
    assert "2 other_value" in said and "1 no_label" in said

    on_node = "run", "--node", "c1", "--state-dir", cluster.folder / "c1"
    for flags, status in ("-l rack=c --same rack", 0), ("-l rack=b", 1), ("--same ib", 1):
        run("gpuroll", *on_node, "-a", cluster.address, *flags.split(), "--", "true", status=status)


def test_a_waiter_keeps_only_racks_that_can_serve_it(cluster, racks, waiters):  # noqa: F811
    held = {node: claim(cluster, "-w", node)["id"] for node in ("a1", "b1", "b2")}
    waiters.start("three", "-N", 3, "--same", "rack")
    cluster.wait_for_states("allocated", "free", "allocated", "allocated", "planned", "free",
                            "free")
    waiters.start("labelled", "-l", "rack=a,ib")
    assert [(w.get("same"), w.get("labels")) for w in cluster.ask("queue")["waiting"]] == [
        ("rack", None), (None, "rack=a,ib")]

    racks.kill()
    aggregator = cluster.aggregator(cluster.config.read_text())
    cluster.cli("release", held["b1"])
    cluster.wait_for_states("allocated", "free", "planned", "allocated", "planned", "free", "free")
    assert waiters.notes() == ["three", "labelled"]

    cluster.config.write_text(rules(("a[1-2]", ["rack=a", "ib=true"]), ("b[1-3],c1", "rack=b")))
    aggregator.reload()
    assert nodes_of(waiters.granted("three")["places"]) == ["b1", "b3", "c1"]
    assert nodes_of(waiters.granted("labelled")["places"]) == ["a2"]


def test_a_node_enters_and_leaves_a_mirror_with_its_labels(cluster, racks, open_client):
    command, whole = cluster.watch("--json", "-l", "rack=a", "--load"), cluster.watch("--json")
    watch = open_client(cluster.address).watch(labels="rack=a")
    read_until(watch, lambda _: watch.live)
    assert list(watch.nodes) == ["a1", "a2"] and len(mirror(command)) == 2

    cluster.config.write_text(rules(("a2,x1", "rack=a"), ("b[1-3]", "rack=b")))
    racks.reload()
    read_until(watch, lambda _: list(watch.nodes) == ["a2", "x1"])
    assert watch.nodes["x1"].labels == {"rack": "a"} and len(watch.gpus) == 2
    claim(cluster, "-w", "a1")
    claim(cluster, "-w", "x1")
    await_equal(cluster, command, "-w", "a2,x1")
    await_equal(cluster, whole)
    eventually(lambda: any(u["kind"] == "load" and u["node"] == "x1" for u in updates(command)))
    assert [u["kind"] for u in updates(command)].count("snapshot") == 1
    assert {u.get("node") for u in updates(command)} == {None, "a1", "a2", "x1"}
    assert {(e["node"], e["message"]) for e in cluster.ask("events")["events"]
            if e["kind"] == "labels"} == {("a1", "now has no labels"), ("b1", "now has rack=b"),
                                          ("c1", "now has no labels"), ("x1", "now has rack=a")}


def test_a_value_is_text_in_every_output_and_on_the_page(cluster, machine, browser):  # noqa: F811
    machine.amd("0000:03:00.0")
    cluster.aggregator("stale_intervals = 50;")
    cluster.agent("n1", machine, "--label", f"rack={AWKWARD}")
    cluster.agent("n2", machine)
    cluster.sim("--nodes", 5)
    cluster.wait_for_gpus(42)
    assert selected(cluster, f"rack={AWKWARD}") == ["n1"]
    assert selected(cluster, "rack=r2") == ["sim0005"]
    assert AWKWARD in cluster.cli("inventory", "--by", "label:rack").stdout
    table = csv.DictReader(cluster.cli("inventory", "--by", "label:rack", "--csv").stdout
                           .splitlines())
    assert [row["label:rack"] for row in table] == ["'" + AWKWARD, "", "r1", "r2"]
    found = samples(fetch(cluster.host, "/metrics").text)["gpuroll_node_label"]
    assert ({"node": "n1", "name": "rack", "value": AWKWARD}, 1) in found and len(found) == 6

    browser.open(browser.origin)
    follow(browser, "rack")
    eventually(lambda: {heading.rsplit(": ", 1)[0] for heading in headings(browser)} == {
        AWKWARD, "no rack", "r1 (sim)", "r2 (sim)"})
    browser.go("#/node/n1")
    eventually(lambda: f"labels: rack={AWKWARD}" in browser.evaluate("document.body.innerText"))


def test_a_scrape_has_the_labels_of_every_page_once(cluster, open_client):
    cluster.aggregator("labels = ({ set = %s; });" % json.dumps([f"l{i}=1" for i in range(64)]))
    cluster.sim("--nodes", 70, "--gpus", 1, "--connections", 1, interval="2s")
    cluster.wait_for_gpus(70)
    assert len(open_client(cluster.address).labels().nodes) == 70
    text = fetch(cluster.host, "/metrics").text
    lines = [line for line in text.splitlines() if "gpuroll_node_label" in line]
    assert len(lines) == len(set(lines)) == 2 + 70 * 65


def test_labels_past_a_limit_are_refused_with_file_and_line(tmp_path):
    path = tmp_path / "settings.conf"

    def check(program, text, status):
        write(path, f"\n{text}")
        return run(program, "-c", path, "--check-config", status=status).stderr

    most = [f"{i:063}={'v' * 128}" for i in range(64)]
    for labels, cause in [
            (most, None), (most + ["a=1"], "more than 64"), (["n" * 64 + "=1"], "up to 63"),
            (["a=" + "v" * 129], "1 to 128 bytes"), (["a="], "1 to 128 bytes"),
            (["a=1,2"], "no comma"), (["a=1\n2"], "not printable"), (["a b=1"], "not a name"),
            (["a"], "not NAME=VALUE"), (["a=1", "a=2"], "given twice")]:
        for program, form in [("gpuroll-agent", "labels = %s;"),
                              ("gpuroll-aggregator", "labels = ({ set = %s; });")]:
            said = check(program, form % json.dumps(labels), 2 if cause else 0)
            assert not cause or (f"{path}:2" in said and cause in said), said
    for text, cause in [
            ('{ nodes = "g[1"; set = "a=1"; }', "nodes"), ('{ nodes = "g1"; }', "sets no label"),
            (",".join(f'{{ set = "l{i}=1"; }}' for i in range(65)), "more than 64 names"),
            (",".join(['{ set = "a=1"; }'] * 4097), "more than 4096 rules")]:
        said = check("gpuroll-aggregator", f"labels = ({text});", 2)
        assert f"{path}:2" in said and cause in said, said
    assert "--label" in run("gpuroll-agent", "--label", "a", "--check-config", status=2).stderr


def test_bad_selectors_and_groupings_are_refused(cluster, open_client):
    cluster.aggregator()
    names = [f"l{i}" for i in range(17)]
    for words, cause in [
            (["gpus", "-l", "=r1"], "not a name"), (["watch", "-l", "rack="], "1 to 128"),
            (["free", "-l", ",".join(names)], "at most 16"),
            (["free", "-l", ",".join(f"a={i}" for i in range(257))], "at most 256"),
            (["fit", "--same", "rack=r1"], "--same"),
            (["claim", "--same", "rack", "--same", "clique"], "--same takes one label"),
            (["inventory", "--by", "label:"], "not a name"),
            (["inventory", "--by", ",".join(f"label:{name}" for name in names)], "more than 16")]:
        assert cause in cluster.cli(*words, status=2).stderr
    for query in "free?filter.labels=a%20b", "fit?same=a%20b", "map?by=label:a%20b":
        assert "not a name" in fetch(cluster.host, f"/api/v1/{query}", 400).text
    with pytest.raises(gpuroll.Error, match="not a name"):
        open_client(cluster.address).free(labels="a b")
