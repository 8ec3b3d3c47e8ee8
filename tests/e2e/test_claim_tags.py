"""Claims for controllers: tags, keys, and claiming for another user."""

import csv
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import zmq
from google.protobuf import json_format

import gpuroll
from harness import FIXTURES, PATIENCE, eventually, run
from test_cards import back_up, restore
from test_claims import claim, held
from test_library import call
from test_run_claim import HOLD, finish, refusal, start  # noqa: F401
from web import fetch

PORTAL = 'claim_for_others = ["portal"];'


def tags_of(found):
    return {tag["name"]: tag["value"] for tag in found["tags"]}


def as_key(name):
    return "--identity", name


@pytest.fixture
def site(cluster, keys, machine):
    """Starts an aggregator with keys, and a node with three GPUs."""
    def start_site(config=""):
        for name in "portal", "user1", "user2":
            keys.keygen(name, "--role", "controller")
        for slot in range(3):
            machine.amd(f"0000:0{slot + 3}:00.0")
        cluster.flags = keys.flags()
        aggregator = cluster.aggregator(PORTAL + config)
        cluster.agent("n1", machine)
        cluster.wait_for_states("free", "free", "free")
        return aggregator
    return start_site


def test_a_restarted_controller_finds_its_work(cluster, running, open_client):
    running(2)
    tags = {"job": "17", "formula": '=1+1,"<b>é', "empty": ""}
    made = open_client(cluster.address).claim(
        "gpu:2", ttl="1h", key="=job-17", tags=tags, owner="portal", for_user="user1")
    made.detach()
    cluster.daemons[0].kill()
    cluster.aggregator()

    client = open_client(cluster.address)
    found, = client.claims(owners="portal").claims
    assert (found.id, found.tags, found.key, found.owner, found.controller) == (
        made.id, tags, "=job-17", "user1", "portal")
    uuids = [gpu["device"]["uuid"] for gpu in cluster.gpus()]
    assert found.places[0].uuids == uuids and client.keep(found.id).tags == tags
    over_http = json.loads(fetch(cluster.host, "/api/v1/claims?owners=user1").text)
    assert tags_of(over_http["claims"][0]) == tags
    row, = csv.DictReader(cluster.cli("claims", "--csv").stdout.splitlines())
    assert (row["tags"], row["key"], row["controller"], row["uuids"]) == (
        'job=17,formula==1+1,"<b>é,empty=', "'=job-17", "portal", ",".join(uuids))
    assert client.claim("gpu:2", key="=job-17", owner="portal", for_user="user1").id == made.id


def test_tags_have_limits_and_belong_to_the_key(cluster, pair, open_client):
    client = open_client(cluster.address)
    most = {f"t{i:02}": "x" * 61 for i in range(16)}
    for tags, cause in [(most | {"t00": "x" * 62}, "1024 bytes"), ({"=a": "b"}, "is not a name"),
                        (dict.fromkeys([*most, "more"], ""), "at most 16 tags"),
                        ({"a": "b\nc"}, "control character")]:
        with pytest.raises(gpuroll.Invalid, match=cause):
            client.claim(tags=tags)
    for words, cause in [(["a"], "'a' is not NAME=VALUE"),
                         (["a=1", "--tag", "a=2"], "a is given twice")]:
        assert f"--tag: {cause}" in cluster.cli(
            "claim", "--gres", "gpu", "--tag", *words, status=2).stderr
    assert not held(cluster)

    first = client.claim(tags=most, key="k")
    assert client.claim(tags=dict(reversed(most.items())), key="k") is first
    with pytest.raises(gpuroll.Invalid, match="has other tags"):
        client.claim(tags=most | {"t03": "y"}, key="k")
    assert call(cluster.address,
                "claim fit.gres gpu tags a=1 tags b=2 key c -- claim.key") == ["0 c"]
    assert tags_of(cluster.ask("claims")["claims"][1]) == {"a": "1", "b": "2"}
    assert "a=1,b=2" in cluster.cli("claims").stdout
    assert "--tag is for a new claim" in refusal(
        cluster, "--claim", first.id, "--tag", "a=1", status=2)


def test_only_those_with_the_right_claim_for_others(cluster, site):
    aggregator = site('limits = ({ user = "user1"; gpus = 2; });')
    for_user1 = "--for-user", "user1", "--key", "k"
    assert "the key user2 may not claim for another user" in cluster.cli(
        "claim", "--gres", "gpu", *for_user1, *as_key("user2"), status=3).stderr
    own = claim(cluster, "gpu", *for_user1, *as_key("user1"))
    made = claim(cluster, "gpu", *for_user1, *as_key("portal"))
    assert "controller" not in own and made["id"] != own["id"]
    assert (made["owner"], made["controller"]) == ("user1", "portal")
    assert "user1" in claim(
        cluster, "gpu", "--for-user", "user1", *as_key("portal"), status=1)["limit"]
    for user, cause in [("user2", "is for another user"), ("x" * 64, "1 to 63 bytes"),
                        ("a,b", "one user")]:
        assert cause in cluster.cli("claim", "--gres", "gpu", "--for-user", user, "--key", "k",
                                    *as_key("portal"), status=2).stderr

    cluster.config.write_text("")
    aggregator.reload()
    cluster.cli("claim", "--gres", "gpu", "--for-user", "user2", *as_key("portal"), status=3)
    for name, status in ("user1", 0), ("portal", 0), ("user2", 3):
        cluster.cli("renew", made["id"], *as_key(name), status=status)
    cluster.cli("release", own["id"], *as_key("portal"), status=3)
    cluster.cli("release", made["id"], *as_key("portal"))
    assert [(event["user"], event["by"], event["cause"])
            for event in cluster.ask("events")["events"]
            if event.get("claim") == made["id"]] == [
        ("user1", "portal", "claimed"), ("user1", "portal", "released")]

    cluster.config.write_text('\nclaim_for_others = ["*"];')
    assert "conf:2: " in run("gpuroll-aggregator", "-c", cluster.config, "--check-config",
                             status=2).stderr


def test_they_wait_across_a_restart_and_are_hidden_from_readers(cluster, keys, site):
    aggregator = site("hide_names = true;")
    mine = "--for-user", "user1", "--tag", "secret=1", *as_key("portal")
    first = claim(cluster, "gpu:3", "--key", "secret-key", *mine)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(claim, cluster, "gpu", "--wait", f"{PATIENCE}s", *mine)
        eventually(lambda: cluster.ask("queue")["waiting"])
        aggregator.kill()
        cluster.aggregator(PORTAL + "hide_names = true;")
        waiter, = eventually(lambda: cluster.ask("queue", "-u", "portal")["waiting"])
        assert (waiter["owner"], waiter["controller"]) == ("user1", "portal")
        seen = "".join(cluster.cli(query, "--json", *as_key("reader")).stdout
                       for query in ("claims", "queue", "events"))
        assert first["id"] in seen and waiter["id"] in seen
        assert not any(word in seen for word in ("secret", "portal", "user1"))
        cluster.cli("release", first["id"], *as_key("user1"))
        second = waiting.result()
    assert (second["controller"], tags_of(second)) == ("portal", {"secret": "1"})

    # As a reader, the controller is one from whom others' names are hidden.
    allowed = keys.folder / "allowed/portal.key"
    allowed.write_text(allowed.read_text().replace('"controller"', '"reader"'))
    cluster.daemons[-1].reload()
    cluster.cli("renew", second["id"], *as_key("portal"), status=3)
    found, = cluster.ask("claims", "-u", "portal", *as_key("portal"))["claims"]
    assert (found["owner"], found["key"], found["tags"]) == ("user1", second["key"], second["tags"])


def test_a_claim_that_a_backup_lacks_returns_to_its_controller(cluster, site, start):  # noqa: F811
    aggregator = site()
    back_up(cluster)
    request = ["--ttl", "1h", "--key", "k", "--tag", "job=17", "--for-user", "user1",
               *as_key("portal")]
    made = claim(cluster, "gpu:2", *request)
    job = start("--claim", made["id"], "--gres", "gpu:1", *as_key("user1"), *HOLD)
    assert job.stdout.readline()
    restore(cluster, aggregator)
    back, = eventually(lambda: cluster.ask("claims", "-u", "portal")["claims"])
    for field in "id", "owner", "controller", "key", "tags", "places":
        assert back[field] == made[field]
    assert finish(job) == 0

    cluster.daemons[-1].kill()
    cluster.aggregator(PORTAL)
    assert claim(cluster, "gpu:2", *request)["id"] == made["id"]
    assert "something else" in cluster.cli("claim", "--gres", "gpu:1", *request, status=2).stderr


def test_a_controller_takes_a_lost_claim_back_for_the_same_user(cluster, keys, site, pb, connect):
    site()
    lost = claim(cluster, "gpu", "--for-user", "user1", "--tag", "job=17", *as_key("portal"))
    cluster.cli("release", lost["id"])

    def take_back(name, **changes):
        queries = connect(zmq.REQ, cluster.queries_endpoint, **keys.curve(name))
        request = pb.Request()
        json_format.ParseDict(lost | changes, request.claim.lost)
        queries.send(request.SerializeToString())
        return pb.Reply.FromString(queries.recv())

    assert "may not claim for another user" in take_back("user2", controller="user2").error.message
    assert "is not a name" in take_back("portal", tags=[{}]).error.message
    back = take_back("portal").claim.claim
    assert (back.owner, back.controller, back.tags[0].value) == ("user1", "portal", "17")


def test_stored_tags_and_controllers_are_read(cluster):
    with closing(sqlite3.connect(cluster.folder / "aggregator.db")) as db:
        db.executescript((FIXTURES / "compat/store-1-tags.sql").read_text())
    cluster.aggregator()
    found, = cluster.ask("claims")["claims"]
    assert (found["owner"], found["controller"], found["key"], tags_of(found)) == (
        "user1", "portal", "job-17", {"job": "17"})
    assert call(cluster.address, "claim fit.gres gpu:1 owner portal for_user user1 key job-17"
                " -- claim.id") == [f"0 {found['id']}"]
