"""The highest rate of reports, and what happens at five times that."""

import select
import signal
import socket
import struct
import threading
import time
from statistics import median

import zmq

from results import note, report
from rig import ADDRESS, BUSY, MIB, Aggregator, Process, Rig, wait_for

CONNECTIONS = 8
CAPTURE = "127.0.0.1:7620"
OVERLOAD, OVERLOAD_SECONDS = 5, 60
PHASE_SECONDS = 4  # Under overload every GPU is idle for this long, and then busy, in turn.
DATING_SECONDS = 0.25  # How far a report's age may be out.
LOADS_PER_INVENTORY = 30
GREETING = (b"\xff" + bytes(8) + b"\x7f\3\0" + b"NULL".ljust(52, b"\0")
            + b"\4\31\5READY\13Socket-Type\0\0\0\3PUB")


def simulate(rig, address, busy, interval_ms):
    return Process(rig, "gpuroll-sim", "-a", address, "--nodes", rig.nodes, "--connections",
                   CONNECTIONS, "--busy", busy, "--interval", f"{interval_ms}ms",
                   ready="simulating")


def taken(status):
    return status["reports_received"] - status["reports_rejected"] - status["reports_dropped"]


def highest_rate(rig, options):
    aggregator = Aggregator(rig)
    sim = simulate(rig, ADDRESS, BUSY, max(10, rig.nodes // 25))
    aggregator.await_whole()
    time.sleep(2)
    before, cpu = rig.ask("status"), aggregator.cpu()
    time.sleep(options.window)
    after, cpu = rig.ask("status"), aggregator.cpu() - cpu
    count = taken(after) - taken(before)
    report(
        f"Reports a CPU second, {rig.nodes:,} nodes on {CONNECTIONS} connections",
        f"{count / cpu:,.0f}, at {count * 1000 / (after['uptime_ms'] - before['uptime_ms']):,.0f}"
        " a second",
        "60,000",
        count / cpu >= 60000,
    )
    sim.stop(signal.SIGKILL)
    aggregator.stop(signal.SIGKILL)
    return count / cpu


def capture(rig, busy):
    """One message on each of the simulator's topics."""
    messages = {}
    with zmq.Context() as context, context.socket(zmq.SUB) as receiver:
        receiver.rcvtimeo = 60000
        receiver.subscribe(b"")
        receiver.bind(f"tcp://{CAPTURE}")
        sim = simulate(rig, CAPTURE, busy, 500)
        while len(messages) < 2 * rig.nodes:
            topic, body = receiver.recv_multipart()
            messages[topic] = body
        sim.stop(signal.SIGKILL)
    return messages


def fields(*values):
    """The fields from 2 on, each of one length. They override those earlier in a message."""
    return b"".join(
        bytes([number << 3, *(value >> shift & 127 | 128 for shift in (0, 7, 14)), value >> 21])
        for number, value in enumerate(values, 2))


def framed(messages, kind, n_fields):
    """For each connection, its messages as ZMTP has them, but for the fields at their ends."""
    tail = len(fields(*[0] * n_fields))
    frames = [bytes([1, len(topic)]) + topic + struct.pack(">BQ", 2, len(body) + tail) + body
              for topic, body in sorted(messages.items()) if topic.startswith(kind)]
    return [frames[first::CONNECTIONS] for first in range(CONNECTIONS)]


class Replay(threading.Thread):
    """Repeats the simulator's reports, far faster than it could make them. Like an agent, it never
    waits for a connection that is full, and drops the reports that come due meanwhile."""

    def __init__(self, rig):
        super().__init__(daemon=True)
        idle, busy = capture(rig, 0), capture(rig, 100)
        self.inventories = framed(idle, b"inventory/", 3)
        self.phases = [framed(messages, b"load/", 4) for messages in (idle, busy)]
        self.started_at, self.interval, self.rounds, self.over = time.monotonic(), 1.0, 0, False
        self.rounds_sent = 0.0

    def is_busy(self, at):
        return int((at - self.started_at) / PHASE_SECONDS) % 2

    def run(self):
        try:
            self.send()
        except ConnectionError as error:
            print(f"  (the aggregator has cut a connection: {error})")

    def round_of(self, number, interval, generation, changed):
        now = time.monotonic()
        repeated = slice(None) if changed else slice(
            self.rounds % LOADS_PER_INVENTORY, None, LOADS_PER_INVENTORY)
        # Half the nodes promise only a report a second. They stay fresh, so their rows can be
        # checked, while the others turn stale and must not be blamed for it.
        promised = 1.0 if number < CONNECTIONS // 2 else interval
        inventory = fields(1, generation, max(10, round(promised * 1000)))
        load = fields(1, generation, self.rounds, int((now - self.started_at) * 1000))
        return memoryview(inventory.join(self.inventories[number][repeated] + [b""])
                          + load.join(self.phases[self.is_busy(now)][number] + [b""]))

    def send(self):
        host, port = ADDRESS.split(":")
        peers = [socket.create_connection((host, int(port))) for _ in range(CONNECTIONS)]
        for peer in peers:
            peer.sendall(GREETING)
        time.sleep(0.5)
        unsent, intervals = {}, [0] * CONNECTIONS
        generations, due_at = [0] * CONNECTIONS, time.monotonic()
        while not self.over:
            interval = self.interval
            self.rounds += 1
            for number, peer in enumerate(peers):
                if peer not in unsent:
                    changed, intervals[number] = intervals[number] != interval, interval
                    generations[number] += changed
                    unsent[peer] = self.round_of(number, interval, generations[number], changed)
                    self.rounds_sent += 1 / CONNECTIONS
            due_at = max(due_at + interval, time.monotonic() - 1)
            while (left := due_at - time.monotonic()) > 0:
                for peer in select.select([], unsent, [], left)[1]:
                    unsent[peer] = unsent[peer][peer.send(unsent[peer], socket.MSG_DONTWAIT):]
                    if not unsent[peer]:
                        del unsent[peer]
        for peer in peers:
            peer.close()


def check_answer(rig, replay):
    """For some fresh GPUs, whether each is shown as it was at the age that is given."""
    asked_at = time.monotonic()
    rows = rig.ask("gpus", "-w", ",".join(
        f"sim{number:04}" for number in range(1, rig.nodes, max(1, rig.nodes // 20))))["gpus"]
    answered_at = time.monotonic()
    for row in rows:
        age = row["age_ms"] / 1000
        possible = {replay.is_busy(asked_at - age - DATING_SECONDS),
                    replay.is_busy(answered_at - age + DATING_SECONDS)}
        if row["state"] == "free":
            yield False in possible
        elif row["state"] != "unavailable":
            yield True in possible or row["load"]["busy_percent"] <= 10


def overload(rig, rate):
    replay, aggregator = Replay(rig), Aggregator(rig)
    replay.start()
    aggregator.await_whole()
    calm_rss, before, rounds = aggregator.rss(), rig.ask("status"), replay.rounds
    rounds_sent, replay.interval = replay.rounds_sent, rig.nodes / rate
    sizes, answers, waits, blamed, started_at = [], [], [], False, time.monotonic()
    while time.monotonic() - started_at < OVERLOAD_SECONDS:
        time.sleep(1)
        answers += check_answer(rig, replay)
        waits.append(rig.ask("status").get("behind_ms", 0))
        blamed |= "node-stale" in rig.run("gpuroll", "problems", "-a", ADDRESS, "--json",
                                          "--timeout", "60s", ok=(0, 1)).stdout
        sizes.append(aggregator.rss())
    after, ended_at = rig.ask("status"), time.monotonic()
    offered = (replay.rounds - rounds) * rig.nodes / (ended_at - started_at)
    sent = (replay.rounds_sent - rounds_sent) * rig.nodes / (ended_at - started_at)

    replay.interval = 1.0
    wait_for(lambda: "behind_ms" not in (status := rig.ask("status"))
             and status["nodes_fresh"] == rig.nodes, "the aggregator to catch up", patience=20)
    recovery = time.monotonic() - ended_at
    replay.over = True
    replay.join()

    early, late = max(sizes[:len(sizes) // 2]), max(sizes[len(sizes) // 2:])
    wrong = answers.count(False)
    label = f"{OVERLOAD} times that for {OVERLOAD_SECONDS} s"
    report(
        f"{label}: reports a second",
        f"{offered:,.0f} offered, {sent:,.0f} got through TCP, "
        f"{(taken(after) - taken(before)) / (ended_at - started_at):,.0f} taken, "
        f"{median(waits):.0f} ms behind",
        f"{rate:,.0f} offered",
        offered >= 0.9 * rate,
    )
    report(
        f"{label}: memory",
        f"{calm_rss / MIB:.0f} MiB before, up to {early / MIB:.0f} in the first half and "
        f"{late / MIB:.0f} in the second",
        "level",
        late <= 1.1 * early,
    )
    report(
        f"{label}: answers",
        f"{wrong} of {len(answers):,} fresh rows wrong, {after['connections_cut']} connections cut,"
        f" {'some' if blamed else 'no'} node blamed",
        "none",
        answers and not wrong and not blamed and not after["connections_cut"],
    )
    note(f"{label}: caught up afterwards", f"in {recovery:.1f} s")


def ceiling(folder, options):
    with Rig(folder / "ceiling", options.nodes) as rig:
        rate = highest_rate(rig, options)
    with Rig(folder / "overload", options.nodes) as rig:
        overload(rig, OVERLOAD * rate)
