"""The Python package's mirror, compared with libgpuroll's and with the aggregator itself."""

import asyncio
import json
import random
import sys
import threading
import time

import pytest

import gpuroll
from gpuroll import messages
from gpuroll._stream_sync import StreamSync
from gpuroll._units import expand_hosts
from harness import PATIENCE, ROOT, Daemon, ageless, eventually
from machine import write


def read_until(watch, condition):
    """The first update for which the condition holds."""
    for _ in range(10000):
        update = watch.next(PATIENCE)
        assert update is not None
        if condition(update):
            return update
    pytest.fail("the condition never came true")


@pytest.mark.parametrize("nodes", [None, "n[1-2]"])
def test_it_gives_the_updates_of_the_command(cluster, machine, open_client, nodes):
    def catch_up(condition):
        read_until(watch, lambda update: ours.append(update.to_dict()) or condition())

    def states():
        return [(gpu.node, gpu.state) for gpu in watch.gpus if gpu.node != "n10"]

    busy = machine.amd("0000:03:00.0") / "gpu_busy_percent"
    cluster.aggregator()
    client, ours = open_client(cluster.address), []
    command = cluster.watch("--json", *["-w", nodes] * bool(nodes))
    watch = client.watch(nodes)
    catch_up(lambda: watch.live)
    agents = [cluster.agent(name, machine, interval="400ms") for name in ("n10", "n2", "n1")]
    catch_up(lambda: states() == [("n1", "free"), ("n2", "free")])
    assert list(watch.nodes) == ["n1", "n2"] + ["n10"] * (not nodes)
    write(busy, 90)
    catch_up(lambda: states() == [("n1", "occupied"), ("n2", "occupied")])
    assert agents[1].stop() == 0
    client.forget("n2")
    catch_up(lambda: "n2" not in watch.nodes)
    eventually(lambda: command.log.count("\n") >= len(ours))
    assert ours == [json.loads(line) for line in command.log.splitlines()[:len(ours)]]


def test_load_samples_move_the_copy_but_not_what_was_read(cluster, machine, open_client):
    busy = machine.amd("0000:03:00.0", busy=80) / "gpu_busy_percent"
    cluster.aggregator()
    cluster.agent("n1", machine)
    cluster.wait_for_states("occupied")
    watch = open_client(cluster.address).watch(load=True)
    read_until(watch, lambda update: update.kind == "load")
    before = watch.gpus[0]
    write(busy, 90)
    update = read_until(watch, lambda _: watch.gpus[0].load.busy_percent == 90)
    assert update.gpus[0].load == watch.gpus[0].load and before.load.busy_percent == 80
    assert ageless(watch.gpus[0].to_dict()) == ageless(cluster.gpus()[0])


def test_it_fails_over_and_returns(make_cluster, open_client):
    first, second = make_cluster(), make_cluster()
    doomed, _ = first.aggregator(), second.aggregator()
    watch = open_client([first.address, second.address]).watch()
    assert first.address in next(watch).aggregator
    doomed.kill()
    assert next(watch).kind == "lost" and not watch.live
    update = next(watch)
    assert (update.kind, update.fallback, update.cause) == ("snapshot", True, "contact was lost")
    first.aggregator()
    update = next(watch)
    assert first.address in update.aggregator and not update.fallback and watch.live
    assert watch.next(0) is None
    threading.Timer(0.1, watch.close).start()
    assert list(watch) == []


def test_asyncio_is_not_blocked_and_a_cancelled_read_loses_nothing(cluster, pair, open_client):
    async def follow():
        async with client.watch() as watch:
            assert (await watch.__anext__()).kind == "snapshot"
            with pytest.raises(asyncio.TimeoutError):
                while True:
                    await asyncio.wait_for(watch.__anext__(), 0.1)
            claiming = asyncio.ensure_future(asyncio.to_thread(client.claim, "gpu:2"))
            async for update in watch:
                assert update.kind == "change"
                if [gpu.state for gpu in watch.gpus] == ["allocated"] * 2:
                    watch.close()
            assert watch.gpus[0].holders[0].claim == (await claiming).id

    client = open_client(cluster.address)
    asyncio.run(asyncio.wait_for(follow(), PATIENCE))


class World:
    """A model of an aggregator, which remembers its state at every revision."""

    def __init__(self, chance):
        self.chance, self.epoch, self.past = chance, 0, {}
        self.nodes, self.outbox = {}, []
        self.restart()

    def restart(self):
        self.epoch, self.revision, self.told, self.last, self.changed = self.epoch + 1, 0, 0, {}, []
        self.past[self.epoch, 0] = self.nodes

    def rows(self, node, gpus):
        return [messages.Gpu(id=f"{node}/{at}", index=value, device=messages.Device(pci=str(at)))
                for at, value in sorted(gpus.items())]

    def change(self):
        node, at = f"n{self.chance.randrange(12)}", self.chance.randrange(3)
        gpus, dice = dict(self.nodes.get(node, {})), self.chance.random()
        self.nodes, self.revision = {**self.nodes, node: gpus}, self.revision + 1
        if dice < 0.1:
            del self.nodes[node]
            fields = {"forgotten": True}
        elif dice < 0.3:
            gpus.pop(at, None)
            fields = {"removed": f"{node}/{at}"}
        else:
            gpus[at] = self.chance.randrange(1000)
            fields = {"gpus": self.rows(node, {at: gpus[at]})}
        self.outbox.append((f"change/{node}/", messages.Change(
            epoch=self.epoch, revision=self.revision, previous_revision=self.last.get(node, 0),
            node=node, **fields)))
        self.last[node], self.past[self.epoch, self.revision] = self.revision, self.nodes
        self.changed.append(messages.NodeRevision(node=node, revision=self.revision))

    def heartbeat(self):
        self.outbox.append(("heartbeat/", messages.Heartbeat(
            epoch=self.epoch, revision=self.revision, previous_revision=self.told,
            changed=self.changed)))
        self.told, self.changed = self.revision, []

    def page(self, token, wanted):
        names = sorted(name for name in self.nodes if name > token and name in wanted)
        return messages.SnapshotReply(
            epoch=self.epoch, revision=self.revision,
            next_page_token=names[2] if names[3:] else None,
            nodes=[messages.NodeState(node=name, gpus=self.rows(name, self.nodes[name]))
                   for name in names[:3]])._state[0]


@pytest.mark.parametrize("nodes", [None, "n[0-7]"])
def test_a_live_copy_is_exact_whatever_is_lost(nodes):
    chance, wanted = random.Random(1), expand_hosts(nodes or "n[0-11]")
    world, sync, causes, checked = World(chance), StreamSync(nodes), set(), 0
    for _ in range(6000):
        chance.choices([world.change, world.heartbeat, world.restart, list], [200, 90, 1, 250])[0]()
        update, heard = None, False
        if sync.request is not None:
            update = sync.take_page(world.page(sync.request.snapshot.page_token, wanted))
        elif world.outbox:
            topic, message = world.outbox.pop(0)
            if chance.random() > 0.03:
                update = sync.take_published(topic.encode(), message._state[0].SerializeToString())
                heard = topic == "heartbeat/" and message.revision == sync.shown.revision
        causes.add(update and update.cause)
        # One who follows only some nodes learns of a loss from the next heartbeat.
        if sync.live and (heard or not nodes):
            truth = world.past[sync.shown.epoch, sync.shown.revision]
            assert {name: node.gpus for name, node in sync.shown.items()} == {
                name: world.rows(name, gpus) for name, gpus in truth.items() if name in wanted}
            checked += 1
    assert checked > 300 and causes >= {"some changes were missed", "the aggregator has restarted"}


def test_host_lists(cluster, open_client):
    assert expand_hosts("g[08-10,7]-ib, r[1-2]n[9-10]\nx") == {
        "g08-ib", "g09-ib", "g10-ib", "g7-ib", "r1n9", "r1n10", "r2n9", "r2n10", "x"}
    for text in "g[1", "g]", "g[2-1]", "g[a]", "g[]", "g[[1]]", "g[1-1000]h[1-1001]":
        cluster.cli("watch", "-w", text, status=2)
        with pytest.raises(gpuroll.Invalid):
            open_client(cluster.address).watch(text)


def test_the_example_alert_bot(cluster, pair, machine, tmp_path):
    bot = Daemon(sys.executable, ["-B", ROOT / "client/examples/alert_bot.py"], tmp_path / "log", {
        "GPUROLL_AGGREGATOR": cluster.address, "PYTHONPATH": str(ROOT / "client/python")})
    try:
        pair.agent.kill()
        bot.wait_for_log("ALERT n1 ")
        cluster.agent("n1", machine)
        bot.wait_for_log("OK n1 node-stale")
        expiring = cluster.ask("claim", "--gres", "gpu", "--ttl", "100ms", "--wait", "20s")["claim"]
        bot.wait_for_log(f"Z {expiring['id']} {expiring['owner']} n1/")
        pair.aggregator.kill()
        bot.wait_for_log("BLIND no answer")
    finally:
        bot.kill()


def test_a_copy_that_is_polled_rarely_is_not_live_once_its_aggregator_is_gone(
        cluster, pair, open_client):
    watch = open_client(cluster.address).watch()
    read_until(watch, lambda *_: watch.live)
    time.sleep(1)  # Heartbeats pile up, and must not pass for news.
    pair.aggregator.kill()
    time.sleep(1)
    while watch.next(0):
        continue
    assert not watch.live
