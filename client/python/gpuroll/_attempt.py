"""One request, sent again for as long as its reply may be lost. See common/wire/attempt.c."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ._connection import Connection, Socket, wait
from ._message import Raw
from ._units import now

_FIRST_RESEND_AFTER = 1.0  # Each later wait is twice the last.
_LONGEST_HOLD = 30.0  # For how long the aggregator holds back the reply to a waiter.


class Attempt:
    def __init__(self, request: Raw, timeout: float) -> None:
        self.request = request
        self.deadline = now() + timeout
        self.send_at = 0.0
        self._first_pause = self._pause = min(timeout / 2, _FIRST_RESEND_AFTER)
        # The reply to a request in the queue is held back, so only a broken connection loses it.
        self._hold = self._extension = min(request.claim.wait_ms / 1000, _LONGEST_HOLD)

    def use(self, connection: Connection) -> None:
        """Starts on this connection, or starts again on another, with the same deadline."""
        self.send_at, self._pause = 0.0, self._first_pause + self._hold
        connection.start_request()

    def send_and_wait(self, connection: Connection, until: float = math.inf,
                      readers: Iterable[Socket] = (), writers: Iterable[Socket] = ()) -> None:
        time = now()
        if connection.broke:
            connection.broke, self.send_at, self._pause = False, time, self._first_pause
        if time >= self.send_at:
            left = self.deadline + self._extension - time
            self.request.timeout_ms = max(1, math.ceil(1000 * left))
            if connection.send(self.request):
                self.deadline, self._extension = self.deadline + self._extension, 0
                self.send_at, self._pause = time + self._pause, 2 * self._pause
        unsent = time >= self.send_at
        wait([connection.queries, *connection.monitors, *readers],
             min(until, self.deadline, math.inf if unsent else self.send_at),
             [*writers, connection.queries] if unsent else writers)

    def await_reply(self, connection: Connection) -> bytes | None:
        self.use(connection)
        while (reply := connection.reply()) is None:
            if connection.refusal() or now() >= self.deadline:
                return None
            self.send_and_wait(connection)
        return reply
