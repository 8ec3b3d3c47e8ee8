"""Sends a request until it is answered, to each aggregator in turn. See common/wire/requester.c."""

from __future__ import annotations

import math
import os

import zmq

from . import messages
from ._connection import Connection, read_reply, wait
from ._message import Raw
from ._settings import Route
from ._units import now
from .errors import Error, Invalid, Refused, Timeout

# Only the authority knows the claims, so any other aggregator would give a wrong answer.
NEEDS_AUTHORITY = {"claim", "renew", "release", "claims", "queue", "disable", "enable"}

_FIRST_RESEND_AFTER = 1.0  # Each later wait is twice the last.
_LONGEST_HOLD = 30.0  # For how long the aggregator holds back the reply to a waiter.
_PROBE_PAUSE, _PROBE_TIMEOUT = 0.5, 0.2
_MAX_REQUEST_BYTES = 256 << 10


def _await_reply(connection: Connection, request: Raw, timeout: float) -> bytes | None:
    deadline, send_at = now() + timeout, 0.0
    first_pause = min(timeout / 2, _FIRST_RESEND_AFTER)
    # The reply to a request in the queue is held back, so only a broken connection has lost it.
    hold = min(request.claim.wait_ms / 1000, _LONGEST_HOLD)
    pause = first_pause + hold
    connection.start_request()
    while (reply := connection.reply()) is None:
        time = now()
        if connection.refusal() or time >= deadline:
            return None
        if connection.broke:
            connection.broke, send_at, pause = False, time, first_pause
        if time >= send_at:
            request.timeout_ms = math.ceil(1000 * (deadline + hold - time))
            if connection.send(request):
                deadline, hold, send_at, pause = deadline + hold, 0, time + pause, 2 * pause
        unsent = time >= send_at
        wait([connection.queries, *connection.monitors],
             deadline if unsent else min(deadline, send_at), connection.queries if unsent else None)
    return reply


class _Requester:
    """It serves one call at a time."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.current = 0
        self.connection: Connection | None = None
        self.probe: Connection | None = None  # To the first aggregator, while another is current.
        self.probe_at = 0.0

    def close(self) -> None:
        for connection in self.connection, self.probe:
            if connection:
                connection.close()

    def switch(self, index: int) -> None:
        if self.connection:
            self.connection.close()
        self.current, self.connection = index, None
        if not index:
            self.connection, self.probe = self.probe, None
        elif not self.probe:
            self.probe = Connection(self.route, 0)

    def first_is_back(self) -> bool:
        """The probe connects in the background, so one that is still away costs no time."""
        if not self.probe or now() < self.probe_at:
            return False
        self.probe_at = now() + _PROBE_PAUSE
        if self.probe.refusal():
            self.probe.close()
            self.probe = Connection(self.route, 0)
        return bool(self.probe.queries.poll(0, zmq.POLLOUT)) and _await_reply(
            self.probe, messages.Request._raw_class(status={}), _PROBE_TIMEOUT) is not None

    def exchange(self, query: str, request: Raw) -> bytes:
        for_authority = query in NEEDS_AUTHORITY
        asked = self.route.queries[:1] if for_authority else self.route.queries
        if self.current and (for_authority or self.first_is_back()):
            self.switch(0)
        refusal: Error | None = None
        for _ in asked:
            # A refusal is from an earlier call, and the key may have been allowed since.
            if self.connection and (self.connection.refusal()
                                    or (for_authority and self.connection.fell_back)):
                self.switch(self.current)
            connection = self.connection = self.connection or Connection(self.route, self.current)
            reply = _await_reply(connection, request, self.route.timeout / len(asked))
            if reply is not None:
                return reply
            refusal = connection.refusal() or refusal
            self.switch((self.current + 1) % len(asked))
        raise refusal or Timeout(
            f"no answer from an aggregator at {' or '.join(asked)} within {self.route.timeout:g}s")


class Requesters:
    """Lends each call a connection, so that a claim that waits holds up no other thread."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.closed = False
        self._idle: dict[int, list[_Requester]] = {}  # By process, as sockets do not survive fork.

    def close(self) -> None:
        self.closed = True
        for requester in self._idle.pop(os.getpid(), []):
            requester.close()

    def check_open(self) -> None:
        if self.closed:
            raise Refused("the client is closed")

    def call(self, query: str, request: Raw) -> Raw:
        """Takes a Request, and gives that member of the Reply."""
        self.check_open()
        if request.ByteSize() > _MAX_REQUEST_BYTES:
            raise Invalid(f"the request is over the limit of {_MAX_REQUEST_BYTES} bytes")
        try:
            requester = self._idle[os.getpid()].pop()
        except LookupError:
            requester = _Requester(self.route)
        try:
            reply = requester.exchange(query, request)
        except BaseException:
            requester.close()  # After Ctrl-C, this is what takes a waiter out of the queue.
            raise
        self._idle.setdefault(os.getpid(), []).append(requester)
        if self.closed:
            self.close()
        return read_reply(reply, query)
