"""The Python package finds settings and keys as the command does."""

import re
import shutil

import pytest

import gpuroll
from harness import ROOT, run
from machine import write

GOOD = [
    'aggregators = ["@"];', 'aggregators : "@"', '\ufeffaggregators=("@","@"),\r\n# end',
    '/* a\n "b */ aggregators = [ // c\n"@" ] insecure = FALSE cuda_ordinals = true\r',
    'aggregators = ["\\x31@1"]; streams = []; timeout = "1min30.5s"',
    'aggregators = ["tcp://@2"]; streams = ["tcp://@3"];',
]
BAD = [
    'timeot = "1s";', 'timeout = 2;', 'timeout = "2";', 'timeout = "2h";', 'timeout = "1s" "2s";',
    'insecure = "true";', 'insecure = yes;', 'keys = "";', 'keys = "a\\nb";', "keys = 'a';",
    'keys = "a;', '/* a', '@include "x"', 'keys = "a"; keys = "b";', 'aggregators = [];',
    'aggregators = ["a",];', 'aggregators = ["a" "b"];', 'aggregators = ["a";', 'keys = /a;',
    'aggregators = [1];', 'aggregators = {};', 'aggregators = ["a:0"];', 'aggregators = "::1";',
    'aggregators = ["a:65533"];', 'aggregators = ["tcp://a"];', 'aggregators = ["1.2.3"];',
    'aggregators = ["*"];', 'aggregators = ["a,b"];', 'aggregators = ["ipc://"];', 'keys true',
    'keys = “a”;', 'insecure = true;;', 'keys =',
]


def command(tmp_path, *args, status=0, **env):
    return run("gpuroll", *args, status=status,
               env={"XDG_CONFIG_HOME": str(tmp_path / "home"), **env})


def test_both_take_the_same_files(cluster, open_client, tmp_path):
    cluster.aggregator()
    host, port = cluster.address.split(":")
    for text in GOOD:
        for mark, value in ("@1", cluster.address[1:]), ("@2", f"{host}:{int(port) + 1}"), (
                "@3", f"{host}:{int(port) + 2}"), ("@", cluster.address):
            text = text.replace(mark, value)
        write(tmp_path / "home/gpuroll/client.conf", text)
        assert cluster.address in command(tmp_path, "status", "--json", "--timeout=20s").stdout
        assert cluster.address in open_client().status().aggregator
        assert next(open_client().watch()).kind == "snapshot"


def test_both_refuse_the_same_files_at_the_same_line(cluster, open_client, tmp_path):
    path = tmp_path / "client.conf"
    for text in BAD:
        path.write_text(f"# one\n\n{text}\n")
        said = command(tmp_path, "status", "-c", path, "-a", cluster.address, status=2).stderr
        assert f"{path}:3: " in said, text
        with pytest.raises(gpuroll.BadSettings, match=f"^{path}:3: "):
            open_client(cluster.address, config=path)


def test_the_example_loads_with_every_setting_on(open_client, tmp_path):
    text = re.sub(r"^#(?=\w+ =)", "", (ROOT / "conf/client.conf").read_text(), flags=re.MULTILINE)
    write(tmp_path / "etc/client.conf", text)
    route = open_client(timeout=None)._requesters.route
    assert route == (["tcp://head1:7611", "tcp://head2:7611"],
                     ["tcp://head1:7002", "tcp://head2:7002"], 2, None, True)


def test_an_argument_beats_the_variable_which_beats_the_files(open_client, tmp_path, monkeypatch):
    def stream(*args, **options):
        return open_client(*args, **options)._requesters.route.streams[0]

    assert stream() == "tcp://127.0.0.1:7612"
    write(tmp_path / "etc/client.conf", 'aggregators = ["localhost:1000"];')
    assert stream() == "tcp://127.0.0.1:1002"
    write(tmp_path / "home/gpuroll/client.conf", 'streams = ["tcp://[::1]:9"];')
    assert (stream(), stream(config="")) == ("tcp://[::1]:9", "tcp://127.0.0.1:7612")
    monkeypatch.setenv("GPUROLL_AGGREGATOR", "127.0.0.2:2000")
    assert (stream(), stream("127.0.0.3")) == ("tcp://127.0.0.2:2002", "tcp://127.0.0.3:7612")
    for address in "head1", "192.0.2.1", "127.example.org", "[2001:db8::1]":
        with pytest.raises(gpuroll.BadSettings, match="not a loopback address"):
            open_client(address)  # Nothing connects before a query.
    with pytest.raises(gpuroll.BadSettings, match="cannot read .*absent"):
        open_client(config=tmp_path / "absent")


def test_both_choose_the_same_key(cluster, machine, keys, open_client, tmp_path, monkeypatch):
    def owners():
        with open_client(cluster.address).claim("shard:1") as claim:
            said = command(tmp_path, "claim", "--gres=shard:1", "-a", cluster.address, "--json",
                           "--timeout=20s", GPUROLL_KEYS=str(folder)).stdout
            return claim.owner, re.search(r'"owner":"(\w+)"', said)[1]

    machine.amd("0000:03:00.0")
    keys.keygen("user1", "--role", "controller")
    cluster.flags = keys.flags()
    cluster.aggregator("sharing = ({ shard = 16; });")
    cluster.agent("n1", machine, interval="1s")
    cluster.wait_for_states("free")
    folder = shutil.copytree(keys.folder, tmp_path / "etc/keys")
    assert owners() == ("admin", "admin")
    (folder / "admin.key_secret").unlink()
    assert owners() == ("controller", "controller")
    (tmp_path / "home/gpuroll").mkdir(parents=True)
    shutil.copy(folder / "user1.key_secret", tmp_path / "home/gpuroll/user.key_secret")
    assert owners() == ("user1", "user1")
    write(tmp_path / "home/gpuroll/client.conf", 'identity = "admin"; keys = "/nonexistent";')
    monkeypatch.setenv("GPUROLL_KEYS", str(folder := keys.folder))
    assert owners() == ("admin", "admin")

    # A personal key that is not allowed gives way to the reader's.
    (tmp_path / "home/gpuroll/client.conf").unlink()
    keys.keygen("user1", "--revoke")
    cluster.daemons[0].reload()
    client = open_client(cluster.address)
    assert client.status().nodes == 1 and next(client.watch()).kind == "snapshot"
    with pytest.raises(gpuroll.Refused, match="reader"):
        client.claim("shard:1")


def test_a_refused_key_is_no_timeout(cluster, make_cluster, keys, open_client, tmp_path):
    keys.keygen("user1", "--role", "reader")
    keys.keygen("user1", "--revoke")
    cluster.flags = keys.flags()
    cluster.aggregator()
    (plain := make_cluster()).aggregator()
    other = type(keys)(tmp_path / "other")
    for address, options, cause in [
        (cluster.address, {"keys": keys.folder, "identity": "user1"}, "the key .*user1.key_secret"),
        (cluster.address, {"keys": other.folder}, "not the aggregator.key here"),
        (cluster.address, {}, "if it uses keys"),
        (plain.address, {"keys": keys.folder}, "it uses no keys"),
    ]:
        client = open_client(address, **options)
        for ask in client.status, client.watch().next:
            with pytest.raises(gpuroll.KeyRefused, match=cause):
                ask()
    with pytest.raises(gpuroll.KeyRefused, match="agent.key_secret"):
        open_client(cluster.address, keys=keys.folder, identity="agent").watch().next()


def test_bad_key_files(keys, open_client):
    path = keys.folder / "admin.key_secret"
    good = path.read_text()
    for text, cause in [(good + 'node = "a"\n', r":\d: expected"), ("", "no public-key"),
                        (good.replace('secret-key = "', 'secret-key = "x'), "not 40 characters"),
                        (good + good, "given twice")]:
        path.write_text(text)
        with pytest.raises(gpuroll.BadSettings, match=f"{path}.*{cause}"):
            open_client(keys=keys.folder)
    path.write_text(good)
    path.chmod(0o640)
    with pytest.raises(gpuroll.BadSettings, match="others can read"):
        open_client(keys=keys.folder)
