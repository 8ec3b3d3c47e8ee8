"""Getting claims, and keeping them until they are released or lost."""

from __future__ import annotations

import heapq
import logging
import math
import os
import pwd
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

from . import messages
from ._message import Raw, wrap
from ._requester import Requesters
from ._units import now
from .errors import (Busy, ClaimLost, DoesNotFit, Error, KeyRefused, NeverFits, NotFound, Refused,
                     Timeout)

_log = logging.getLogger("gpuroll")

_RETRY_AFTER = 0.2
_LONGEST_PERIOD = 5.0  # Even with a long lease, a lost claim is noticed soon.
_QUIET_START = 10.0  # How long an aggregator with no nodes may just be starting.
_CLOSE_PATIENCE = 3.0  # A thread that waits in the queue wakes at least every two seconds.


class HeldClaim(messages.Claim):
    """A claim that is renewed in the background. Its fields are those of the last renewal.

    Leaving its `with` block releases it. That raises ClaimLost if the claim was lost and the
    program has not been told in any other way.
    """

    def __init__(self, keeper: Keeper, raw: Raw, asked_at: float) -> None:
        self._keeper = keeper
        self._changed = threading.Condition()
        self._kept = True  # It has not been released or detached.
        self._released, self._release_key = False, secrets.token_hex(8)
        self._loss = ""
        self._told = False
        self._callbacks: list[Callable[[HeldClaim], object]] = []
        self._note_renewal(raw, asked_at)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __enter__(self) -> HeldClaim:
        return self

    def __exit__(self, kind: object, *_: Any) -> None:
        self._release_or_warn()
        if self._loss and not self._told and kind is None:
            raise ClaimLost(self._loss)

    @property
    def held(self) -> bool:
        """Whether it is known to be ours now. It is not while no renewal has succeeded for a whole
        lease, although it may outlast that."""
        return not self.lost and self._kept and now() < self._held_until

    @property
    def lost(self) -> bool:
        """Whether the aggregator has said that it has ended. It never comes back."""
        lost = bool(self._loss)
        self._told |= lost
        return lost

    def check(self) -> None:
        """Raises ClaimLost if it has ended, and Timeout if it is not known to be held."""
        if self.lost or not self._kept:
            raise ClaimLost(self._loss or f"claim {self.id} was released or detached")
        if self._keeper.pid != os.getpid():
            raise Refused(f"claim {self.id} is renewed in the parent of this fork; check it there")
        if now() >= self._held_until:
            raise Timeout(f"claim {self.id} has not been renewed for a whole lease: "
                          f"{self._failure or 'no renewal has been answered'}")

    def wait_lost(self, timeout: float | None = None) -> bool:
        """Waits for up to `timeout` seconds, or until it is lost or released. Gives `lost`."""
        with self._changed:
            self._changed.wait_for(lambda: bool(self._loss) or not self._kept, timeout)
        return self.lost

    def on_lost(self, callback: Callable[[HeldClaim], object]) -> None:
        """Calls `callback` with the claim, on a thread of its own, once the claim is lost."""
        with self._changed:
            self._callbacks.append(callback)
            self._start_callbacks()

    def detach(self) -> None:
        """Stops renewing it, and leaves it to run out or to be kept by another process."""
        self._stop_keeping()

    def release(self) -> None:
        """Ends it, even after `detach`. If this raises, it may be called again."""
        self._stop_keeping()
        if self._released or self._keeper.pid != os.getpid():
            return  # A child of fork must not end its parent's claim.
        try:
            self._keeper.call("release", id=self.id, key=self._release_key)
        except NotFound as error:
            self._lose(str(error))
        self._released = True

    def _release_or_warn(self) -> bool:
        """Leaves one that was detached. Gives whether the aggregator is answering."""
        if not self._kept:
            return True
        try:
            self.release()
        except Error as error:
            _log.warning("cannot release claim %s, so it ends with its lease: %s", self.id, error)
            return not isinstance(error, Timeout)
        return True

    def _stop_keeping(self) -> None:
        if self._keeper.pid != os.getpid():
            return
        with self._changed:
            kept, self._kept = self._kept, False
            self._changed.notify_all()
        if kept:  # Otherwise the entry may be that of a later `keep`.
            self._keeper.claims.pop(self.id, None)

    def _start_callbacks(self) -> None:
        while self._loss and self._callbacks:
            self._told = True
            threading.Thread(target=self._callbacks.pop(0), args=(self,), name="gpuroll-lost",
                             daemon=False).start()

    def _lose(self, cause: str) -> None:
        with self._changed:
            if self._loss:
                return
            self._loss = f"claim {self.id} is lost: {cause}"
            self._start_callbacks()
            self._changed.notify_all()
        _log.warning("%s", self._loss)

    def _note_renewal(self, raw: Raw, asked_at: float) -> None:
        """The lease is counted from the question, because the answer may have been slow."""
        self._state = raw, {}
        self._failure = ""
        self._held_until: float = asked_at + raw.ttl_ms / 1000
        self._due_at: float = asked_at + min(raw.ttl_ms / 3000, _LONGEST_PERIOD)
        if raw.lapsed_nodes:
            self._lose(f"it has lapsed on {', '.join(raw.lapsed_nodes)}")

    def _renew(self) -> None:
        asked_at = now()
        try:
            self._note_renewal(self._keeper.call("renew", id=self.id).claim, asked_at)
        except Error as error:
            if not self._kept:
                return
            runs_out = isinstance(error, KeyRefused) and asked_at >= self._held_until
            if runs_out or isinstance(error, NotFound):
                self._lose(str(error))
                self._keeper.claims.pop(self.id, None)
            elif not self._failure:
                _log.warning("cannot renew claim %s: %s; still trying", self.id, error)
            self._failure, self._due_at = str(error), asked_at + _RETRY_AFTER


def _refusal(question: Raw, fit: messages.FitReply) -> DoesNotFit:
    kind, verdict = {"busy": (Busy, "is busy now"), "never": (NeverFits, "can never fit")}.get(
        fit.verdict, (DoesNotFit, "does not fit"))
    rejected = ", ".join(f"{each.count} {each.reason}" for each in fit.rejected)
    same = question.fit.same and f" with the same {question.fit.same}"
    too_few = fit.verdict == "never" and question.fit.nodes > 1
    causes = [f"fewer than {question.fit.nodes} nodes{same} could ever give it" if too_few else "",
              fit.limit, rejected and f"nodes rejected: {rejected}",
              f"it fits on only {fit.nodes_fitting} of the nodes{same}"
              if fit.nodes_fitting else ""]
    error = kind(f"{question.fit.gres or 'the request'} {verdict}; "
                 + ("; ".join(filter(None, causes)) or "no known node matches the request"))
    error.fit = fit
    return error


def _name_caller(question: Raw) -> None:
    if not question.HasField("user"):
        question.uid = os.geteuid()
        try:
            question.user = pwd.getpwuid(question.uid).pw_name
        except KeyError:
            question.user = str(question.uid)
    question.owner = question.owner or question.user


class Keeper:
    """One thread renews all the claims of a client, the most urgent first."""

    def __init__(self, requesters: Requesters) -> None:
        self.pid = os.getpid()
        self.claims: dict[str, HeldClaim] = {}
        self._requesters = requesters
        self._changed = threading.Condition()
        self._due: list[tuple[float, int, HeldClaim]] = []
        self._running = self._closing = False
        self._asking = 0  # How many threads are in `claim`.

    def call(self, query: str, **fields: object) -> Raw:
        return self._requesters.call(query, messages.Request._raw_class(**{query: fields}))

    def claim(self, request: Raw) -> HeldClaim:
        with self._changed:
            self._asking += 1
        try:
            return self._ask_until_granted(request)
        finally:
            with self._changed:
                self._asking -= 1
                self._changed.notify_all()

    def _check_not_closing(self) -> None:
        if self._closing:
            raise Refused("the client is closed")

    def _ask_until_granted(self, request: Raw) -> HeldClaim:
        question, started_at = request.claim, now()
        deadline = started_at + question.wait_ms / 1000
        # Every attempt has the same key, because one that timed out may have been granted.
        question.key = question.key or secrets.token_hex(8)
        _name_caller(question)
        while True:
            asked_at = now()
            if question.HasField("wait_ms"):
                question.wait_ms = math.ceil(1000 * max(0, deadline - asked_at))
            try:
                reply = self._requesters.call("claim", request, self._check_not_closing)
            except Timeout as error:
                if now() < deadline:
                    continue
                raise Timeout(f"{error}; if the claim was granted all the same, repeating the "
                              f"request with key={question.key!r} returns it") from None
            if reply.claim.id and reply.claim.places:
                return self._hold(reply.claim, asked_at)
            if reply.HasField("waiting") and question.wait_ms:
                continue
            fit = wrap(messages.FitReply, reply.fit)
            starting = not (fit.nodes_fitting or fit.rejected) and now() < started_at + _QUIET_START
            if now() >= deadline or not (fit.verdict == "busy" or starting):
                raise _refusal(question, fit)
            time.sleep(_RETRY_AFTER)

    def keep(self, claim_id: str) -> HeldClaim:
        asked_at = now()
        return self._hold(self.call("renew", id=claim_id).claim, asked_at)

    def _hold(self, raw: Raw, asked_at: float) -> HeldClaim:
        claim = HeldClaim(self, raw, asked_at)
        if (earlier := self.claims.setdefault(raw.id, claim)) is not claim:
            earlier._note_renewal(raw, asked_at)  # It was asked for again, by its key or its id.
            self._schedule(earlier)
            return earlier
        if now() >= claim._due_at:
            claim._renew()  # After a wait in the queue, the start of its lease is not known.
        self._schedule(claim)
        return claim

    def _schedule(self, claim: HeldClaim) -> None:
        with self._changed:
            heapq.heappush(self._due, (claim._due_at, id(claim), claim))
            self._changed.notify_all()
            if not self._running:
                threading.Thread(target=self._run, name="gpuroll-renew", daemon=True).start()
                self._running = True

    def _next_due(self) -> HeldClaim | None:
        with self._changed:
            while self._due and not self._requesters.closed:
                due_at, _, claim = self._due[0]
                if claim._loss or not claim._kept or due_at != claim._due_at:
                    heapq.heappop(self._due)
                elif now() >= due_at:
                    return heapq.heappop(self._due)[2]
                else:
                    self._changed.wait(due_at - now())
            self._running = False
            return None

    def _run(self) -> None:
        while claim := self._next_due():
            claim._renew()
            self._schedule(claim)

    def release_all(self) -> None:
        """The client's own waiters go first, or they would be granted what is released here."""
        with self._changed:
            self._closing = True
            self._changed.wait_for(lambda: not self._asking, _CLOSE_PATIENCE)
        answering = True  # An aggregator that is away must not cost a timeout for each claim.
        for claim in list(self.claims.values()):
            answering = answering and claim._release_or_warn()
            claim.detach()
        with self._changed:
            self._changed.notify_all()
