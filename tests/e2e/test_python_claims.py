"""Claims from Python, and the scheduler among the examples."""

import os
import queue
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuroll
from harness import ENV, PATIENCE, ROOT, eventually


def listed(client):
    return {claim.id for claim in client.claims().claims}


def test_many_are_renewed_until_they_are_released(cluster, machine, open_client):
    machine.amd("0000:03:00.0")
    cluster.aggregator("sharing = ({ shard = 64; });")
    cluster.agent("n1", machine, interval="600ms")
    cluster.wait_for_states("free")
    client, other = open_client(cluster.address), open_client(cluster.address)
    claims = [client.claim("shard:1", ttl="2s") for _ in range(50)]
    claims.insert(0, client.claim("shard:1", ttl="1h"))
    client.renew(claims[0].id, ttl="2s")
    handed_over = other.keep((first := claims.pop()).id)
    first.detach()
    client.release(claims.pop().id)
    claims.pop().release()
    client.claim("shard:1", ttl=2.5).detach()
    eventually(lambda: listed(client) == {claim.id for claim in [*claims, handed_over]})
    assert all(claim.held and not claim.lost for claim in claims) and not first.held
    assert client.claim("shard:1", key="a") is client.claim("shard:1", key="a")
    with client.claim("shard:1", ttl="1h") as detached:
        detached.detach()
        client.keep(detached.id)
    client.close()
    assert listed(other) == {handed_over.id}


def test_a_loss_is_told(cluster, pair, open_client):
    client, told = open_client(cluster.address), queue.Queue()
    with client.claim("gpu:2", ttl="2s") as claim:
        assert (claim.node, claim.indexes) == ("n1", [0, 1]) and not claim.wait_lost(0.01)
        claim.on_lost(told.put)
        cluster.cli("release", claim.id)
        assert told.get(timeout=PATIENCE) is claim and claim.wait_lost() and not claim.held
        with pytest.raises(gpuroll.ClaimLost, match=claim.id):
            claim.check()
    with pytest.raises(gpuroll.ClaimLost), client.claim() as claim:
        cluster.cli("release", claim.id)
    with pytest.raises(KeyError), client.claim():
        raise KeyError
    assert not listed(client)


def test_it_is_not_known_to_be_held_during_an_outage_and_outlasts_it(cluster, pair, open_client):
    claim = open_client(cluster.address).claim(ttl="2s")
    pair.aggregator.kill()
    eventually(lambda: not claim.held)
    with pytest.raises(gpuroll.Timeout, match="not been renewed"):
        claim.check()
    cluster.aggregator()
    eventually(lambda: claim.held)


def test_it_waits_in_the_queue_across_a_restart(cluster, pair, open_client):
    client = open_client(cluster.address)
    holder = client.claim("gpu:2")
    with pytest.raises(gpuroll.NeverFits, match="gpu:3 can never fit"):
        client.claim("gpu:3", wait="1h")
    for wait in None, "200ms":
        with pytest.raises(gpuroll.Busy, match="gpu:1 is busy now; nodes rejected: 1 ") as error:
            client.claim("gpu:1", wait=wait)
        assert error.value.fit.verdict == "busy" and not client.queue().waiting

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.claim, "gpu:2", wait=PATIENCE, ttl="2s", note="next")
        eventually(lambda: [each.note for each in client.queue().waiting] == ["next"])
        pair.aggregator.kill()
        cluster.aggregator()
        time.sleep(2)  # Longer than the lease that it will get.
        holder.release()
        assert waiting.result().held and waiting.result().fence > holder.fence


def test_an_interrupted_waiter_leaves_the_queue(cluster, pair, open_client):
    def interrupt(*_):
        raise KeyboardInterrupt

    client = open_client(cluster.address)
    client.claim("gpu:2")
    before = signal.signal(signal.SIGUSR1, interrupt)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        pool.submit(lambda: eventually(lambda: client.queue().waiting)
                    and os.kill(os.getpid(), signal.SIGUSR1))
        client.claim(wait=PATIENCE)
    signal.signal(signal.SIGUSR1, before)
    eventually(lambda: not client.queue().waiting)


def test_closing_ends_the_waits_of_other_threads_and_leaves_no_claim(cluster, pair, open_client):
    client, other = open_client(cluster.address), open_client(cluster.address)
    for _ in range(2):
        client.claim("gpu:1")
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(client.claim, "gpu:1", wait=PATIENCE, ttl="1h") for _ in range(2)]
        eventually(lambda: len(other.queue().waiting) == 2)
        client.close()
    assert [str(wait.exception()) for wait in waits] == ["the client is closed"] * 2
    cluster.wait_for_states("free", "free")
    assert not listed(other)


def test_a_child_of_fork_can_ask_and_leaves_its_parents_claim(cluster, pair):
    script = """if True:
        import os, sys, gpuroll
        with gpuroll.Client(sys.argv[1], timeout=20) as client, client.claim() as claim:
            if not os.fork():
                client.claim()
                sys.exit()
            assert os.wait()[1] == 0
            assert [each.id for each in client.claims().claims] == [claim.id]
        gpuroll.Client(sys.argv[1], timeout=20).claim()  # This must not keep it from exiting."""
    subprocess.run([sys.executable, "-Bc", script, cluster.address], env=ENV, check=True,
                   cwd=ROOT / "client/python", timeout=PATIENCE)


def test_the_example_scheduler(cluster, running):
    running(2)
    env = ENV | {"GPUROLL_AGGREGATOR": cluster.address, "PYTHONPATH": str(ROOT / "client/python")}
    said = subprocess.check_output(
        [sys.executable, "-B", ROOT / "client/examples/scheduler.py", "n1"], env=env, text=True,
        input="sh -c 'sleep 0.2; echo got $CUDA_VISIBLE_DEVICES'\n" * 5, timeout=PATIENCE)
    assert said.count("got GPU-") == 5 and not cluster.ask("claims")["claims"]
    assert all(f"got {gpu['device']['uuid']}" in said for gpu in cluster.gpus())


def test_a_release_that_has_failed_can_be_repeated(cluster, pair, open_client):
    claim = open_client(cluster.address, timeout=3).claim(ttl="8h")
    pair.aggregator.kill()
    with pytest.raises(gpuroll.Timeout):
        claim.release()
    cluster.aggregator()
    claim.release()
    assert not listed(open_client(cluster.address)) and not claim.lost


def test_two_clients_that_wait_with_one_key_get_one_claim(cluster, pair, open_client):
    watcher, *twins = (open_client(cluster.address) for _ in range(3))
    both = watcher.claim("gpu:2", ttl="1h")
    both.detach()
    with ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(each.claim, key="job-17", wait="1h") for each in twins]
        eventually(lambda: watcher.queue().waiting)
        time.sleep(1)
        both.release()
        assert waits[0].result(20).id == waits[1].result(20).id


def test_a_claim_is_lost_when_its_key_is_revoked(cluster, keys, machine, open_client):
    machine.amd("0000:03:00.0")
    keys.keygen("user1", "--role", "controller")
    cluster.flags = keys.flags()
    cluster.aggregator()
    cluster.agent("n1", machine)
    cluster.wait_for_states("free")
    client = open_client(cluster.address, keys=keys.folder, identity="user1")
    claim = client.claim(ttl=3)
    keys.keygen("user1", "--revoke")
    assert claim.wait_lost(PATIENCE)
    with pytest.raises(gpuroll.ClaimLost, match="revoked"):
        claim.check()
    with pytest.raises(gpuroll.KeyRefused):
        client.status()
