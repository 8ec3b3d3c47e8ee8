"""Runs a StreamSync on real sockets and a clock, for a loop or for asyncio.

See client/lib/watch.c.
"""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Mapping
from typing import Any

import zmq

from . import messages
from ._connection import Connection, Socket, read_reply, wait
from ._message import Raw, parse, wrap
from ._settings import Route
from ._stream_sync import StreamSync
from ._units import now
from .errors import BadSettings, Error

_HEARTBEAT_INTERVAL = 0.25
_SILENCE = 12 * _HEARTBEAT_INTERVAL
_RESEND_AFTER = 1.0
_MAX_NODE_TOPICS = 256  # Beyond this it subscribes to all nodes, and filters.
_STEPS_PER_TURN = 100  # Limits how long the caller's event loop is held.


class Watch:
    """Keeps an exact copy of the nodes, and yields each Update to `for` or to `async for`.

    The copy moves only when an update is read. After a gap, a restart or a silence it takes a new
    snapshot by itself. One thread or task at a time may read it, and any may close it.
    """

    def __init__(self, route: Route, nodes: str | None, labels: str | None, load: bool) -> None:
        if not route.streams:
            raise BadSettings("an endpoint names only the queries; set `streams` too")
        self._route = route
        self._sync = StreamSync(nodes, labels)
        wanted = self._sync.wanted
        ends = ([""] if wanted is None or len(wanted) > _MAX_NODE_TOPICS else
                [f"{name}/" for name in wanted])
        self._topics = [f"{kind}/{end}" for kind in ["change"] + ["sample"] * load for end in ends]
        self._topics.append("heartbeat/")  # It goes last, so that it proves the others.

        self._connection: Connection | None = None
        self._probe: Connection | None = None  # To the first aggregator, while another is followed.
        self._sent: Raw | None = None
        self._error: Error | None = None
        self._current = self._failures = 0
        self._connect_at = self._give_up_at = self._send_at = self._probe_at = 0.0
        self._caught_up_at = now()  # When nothing was last waiting to be read.
        self._reported_lost = self._deadline_extended = self._closed = False
        self._doubted = False  # Nothing has been heard since a sign of trouble.
        self._reading = threading.Lock()

    @property
    def live(self) -> bool:
        """False before the first snapshot, and from a gap or a silence until the next."""
        return self._sync.live and not (self._doubted or self._closed)

    @property
    def nodes(self) -> Mapping[str, messages.NodeState]:
        """The copy, by the nodes' names and in their order. A snapshot replaces this mapping."""
        return self._sync.shown

    @property
    def gpus(self) -> list[messages.Gpu]:
        """Every GPU of the copy, in the order of `gpuroll gpus`."""
        return [gpu for node in self.nodes.values() for gpu in node.gpus]

    @property
    def findings(self) -> list[messages.Finding]:
        """Those that belong to no node, such as a store that fails."""
        return [wrap(messages.Finding, each) for each in self._sync.heartbeat.findings]

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    async def __aenter__(self) -> Watch:
        return self

    async def __aexit__(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        """Ends the iteration."""
        self._closed = True
        self._close_if_asked()

    def _close_if_asked(self) -> None:
        """While someone reads, the sockets are theirs to close."""
        if self._closed and self._reading.acquire(blocking=False):
            self._disconnect()
            self._reading.release()

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> messages.Update:
        if (update := self.next()) is None:
            raise StopIteration
        return update

    def next(self, timeout: float | None = None) -> messages.Update | None:
        """The next update, or None after `timeout` seconds or once the watch is closed."""
        deadline = math.inf if timeout is None else now() + timeout
        try:
            with self._reading:
                while not self._closed:
                    update, idle = self._turn()
                    if update is not None or now() >= deadline:
                        return update
                    if idle:
                        wait(self._sockets(), min(deadline, self._wake_at()))
                return None
        finally:
            self._close_if_asked()

    def __aiter__(self) -> Watch:
        return self

    async def __anext__(self) -> messages.Update:
        if not self._reading.acquire(blocking=False):
            raise RuntimeError("another task is reading this watch")
        try:
            while not self._closed:
                await asyncio.sleep(0)  # A busy stream must not starve the other tasks.
                update, idle = self._turn()
                if update is not None:
                    return update
                if idle:
                    await self._wait_async()
            raise StopAsyncIteration
        finally:
            self._reading.release()
            self._close_if_asked()

    async def _wait_async(self) -> None:
        # ZeroMQ's descriptors are edge-triggered, so they do not signal what is already waiting.
        if any(socket.getsockopt(zmq.EVENTS) & zmq.POLLIN for socket in self._sockets()):
            return
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        descriptors = [socket.getsockopt(zmq.FD) for socket in self._sockets()]
        timer = loop.call_later(self._wake_at() - now(), ready.set)
        try:
            for descriptor in descriptors:
                loop.add_reader(descriptor, ready.set)
            await ready.wait()
        finally:
            timer.cancel()
            for descriptor in descriptors:
                loop.remove_reader(descriptor)

    def _sockets(self) -> list[Socket]:
        if not self._connection:
            return []
        source = self._connection.stream if self._sync.request is None else self._connection.queries
        return [source, *self._connection.monitors]

    def _wake_at(self) -> float:
        at = (self._connect_at if not self._connection else self._give_up_at
              if self._sync.request is None else min(self._send_at, self._give_up_at))
        return min(at, now() + _HEARTBEAT_INTERVAL)  # So that a close is noticed.

    def _turn(self) -> tuple[messages.Update | None, bool]:
        """Does what can be done without waiting. Gives an update, and whether nothing is left."""
        for _ in range(_STEPS_PER_TURN):
            try:
                update, idle = self._step()
            except Error as error:
                self._error = error
                update, idle = self._give_up(now() + _RESEND_AFTER), False
            except BaseException:
                self._sync.rejoin("the reader was interrupted")  # It may have dropped a change.
                raise
            if self._sync.live:
                self._reported_lost, self._failures, self._error = False, 0, None
            if update is not None:
                view = wrap(messages.Update, update)
                if view.kind == "snapshot" and self._current:
                    update.fallback = True
                return view, False
            if idle:
                return None, True
        return None, False

    def _step(self) -> tuple[Raw | None, bool]:
        time = now()
        if self._first_is_back(time):
            self._disconnect()
            self._sync.rejoin("the first aggregator is back")
            self._current = 0
        if not self._connection:
            if time >= self._connect_at:
                self._connect(time)
            return None, not self._connection

        connection = self._connection
        if self._sync.request is not None:
            if self._sent is not self._sync.request:
                # All that came before the first request is older than its answer.
                if not self._sync.request.snapshot.page_token and connection.published():
                    return None, False
                connection.start_request()
                self._sent, self._send_at = self._sync.request, time
                self._give_up_at = time + max(self._route.timeout, _SILENCE)
            if time >= self._send_at:
                self._send_at = time + _RESEND_AFTER / (1 if connection.send(self._sent) else 50)
            if (reply := connection.reply()) is not None:
                update = self._sync.take_page(read_reply(reply, "snapshot"))
                self._give_up_at, self._doubted = now() + _SILENCE, False
                return update, False
        elif frames := connection.published():
            self._give_up_at, self._deadline_extended = time + _SILENCE, False
            self._doubted = False
            update = self._sync.take_published(*frames)
            # Samples are not given to a caller that has fallen behind, so that it reaches changes.
            behind = frames[0].startswith(b"sample/") and time - self._caught_up_at > _SILENCE
            return None if behind else update, False

        if refusal := connection.refusal():
            raise refusal
        self._doubted |= connection.broke or time >= self._give_up_at
        connection.broke = False
        # A process that was stopped gets time to read its backlog before it calls this a silence.
        self._caught_up_at = time
        if time > self._give_up_at + 1 and not self._deadline_extended:
            self._give_up_at, self._deadline_extended = time + 2 * _HEARTBEAT_INTERVAL, True
        return (None, True) if time < self._give_up_at else (self._give_up(time), False)

    def _connect(self, time: float) -> None:
        self._connection = Connection(self._route, self._current, self._topics)
        patience = self._route.timeout / len(self._route.queries)
        if self._sync.has_shown:
            patience = min(patience, _SILENCE)
        self._give_up_at = time + patience + 2 * _HEARTBEAT_INTERVAL

    def _disconnect(self) -> None:
        for connection in self._connection, self._probe:
            if connection:
                connection.close()
        self._connection = self._probe = None

    def _give_up(self, connect_at: float) -> Raw | None:
        """Moves on to the next aggregator. A caller that has a copy is told at once that it is out
        of date. An error is raised only once every aggregator has been tried."""
        streams = self._route.streams
        silent = streams[self._current] if self._sync.has_shown else " or ".join(streams)
        self._sync.rejoin("contact was lost")
        self._disconnect()
        self._current, self._connect_at = (self._current + 1) % len(streams), connect_at
        self._failures, self._deadline_extended = self._failures + 1, False
        all_tried = self._failures >= len(streams)
        if self._error and all_tried:
            error, self._error = self._error, None
            raise error
        if self._reported_lost or not (self._sync.has_shown or all_tried):
            return None
        self._reported_lost = True
        return self._sync.update(
            "lost", cause=str(self._error or f"no answer from an aggregator at {silent}"))

    def _first_is_back(self, time: float) -> bool:
        """Listens for its heartbeat. An authority is not left for one that is none."""
        if not self._current or not self._sync.live or time < self._probe_at:
            return False
        self._probe_at = time + _RESEND_AFTER
        if self._probe and self._probe.refusal():
            self._probe.close()
            self._probe = None
        self._probe = self._probe or Connection(self._route, 0, ["heartbeat/"])
        heard = list(iter(self._probe.published, None))
        return bool(heard) and (
            parse(messages.Heartbeat, heard[-1][1]).authority or not self._sync.heartbeat.authority)
