"""`gpuroll top`, in a tmux of its own."""

import os
import re
import select
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import closing

import pytest
import zmq
from google.protobuf.json_format import ParseDict

import api_server
from gpu_node import GpuNode
from harness import ENV, PATIENCE, PORT, ROOT, command_line, eventually, run
from kubelet import GPU
from machine import GIB, write

COLOUR = re.compile(r"\x1b\[(?:[\d;]*;)?[34][0-8][;m]")


class Top:
    """The program runs under a shell that records the terminal's settings before and after."""

    def __init__(self, folder, args, env, size):
        folder.mkdir()
        self.folder = folder
        program = shlex.join(["env", "-u", "NO_COLOR", "LC_ALL=C.UTF-8", "TERM=screen-256color",
                              *env, *command_line("gpuroll", ["top", *args])])
        write(folder / "top.sh", f"echo $$ > pid; exec {program} 2> stderr")
        write(folder / "shell.sh", "trap : INT; stty -g > before; sh top.sh; echo $? > ended\n"
              "stty -g > after; mv ended status; read line")
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "-c", folder, "sh shell.sh")

    def tmux(self, *args):
        return subprocess.run(
            ["tmux", "-u", "-S", "tmux", "-f", "/dev/null", *map(str, args)], cwd=self.folder,
            env=ENV, check=True, capture_output=True, text=True, timeout=PATIENCE).stdout

    def screen(self, *args):
        return self.tmux("capture-pane", "-p", *args)

    def press(self, *keys):
        self.tmux("send-keys", *keys)
        return self

    def shows(self, *patterns, without=r"(?!)"):
        def shown():
            assert not (self.folder / "status").exists(), (self.folder / "stderr").read_text()
            screen = self.screen()
            found = all(re.search(pattern, screen, re.M) for pattern in patterns)
            return found and not re.search(without, screen, re.M) and screen
        try:
            return eventually(shown)
        except AssertionError:
            print(self.screen())
            raise

    def resize(self, width, height):
        self.tmux("resize-window", "-x", width, "-y", height)
        tty = self.tmux("display", "-p", "#{pane_tty}").strip()
        eventually(lambda: subprocess.check_output(["stty", "-F", tty, "size"], text=True)
                   == f"{height} {width}\n")

    def ends(self, status):
        """What it wrote to standard error. The terminal must be as it was."""
        eventually((self.folder / "status").exists)
        said, found, before, after = ((self.folder / name).read_text()
                                      for name in ("stderr", "status", "before", "after"))
        assert int(found) == status, said
        assert before == after
        assert self.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"
        return said

    def close(self):
        try:
            if not (self.folder / "status").exists():
                os.kill(int((self.folder / "pid").read_text()), signal.SIGTERM)
                assert self.ends(0) == ""
        finally:
            self.tmux("kill-server")


@pytest.fixture
def top(cluster, tmp_path):
    started = []

    def start(*args, env=(), size=(80, 24)):
        args = ["-a", cluster.address, "--timeout", "20s", *args]
        started.append(Top(tmp_path / f"top{len(started)}", args, env, size))
        return started[-1]

    yield start
    for each in started:
        each.close()


def row(node, index, state, load, **more):
    pci = f"0000:0{index}:00.0"
    return {"id": f"{node}/{pci}", "node": node, "index": index, "type": "h100", "age_ms": 0,
            "state": f"STATE_{state.upper()}", "load": load,
            "device": {"pci": pci, "memory_bytes": 80 * GIB}} | more


def made_up_nodes():
    """Every state, two holders of shares whose figures are out of date, and a hidden holder."""
    shared = {"busy_percent": 90, "memory_used_bytes": 30 * GIB, "processes_complete": True,
              "engines": [{"class": "compute", "busy_percent": 90}, {"class": "video"}],
              "processes": [{"pid": 4301, "name": "train", "user": "zoë", "job": "71",
                             "busy_percent": 25, "memory_bytes": 10 * GIB},
                            {"pid": 4302, "name": "infer", "user": "bob", "job": "72"}]}
    sharers = [{"job": "71", "user": "zoë", "shares": 1, "busy_percent": 3},
               {"job": "72", "user": "bob", "shares": 2, "busy_percent": 3}]
    finding = {"code": "gpu-lost", "severity": "SEVERITY_ERROR", "message": "a GPU is gone",
               "fix": "reseat it"}
    return [
        {"node": "n1", "gpus": [
            row("n1", 0, "shared", shared, holders=sharers),
            row("n1", 1, "allocated", {"busy_percent": 75}, holders=[{"job": "73", "user": "bob"}]),
            row("n1", 2, "allocated", {}, holders=[{"held_ms": 5}]),
            row("n1", 3, "occupied", {"busy_percent": 50}),
            row("n1", 4, "free", {"busy_percent": 0})]},
        *({"node": name, "findings": [finding],
           "gpus": [row(name, 0, "unavailable", {}, reason="REASON_LOST")]}
          for name in ("n2", "n3")),
        {"node": "n4", "stale": True,
         "gpus": [row("n4", 0, "unavailable", {}, reason="REASON_STALE", age_ms=300000)]},
        {"node": "n5"}]


@pytest.fixture
def answers():
    """What the stand-in says of usage. It cannot be worked out from the nodes' loads."""
    own = {"gpus": 0, "shares": 1, "gpus_idle": 0, "busy_percent": 26, "memory_bytes": 11 * GIB}
    return {
        "jobs": {"jobs": [own | {"job": "71"}, {"job": "72", "gpus": 0, "shares": 2},
                          {"job": "73", "gpus": 1, "shares": 0, "gpus_idle": 0,
                           "busy_percent": 74}]},
        "users": {"users": [own | {"user": "zoë", "jobs": 1},
                            own | {"user": "bob", "jobs": 2, "gpus": 1, "shares": 2}]},
        "gpus": {"gpus": [{"id": "n1/0000:00:00.0",
                           "holders": [{"job": "71", "busy_percent": 27}, {"job": "72"}]}]}}


@pytest.fixture
def scene(cluster, pb, answers):
    """Stands in for an aggregator with these nodes. A change to n1's loads goes out as a sample.
    A query that is missing from `answers` gets no reply."""
    import gpuroll_stream_pb2 as stream_pb
    nodes, stopping = made_up_nodes(), threading.Event()
    answers["snapshot"] = {"epoch": 1, "revision": 1, "nodes": nodes}

    def answer(queries):
        *envelope, request = queries.recv_multipart()
        name = pb.Request.FromString(request).WhichOneof("query")
        if found := answers.get(name):
            reply = found if isinstance(found, bytes) else ParseDict(
                {name: found}, pb.Reply()).SerializeToString()
            queries.send_multipart([*envelope, reply])

    def serve():
        with zmq.Context() as context, context.socket(zmq.ROUTER) as queries, \
                context.socket(zmq.PUB) as stream:
            queries.linger = stream.linger = 0
            queries.bind(cluster.queries_endpoint)
            stream.bind(cluster.stream_endpoint)
            while not stopping.is_set():
                if queries.poll(50):
                    answer(queries)
                rows = nodes[0]["gpus"]
                load = {"gpus": [r["load"] for r in rows]}
                sample = ParseDict({"node": "n1", "ids": [r["id"] for r in rows], "load": load},
                                   stream_pb.Sample())
                stream.send_multipart([b"sample/n1/", sample.SerializeToString()])
                stream.send_multipart(
                    [b"heartbeat/", stream_pb.Heartbeat(epoch=1, revision=1).SerializeToString()])

    (thread := threading.Thread(target=serve)).start()
    yield nodes
    stopping.set()
    thread.join()


@pytest.mark.parametrize("env, cells, coloured", [
    ([], "▇▆#!•", True),
    (["NO_COLOR=1"], "s7#!.", False),
    (["LC_ALL=C"], "s7#!.", True),
    (["LC_ALL=C", "TERM=vt220"], "s7#!.", False),
])
def test_each_state_has_its_own_cell(scene, top, env, cells, coloured):
    shown = top(env=env)
    screen = shown.shows("8 GPUs on 5 nodes +1 stale +2 errors", "busy 54%", "power -",
                         "1 free +2 allocated +1 shared +1 occupied +3 unavailable",
                         f"n1 >{re.escape(cells)} +n2 +x +n3 +x +n4 +\\? ", without="simulated")
    assert bool(COLOUR.search(shown.screen("-e"))) == coloured
    assert (screen + shown.press("3").shows("71 +zo")).isascii() == ("LC_ALL=C" in env)


def test_jobs_and_users_have_the_aggregators_figures(scene, answers, top):
    shown = top().press("3")
    shown.shows(r"71 +zoë +0 +1 +0 +26% ■{3}·{7} +11G n1", r"72 +bob +0 +2 +- +- +- n1",
                r"73 +bob +1 +0 +0 +74%", r"\(hidden\) +\(hidden\) +1 +0 +- +- ")
    answers["jobs"]["jobs"][0] |= {"busy_percent": 0, "gpus_idle": 1}
    shown.shows(r"71 +zoë +0 +1 +1 +0%")
    shown.press("4").shows("3 users", r"^> bob +2 +1 +1 +2 +0 +26%", r"\(hidden\) +- +1 +1 ")
    shown.press("Enter").shows("user bob: 2 GPUs", "n1 +0 shared +- .* 72 ", "1 allocated +75%")
    shown.press("Enter").shows("^ 71 +zoë +1 +27%", "^ 72 +bob +2 +- ")


def test_figures_that_cannot_be_fetched_become_unknown(scene, answers, top):
    shown = top("--timeout", "2s").press("3")
    shown.shows("73 +bob +1 +0 +0 +74%")
    del answers["jobs"]
    shown.shows("73 +bob +- +- +- +- ", "live, ")
    shown.press("4").shows("bob +2 +1 +1 +2 +0 +26%")


def test_wide_and_combining_characters_keep_the_columns(scene, top):
    first, second = scene[0]["gpus"][0]["holders"]
    first["user"], second["user"] = "利用者", "zoe\u0308"
    top().press("3").shows("71 {12}利用者 {7}0", "72 {12}zoe\u0308 {10}0", "73 {12}bob {10}1")
    top(env=["LC_ALL=C"]).press("3").shows(r"71 {12}\?{6} {7}0", "72 {12}zoe {10}0")


def from_a_later_version(pb):
    """Four GPUs, of which the first is free. The others have a state or a reason numbered 99."""
    gpus = [ParseDict(row("n9", index, state, {}), pb.Gpu())
            for index, state in enumerate(["free", "free", "unavailable", "free"])]
    gpus[1].ClearField("state")
    state, reason = pb.Gpu.STATE_FIELD_NUMBER, pb.Gpu.REASON_FIELD_NUMBER
    for gpu, field in zip(gpus[1:], [state, reason, reason]):
        gpu.MergeFromString(bytes([field << 3, 99]))
    return gpus


def test_an_unknown_state_or_reason_is_not_free(cluster, scene, answers, top, pb, schema_folder):
    gpus = from_a_later_version(pb)
    answers["snapshot"] = pb.Reply(snapshot={
        "epoch": 1, "revision": 1, "nodes": [{"node": "n9", "gpus": gpus}]}).SerializeToString()
    answers["gpus"] = pb.Reply(gpus={"gpus": gpus}).SerializeToString()
    shown = top()
    shown.shows("1 free .* 3 unavailable", "n9 >•xxx")
    shown.press("Enter").shows("1 unavailable", "2 unknown", "3 unknown")
    shown.press("/", "unknown", "Enter", "Escape", "End", "Enter").shows("GPU 3 +unknown")

    examples, env = ROOT / "client/examples", {"PYTHONPATH": str(schema_folder)}
    with subprocess.Popen([sys.executable, examples / "subscriber.py", cluster.host, str(PORT)],
                          env=env, text=True, stdout=subprocess.PIPE) as subscriber:
        ready = select.select([subscriber.stdout], [], [], PATIENCE)[0]
        said = ready and subscriber.stdout.readline()
        subscriber.kill()
    assert said == "1 of 4 GPUs are free: n9/0000:00:00.0\n"


def test_drilling_down_to_engines_and_processes(scene, top):
    shown = top()
    shown.shows("5 nodes by NODE")
    shown.press("Enter").shows("node n1: 5 GPUs", r"0 shared +90% +█+ ", r"2 allocated +- ")
    shown.press("Enter").shows("n1/0000:00:00.0", "memory 30G/80G +38%", "compute +90% .*██",
                               "video +-$", "4301 +train +zoë +71 +25% +10G +▃▃",
                               "4302 +infer +bob +72 +- +-$", "temp - ")
    scene[0]["gpus"][0]["load"]["engines"][0]["busy_percent"] = 5
    shown.shows("compute +5% .*█▁")
    shown.press("BSpace", "Down", "Enter").shows("73 +bob +whole +75%", "not every process")
    shown.press("5").shows("1 problem ", r"error +gpu-lost +n\[2-3\] +a GPU is gone", "fix: reseat")
    shown.press("Enter").shows("problem gpu-lost: 2 GPUs", "n2 +0 lost", "n3 +0 lost")
    shown.press("Escape").shows("1 problem ")
    shown.press("?").shows("allocated, load unknown", "- +unknown")


def test_sorting_and_filtering(scene, top):
    shown = top()
    shown.shows("5 nodes by NODE")
    shown.press("2", "r").shows(r"^> n5 .*\n  n4 .* 5m\n  n3 ")
    shown.press("3", "s", "s", "s").shows("by BUSY ", r"^> 73 .*\n  71 .*\n  72 ")
    shown.press("r").shows(r"^> 71 .*\n  73 .*\n  72 ")  # The unknown stays last.
    shown.press("/", "BOB !shared", "Enter").shows("1 job matching", "^> 73 ")
    shown.press("Escape").shows("4 jobs by")
    shown.press("/", "zoë").shows("1 job matching", "^> 71 ")
    shown.press("BSpace", "q").shows("filter: zoq", "no jobs match")
    shown.press("Enter", "Enter", "1", "/", "n[1-2,4] unavail").shows("2 nodes match", without="n3")


def test_a_simulated_fleet_at_any_size(cluster, top):
    cluster.aggregator()
    cluster.sim("--nodes", 100, interval="2s")
    shown = top("-w", "sim[0001-0090]")
    shown.shows(r"720 GPUs on 90 nodes +\* 90 simulated", r"^ sim0001\*>\S{8} \S{8} ")
    shown.press("End").shows("^ sim0090 simulated")
    shown.resize(160, 50)
    shown.shows(r"sim0090\*>", "─{100}")
    for size in (30, 6), (9, 3), (1, 1), (200, 2), (2, 40):
        shown.resize(*size)
        for keys in "1 End", "2 PPage", "3", "4", "5", "? End", "? 2 Enter End", "Enter End":
            shown.press(*keys.split())
        if size == (30, 6):
            shown.shows("2 Nodes +live, ", r"sim00\d\d/0000:f8", "not every process")
    shown.resize(80, 24)
    shown.press("2", "End").shows(r"^>\*sim0090 ", r"^ \*sim0075 ", "POWER +TEMP +AGE$", "q quit")
    shown.press("q").ends(0)


def test_it_says_when_its_data_is_old_and_recovers(cluster, pair, top):
    granted = cluster.ask("claim", "--gres", "gpu:1", "--ttl", "10m")["claim"]["id"]
    shown = top().press("3")
    shown.shows(r"live, [\d.]+s old", f"^> {granted[:8]}", "1 free +1 allocated")
    pair.aggregator.kill()
    shown.shows(r"LOST, [\d.]+s old", f"Not live: no answer .*{cluster.host}")
    pair.agent.kill()
    cluster.aggregator()
    shown.shows("ALL STALE", "0 free .* 2 unavailable", "busy - ", without="LOST|Not live")
    shown.press("1", "Enter", "Enter").shows("GPU 0 +stale")
    cluster.cli("release", granted)
    cluster.cli("forget", "n1")
    shown.shows("0 GPUs on 0 nodes", "this GPU is no longer known")
    shown.press("C-c").ends(0)


def test_an_old_report_is_called_old_even_before_its_node_is_stale(scene, top):
    scene[1]["gpus"][0]["age_ms"] = 150000
    top(size=(20, 4)).shows("OLD, [23]m old$")


def test_it_needs_a_terminal_and_an_aggregator(cluster, top):
    assert "needs a terminal" in run("gpuroll", "top", "-a", cluster.address, status=2).stderr
    assert "no answer from an aggregator" in top("--timeout", "100ms").ends(3)
    assert "type 'dumb'" in top(env=["TERM=dumb"]).ends(2)
    assert "type 'unheard-of'" in top(env=["TERM=unheard-of"]).ends(2)
    assert "use gpus" in top("--json").ends(2)


def test_a_gpus_page_tells_pods_apart(cluster, top):
    pod = api_server.recorded("list")["items"][0] | {"kind": "Pod"}
    pod["metadata"]["name"] = "trainer-5d8f7c9b6-x2k4q"
    with closing(api_server.ApiServer(cluster.host)) as api:
        api.put(api_server.node("n1", {GPU: 2}), pod)
        cluster.aggregator(f'stale_intervals = 100; kubernetes = {{ server = "{api.url}"; }};')
        n1 = GpuNode(cluster, "n1", 2)
        n1.kubelet.allocate(pod, n1.uuids)
        n1.start().run(0, (4302, pod, 5, 40))
        running = top()
        running.shows("2 allocated")
        running.press("Enter").shows("node n1")
        running.press("Enter").shows(r"^ default/trainer-5d8f7c9b6-x2k4q +default +whole",
                                     r"^ 4302 .* default/trainer-5d8f7c9b6-x2k4q +40% +5.0G")
