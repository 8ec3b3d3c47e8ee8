"""libgpuroll, as installed and as called from C."""

import os
import subprocess
import threading
import time

import pytest
import zmq

from harness import BUILD, ENV, PATIENCE, ROOT, Daemon, eventually
from machine import write

EXAMPLE = ROOT / "client/examples/controller"
SANITIZE = "-fsanitize=address,undefined"  # As the library under test is built.


def call(address, *lines, options=("timeout", "20s"), env={}):
    return subprocess.run([BUILD / "tests/library_user", address, *options], env=ENV | env,
                          input="\n".join(lines), text=True, timeout=2 * PATIENCE, check=True,
                          stdout=subprocess.PIPE).stdout.splitlines()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


def with_pkg_config(prefix, folder):
    library = next(prefix.rglob("libgpuroll.so")).parent
    flags = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "gpuroll"],
        text=True,
        env=os.environ | {"PKG_CONFIG_PATH": str(library / "pkgconfig")},
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", SANITIZE,
                    EXAMPLE / "controller.c", *flags.split(), f"-Wl,-rpath,{library}",
                    "-o", folder / "controller"], check=True)


def with_cmake(prefix, folder):
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", folder, "-G", "Ninja",
                    f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_C_FLAGS={SANITIZE}"], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)


@pytest.mark.parametrize("build", [with_pkg_config, with_cmake])
def test_the_example_controller(cluster, machine, prefix, tmp_path, build):
    build(prefix, tmp_path)
    machine.amd("0000:03:00.0")
    busy = machine.amd("0000:04:00.0", busy=80) / "gpu_busy_percent"
    controller = Daemon(tmp_path / "controller", ["gpu:2", cluster.address], tmp_path / "log")
    try:
        cluster.aggregator()
        cluster.agent("n1", machine)
        controller.wait_for_log("free GPUs: 1\ngpu:2: busy\n")
        write(busy, 0)
        assert controller.process.wait(PATIENCE) == 0
    finally:
        controller.kill()
    assert controller.log.endswith("fits\n  GPU 0, n1/0000:03:00.0\n  GPU 1, n1/0000:04:00.0\n")


def test_the_installed_cli_finds_the_library(prefix):
    assert str(prefix) in subprocess.check_output(["ldd", prefix / "bin/gpuroll"], text=True)


def test_it_cannot_print_exit_or_take_signals():
    listing = subprocess.check_output(["nm", "-Du", BUILD / "lib/libgpuroll.so"], text=True)
    used = {line.split()[-1].split("@")[0] for line in listing.splitlines()}
    assert "zmq_connect" in used
    assert not used & {"stdout", "stderr", "printf", "puts", "perror", "write", "exit", "_exit",
                       "abort", "signal", "sigaction", "zsys_init"}


def test_fields_by_path(cluster, machine):
    machine.amd("0000:03:00.0", busy=3)
    cluster.aggregator()
    cluster.agent("n1", machine, interval="5s")
    cluster.wait_for_gpus(1)
    assert call(
        cluster.address,
        "gpus filter.states occupied filter.states free filter.max_busy_percent 3.5 lean true -- "
        "gpus gpus.id gpus.state gpus.load.busy_percent gpus.device.model gpus.nonsense",
        "free filter.min_free_memory_bytes 999999999999 -- whole", "node name n2", "fre",
        "gpus filter.node n1", "gpus lean yes", "gpus filter n1", "gpus lean.x 1", "gpus.filter",
    ) == [
        "0 [1] n1/0000:03:00.0 free 3 [0] [0]", "0 0", "2 no node 'n2' is known",
        "1 Request has no field 'fre'; did you mean 'free'?",
        "1 Filter has no field 'node'; did you mean 'nodes'?",
        "1 lean: 'yes' is neither true nor false", "1 filter: name one of its fields",
        "1 lean.x: lean has no fields", "1 'gpus.filter' is not a query"]


def test_bad_options():
    assert "did you mean 'timeout'" in call("127.0.0.1", options=["timout", "1s"])[0]
    assert call("127.0.0.1", options=["timeout", "soon"])[0].startswith("1 timeout: ")
    assert "insecure" in call("192.0.2.1")[0]


def test_a_lost_reply_is_survived_and_a_late_one_ignored(cluster, pb):
    def serve():
        lost, resent = server.recv_multipart(), server.recv_multipart()
        server.send_multipart([*resent[:-1], pb.Reply(status={"nodes": 1}).SerializeToString()])
        while (second := server.recv_multipart()) == lost:
            pass
        for request, nodes in (lost, 666), (second, 2):
            server.send_multipart(
                [*request[:-1], pb.Reply(status={"nodes": nodes}).SerializeToString()]
            )

    with zmq.Context() as context, context.socket(zmq.ROUTER) as server:
        server.rcvtimeo = PATIENCE * 1000
        server.bind(cluster.queries_endpoint)
        (thread := threading.Thread(target=serve)).start()
        answers = call(cluster.address, "status -- nodes", "status -- nodes")
        thread.join()
    assert answers == ["0 1", "0 2"]


def test_a_call_has_a_deadline_and_fails_over(make_cluster):
    dead, live = make_cluster(), make_cluster()
    assert call(dead.address, "status", options=["timeout", "50ms"])[0].startswith("4 no answer")
    live.aggregator()
    assert call(f"{dead.address},{live.address}", "status -- nodes", options=["timeout", "4s"]) == [
        "0 0"
    ]


def test_it_reads_the_settings_of_the_command(cluster, keys, tmp_path):
    cluster.flags = keys.flags()
    cluster.aggregator()
    path, env = tmp_path / "gpuroll/client.conf", {"XDG_CONFIG_HOME": str(tmp_path)}
    write(path, f"""aggregators = ["{cluster.address}"]; keys = "{keys.folder}";
                    identity = "reader"; timeout = "20s"; cuda_ordinals = true;""")
    status, forget = call("-", "status -- nodes", "forget nodes n1", options=[], env=env)
    assert status == "0 0" and forget.startswith("3 ") and "reader" in forget
    options = ["config", path, "identity", "admin"]
    assert not call("-", "forget nodes n1", options=options)[0].startswith("3 ")
    assert "refused the connection" in call(
        cluster.address, "status", options=["config", "", "timeout", "20s"], env=env)[0]
    write(path, '\ntimeot = "1s";')
    assert call(cluster.address, env=env)[0].startswith(f"1 {path}:2: unknown setting 'timeot'")


def test_it_keeps_many_claims_and_tells_which_are_lost(cluster, machine):
    def say(line):
        print(line, file=user.stdin, flush=True)
        return user.stdout.readline().split()

    def listed():
        return {claim["id"] for claim in cluster.ask("claims")["claims"]}

    machine.amd("0000:03:00.0")
    settings, pipe = "sharing = ({ shard = 64; });", subprocess.PIPE
    aggregator = cluster.aggregator(settings)
    cluster.agent("n1", machine, interval="600ms")
    cluster.wait_for_states("free")
    with subprocess.Popen([BUILD / "tests/library_user", cluster.address, "timeout", "20s"],
                          env=ENV, stdin=pipe, stdout=pipe, text=True) as user:
        ids = []
        for i in range(40):
            ids.append(say(f"claim fit.gres shard:1 ttl_ms {2000 + i % 7 * 99} -- claim.id")[1])
            assert say(f"keep {ids[-1]}") == ["0"]
        assert say("keep c0") == ["2"] and say(f"keep {ids[5]}") == ["0"]
        say(f"unkeep {ids.pop()}")
        say(f"release id {ids.pop()}")
        eventually(lambda: listed() == set(ids))
        time.sleep(1)
        assert listed() == set(ids) and say("lost 0") == ["0"]

        cluster.cli("release", taken := ids.pop())
        assert say(f"lost {PATIENCE * 1000}") == ["1", taken]
        assert say(f"held {taken}") == say("lost 0") == ["0"] and say(f"held {ids[0]}") == ["1"]

        aggregator.kill()
        eventually(lambda: say(f"held {ids[0]}") == ["0"])
        cluster.aggregator(settings)
        eventually(lambda: all(say(f"held {each}") == ["1"] for each in ids))
        assert listed() == set(ids) and say("lost 0") == ["0"]
    assert user.returncode == 0
