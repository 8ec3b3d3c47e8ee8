"""Sends a request until it is answered, to each aggregator in turn. See common/wire/requester.c."""

from __future__ import annotations

import os
from collections.abc import Callable

import zmq

from . import messages
from ._attempt import Attempt
from ._connection import read_reply
from ._leader import Aggregators, LeaderSearch
from ._message import Raw
from ._settings import Route
from ._units import now
from .errors import Error, Invalid, Refused, Timeout

# Any other aggregator would refuse these, or give a wrong or older answer.
NEEDS_AUTHORITY = {"claim", "renew", "release", "claims", "queue", "disable", "enable", "silence",
                   "unsilence"}

_PROBE_PAUSE, _PROBE_TIMEOUT = 0.5, 0.2
_MAX_REQUEST_BYTES = 256 << 10


class _Requester:
    """It serves one call at a time."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.all = Aggregators(route)
        self.current = route.queries[0]
        self.probe_at = 0.0

    def close(self) -> None:
        for endpoint in list(self.all.open):
            self.all.drop(endpoint)

    def preferred(self) -> str:
        """A leader has the caller's own changes soonest."""
        leads = self.all.term and self.all.leader in self.route.queries
        return self.all.leader if leads else self.route.queries[0]

    def preferred_is_back(self) -> bool:
        """It connects in the background, so one that is still away costs no time."""
        if now() < self.probe_at:
            return False
        self.probe_at = now() + _PROBE_PAUSE
        probe = self.all.connect(self.preferred())
        status = Attempt(messages.Request._raw_class(status={}), _PROBE_TIMEOUT)
        return bool(probe.queries.poll(0, zmq.POLLOUT)) and status.await_reply(probe) is not None

    def ask_each(self, request: Raw) -> bytes:
        listed = self.route.queries
        if self.current != self.preferred() and self.preferred_is_back():
            self.all.drop(self.current)
            self.current = self.preferred()
        refusal: Error | None = None
        for _ in listed:
            connection = self.all.connect(self.current)
            reply = Attempt(request, self.route.timeout / len(listed)).await_reply(connection)
            if reply is not None:
                return reply
            refusal = connection.refusal() or refusal
            self.all.drop(self.current)
            self.current = listed[(listed.index(self.current) + 1) % len(listed)]
            if self.current != self.preferred():
                self.all.connect(self.preferred())
        raise refusal or Timeout(
            f"no answer from an aggregator at {' or '.join(listed)} within {self.route.timeout:g}s")

    def exchange(self, query: str, request: Raw, check: Callable[[], None]) -> bytes:
        if query not in NEEDS_AUTHORITY:
            return self.ask_each(request)
        reply = LeaderSearch(self.all, query, request).exchange(check)
        self.current = self.preferred()
        return reply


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

    def call(self, query: str, request: Raw, check: Callable[[], None] = lambda: None) -> Raw:
        """Takes a Request, and gives that member of the Reply. While the authority has not replied,
        `check` is called now and then, and may raise to withdraw the request."""
        self.check_open()
        if request.ByteSize() > _MAX_REQUEST_BYTES:
            raise Invalid(f"the request is over the limit of {_MAX_REQUEST_BYTES} bytes")
        try:
            requester = self._idle[os.getpid()].pop()
        except LookupError:
            requester = _Requester(self.route)
        try:
            reply = requester.exchange(query, request, check)
        except BaseException:
            requester.close()  # After Ctrl-C, this is what takes a waiter out of the queue.
            raise
        self._idle.setdefault(os.getpid(), []).append(requester)
        if self.closed:
            self.close()
        return read_reply(reply, query)
