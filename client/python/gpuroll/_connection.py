"""The sockets to one aggregator. Only `wait` blocks. See common/wire/connection.c."""

from __future__ import annotations

import math
import os
import re
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import zmq

from . import messages
from ._files import Key
from ._message import Raw, parse, wrap
from ._settings import Route
from ._units import now
from .errors import Invalid, KeyRefused, NotFound, Refused

Socket = Any  # pyzmq's types differ from version to version.

_HANG_UPS = 5  # So many count as a refusal. Fewer could come from an aggregator that was killed.
_EVENTS = (zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
           | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH)


def receive(socket: Socket) -> list[bytes] | None:
    try:
        return list(socket.recv_multipart(zmq.DONTWAIT))
    except zmq.Again:
        return None


def wait(readers: Iterable[Socket], until: float, writers: Iterable[Socket] = ()) -> None:
    events = {socket: int(zmq.POLLIN) for socket in readers}
    for socket in writers:
        events[socket] = events.get(socket, 0) | zmq.POLLOUT
    poller = zmq.Poller()
    for socket, mask in events.items():
        poller.register(socket, mask)
    poller.poll(math.ceil(1000 * max(0, until - now())))


def read_reply(data: bytes, query: str) -> Raw:
    reply = parse(messages.Reply, data)
    if reply.HasField("error"):
        error = wrap(messages.Error, reply.error)
        if error.message == "this key has been revoked":
            raise KeyRefused(error.message)
        raise {"invalid": Invalid, "not_found": NotFound}.get(error.code, Refused)(error.message)
    if not reply.HasField(query):
        raise Refused("cannot use the aggregator's reply: it is the reply to a different query")
    return getattr(reply, query)


def _close(pid: int, context: Any, sockets: list[Socket], may_hang: bool) -> None:
    if pid != os.getpid():
        return
    for socket in sockets:
        socket.monitor(None, 0)  # A monitor that nobody reads would block libzmq's thread.
    for socket in sockets:
        socket.close()
    if may_hang:
        threading.Thread(target=context.term, name="gpuroll-close", daemon=True).start()
    else:
        context.term()


class Connection:
    """Each has its own context, whose thread may be stuck in the look-up of a host name. That then
    delays neither the caller nor the connection to the next aggregator."""

    def __init__(self, route: Route, index: int, topics: Iterable[str] = ()) -> None:
        self.broke = False  # The link for queries has gone down since the caller cleared this.
        self._route, self._index = route, index
        self._serial = self._hang_ups = 0
        self._refusal = ""
        self._endpoints: dict[Socket, str] = {}
        self.monitors: dict[Socket, Socket] = {}  # The socket that each reports on.
        self.fell_back: set[Socket] = set()  # Those that use the reader's key.
        self._sockets: list[Socket] = []
        by_name = any(re.match(r"tcp://(?!\[|[0-9.]+:)", endpoints[index])
                      for endpoints in (route.queries, route.streams) if endpoints)
        try:
            self._context: Any = zmq.Context()
            self.close = weakref.finalize(
                self, _close, os.getpid(), self._context, self._sockets, by_name)
            # At exit, another thread may still be using it. Some versions of mypy reject `=` here.
            setattr(self.close, "atexit", False)
            self.queries = self._connect(zmq.DEALER, route.queries[index])
            if topics:
                self.stream = self._connect(zmq.SUB, route.streams[index])
        except zmq.ZMQError as error:
            raise Refused(f"cannot connect to {route.queries[index]}: {error}") from None
        for topic in topics:
            self.stream.subscribe(topic.encode())

    def _socket(self, kind: int) -> Socket:
        self._sockets.append(socket := self._context.socket(kind))
        socket.linger = 0
        return socket

    def _connect(self, kind: int, endpoint: str) -> Socket:
        socket, monitor = self._socket(kind), self._socket(zmq.PAIR)
        socket.maxmsgsize = 64 << 20
        # A request must not wait for a connection, or it could be sent after its deadline.
        socket.immediate = int(kind == zmq.DEALER)
        if kind == zmq.DEALER:  # Nor may TCP go on sending it for minutes, as after a close.
            socket.tcp_maxrt = math.ceil(1000 * self._route.timeout)
        socket.rcvhwm = 50000  # The stream piles up here while a snapshot is fetched.
        socket.reconnect_ivl, socket.reconnect_ivl_max = 20, 250
        socket.ipv6 = int(endpoint.startswith("tcp://["))
        if credentials := self._route.credentials:
            socket.curve_serverkey = credentials.server.public.encode()
            self._use_key(socket, credentials.own)
        monitor.rcvhwm = 0
        socket.monitor(f"inproc://monitor-{int(kind)}", _EVENTS)
        monitor.connect(f"inproc://monitor-{int(kind)}")
        socket.connect(endpoint)
        self._endpoints[socket], self.monitors[monitor] = endpoint, socket
        return socket

    def _use_key(self, socket: Socket, key: Key) -> None:
        socket.curve_publickey, socket.curve_secretkey = key.public.encode(), key.secret.encode()

    def _take_denial(self, socket: Socket) -> None:
        credentials = self._route.credentials
        if credentials and credentials.fallback and socket not in self.fell_back:
            self.fell_back.add(socket)
            try:
                socket.disconnect(self._endpoints[socket])
            except zmq.ZMQError:
                pass  # libzmq has dropped the endpoint already.
            self._use_key(socket, credentials.fallback)
            socket.connect(self._endpoints[socket])
        else:
            self._refusal = (f"the key {credentials.own.path if credentials else 'that was given'}:"
                             " it is not allowed there, or its role may not do this")

    def refusal(self) -> KeyRefused | None:
        """Reads what has become of the handshakes."""
        for monitor, socket in self.monitors.items():
            while frames := receive(monitor):
                event = int.from_bytes(frames[0][:2], sys.byteorder)
                if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                    self._take_denial(socket)
                elif socket is not self.queries:
                    continue
                elif event == zmq.EVENT_DISCONNECTED:
                    self.broke = True
                elif event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
                    self._hang_ups = _HANG_UPS
                else:
                    self._hang_ups += 1
        if not self._refusal and self._hang_ups >= _HANG_UPS:
            self._refusal = "the connection: " + (
                "it uses no keys, or its key is not the aggregator.key here"
                if self._route.credentials else "if it uses keys, name their folder with keys=")
        if not self._refusal:
            return None
        return KeyRefused(
            f"the aggregator at {self._route.queries[self._index]} has refused {self._refusal}")

    def start_request(self) -> None:
        """From now on, replies to earlier requests are ignored."""
        self._serial += 1

    def send(self, request: Raw) -> bool:
        """The serial goes in the envelope, which the aggregator sends back."""
        try:
            self.queries.send_multipart(
                [b"%d" % self._serial, b"", request.SerializeToString()], zmq.DONTWAIT)
        except zmq.Again:
            return False
        return True

    def reply(self) -> bytes | None:
        while frames := receive(self.queries):
            if len(frames) == 3 and frames[0] == b"%d" % self._serial:
                self._hang_ups = 0
                return frames[2]
        return None

    def published(self) -> list[bytes] | None:
        """A topic and a body."""
        while frames := receive(self.stream):
            if len(frames) == 2:
                return frames
        return None
