"""What 50,000 pods cost. Each has a GPU through a ResourceClaim of its own, which is the dearest
way. The API server is the tests' mock, with copies of a real one's objects."""

import importlib
import json
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from results import note, report
from rig import MIB, Aggregator, Rig, core_share, p99, wait_for

PODS, GPUS_PER_NODE, PAGE, REPORTS = 50000, 8, 250, 90


def renamed(thing, name, uid):
    return thing | {"metadata": thing["metadata"] | {"name": name, "uid": uid}}


def make_objects(mock, gpus):
    """The nodes and their slices, the pods, and the claims."""
    pod, claim = mock.recorded("pod-whole"), mock.recorded("claim-whole")
    slices, pods, claims = {}, [], []
    for i, gpu in enumerate(gpus):
        node, name, uid = gpu["node"], f"trainer-7d9f8b6c5-{i:05}", f"{i:036}"
        driver = f"gpu.{gpu['device']['vendor']}.com"
        devices = slices.setdefault(node, {
            "kind": "ResourceSlice", "metadata": {"uid": node},
            "spec": {"driver": driver, "nodeName": node, "pool": {"name": node}, "devices": []},
        })["spec"]["devices"]
        devices.append({"name": f"gpu-{len(devices)}", "attributes": {
            "resource.kubernetes.io/pciBusID": {"string": gpu["device"]["pci"]}}})
        pods.append(renamed(pod, name, uid) | {"spec": pod["spec"] | {
            "nodeName": node, "resourceClaims": [{"name": "g", "resourceClaimName": name}]}})
        claims.append(renamed(claim, name, uid) | {"status": {
            "allocation": {"devices": {"results": [
                {"driver": driver, "pool": node, "device": devices[-1]["name"]}]}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": uid}]}})
    return [*map(mock.node, slices), *slices.values()], pods, claims


def as_pages(mock, things):
    """They are made beforehand, so that the mock takes little of the cores."""
    return [mock.Answer(json.dumps({
        "metadata": {"resourceVersion": "1", "continue": "more" * (first + PAGE < len(things))},
        "items": things[first:first + PAGE]}).encode()) for first in range(0, len(things), PAGE)]


def time_free(rig, label, seconds, judged=True):
    times = rig.probe("free", seconds, "5ms")[0]
    figures = f"median {median(times):.1f} ms, p99 {p99(times):.1f} ms, longest {max(times):.0f} ms"
    if not judged:
        note(f"`free` {label}", figures)
    else:
        report(f"`free` {label}", figures, "p99 5 ms", p99(times) < 5)


def rss_after_reports(aggregator):
    """Memory also grows with the first few hundred reports, so runs are compared at one count."""
    wait_for(lambda: aggregator.messages() >= REPORTS * aggregator.rig.nodes, "reports", pause=0.5)
    return aggregator.rss(), aggregator.messages() / aggregator.rig.nodes


def many_pods(folder, options):
    sys.path.append(str(Path(__file__).parents[1] / "e2e"))
    mock = importlib.import_module("api_server")
    gone = mock.Answer((mock.RECORDED / "gone.ndjson").read_bytes())
    with (Rig(folder / "pods", PODS // GPUS_PER_NODE) as rig,
          closing(mock.ApiServer("127.0.0.1")) as api):
        aggregator = Aggregator(rig, config="")
        rig.simulate()
        aggregator.await_whole()
        nodes, pods, claims = make_objects(mock, rig.ask("gpus")["gpus"])
        aggregator.stop()
        api.put(*nodes, unseen=True)
        pages = {"pods": as_pages(mock, pods), "resourceclaims": as_pages(mock, claims)}

        def start():
            started = Aggregator(rig, config=f'kubernetes = {{ server = "{api.url}"; }};')
            wait_for(lambda: "API server answers" in started.await_whole().log(), "the lists")
            time.sleep(3)
            return started

        aggregator = start()
        time_free(rig, f"with no pods, {rig.nodes:,} Kubernetes nodes", 10, judged=False)
        idle_share = core_share(aggregator, 10)
        empty, reports = rss_after_reports(aggregator)
        aggregator.stop()

        aggregator = start()
        with api.changed:
            for kind, answers in pages.items():
                api.script["list", kind], api.script["watch", kind] = answers, [gone]
        wait_for(lambda: not api.script["watch", "pods"], "the watch to end")
        began = time.monotonic()
        time_free(rig, f"while {len(pods):,} pods and their claims are listed", options.window)
        wait_for(lambda: aggregator.log().count("API server answers") > 1, "the second lists")
        wait_for(lambda: sum(user["jobs"] for user in rig.ask("users")["users"]) == len(pods),
                 "every pod", pause=0.5)
        note("Until all of them are shown", f"{time.monotonic() - began:.0f} s")
        time_free(rig, f"with {len(pods):,} pods", 10)
        note("The aggregator's share of a core, without and with them",
             f"{idle_share:.0f}% and {core_share(aggregator, 10):.0f}%")
        full, later_reports = rss_after_reports(aggregator)
        cost = (full - empty) / MIB
        report(f"Memory for {len(pods):,} pods and their claims",
               f"{cost:.0f} MiB, after {reports:.0f} and {later_reports:.0f} reports of each node",
               "100 MiB", cost < 100)
