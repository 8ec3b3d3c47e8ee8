"""A subscriber's logic: when to ask for which page, and what to tell the caller.

It is given messages, and has no socket or clock. See client/lib/stream_sync.c.
"""

from __future__ import annotations

from . import messages
from ._labels import Selector
from ._message import Raw, copy_fields, fill, parse
from ._mirror import MISSED, Mirror, OutOfStep
from ._units import expand_hosts
from .errors import Refused


class StreamSync:
    def __init__(self, nodes: str | None, labels: str | None = None) -> None:
        self._first_request = messages.SnapshotRequest(nodes=nodes, labels=labels)._state[0]
        self.wanted = None if nodes is None else expand_hosts(nodes)
        self.shown = Mirror(self.wanted)
        self.request: Raw | None = None  # For the page that is awaited. The stream waits meanwhile.
        self.live = False  # `shown` is exact, as far as can be told.
        self.heartbeat = messages.Heartbeat._raw_class()  # The latest.
        self._findings_changed = False  # The caller has yet to get an update with them.
        self._selector = None if labels is None else Selector(labels)
        self._next: Mirror | None = None
        self._cause: str | None = None

    @property
    def has_shown(self) -> bool:
        return self.shown.epoch is not None

    def rejoin(self, cause: str) -> None:
        """Starts over, as on a new connection: a heartbeat must first prove the subscriptions."""
        self.live, self.request, self._next = False, None, None
        self._cause = cause if self.has_shown else None

    def _ask(self, token: str | None) -> None:
        self.request = messages.Request._raw_class(snapshot=self._first_request)
        if token:
            self.request.snapshot.page_token = token

    def _start_snapshot(self, cause: str | None = None) -> None:
        if cause:
            self.rejoin(cause)
        self._next = Mirror(self.wanted)
        self._ask(None)

    def update(self, kind: str, **fields: object) -> Raw:
        if self.has_shown:
            fields.update(epoch=self.shown.epoch, revision=self.shown.revision)
        return messages.Update(kind=kind, **fields)._state[0]

    def _show_if_exact(self) -> Raw | None:
        if self._next is None or not self._next.exact:
            return None
        self.shown, self._next, self.live = self._next, None, True
        update = self.update("snapshot", cause=self._cause)
        update.MergeFrom(copy_fields(
            self.heartbeat, messages.Update, ["epoch", "revision", "findings", "events"]))
        self.shown.describe(update)
        return update

    def take_page(self, page: Raw) -> Raw | None:
        assert self._next is not None
        try:
            self._next.take_page(page)
        except OutOfStep as cause:
            self._start_snapshot(str(cause))
            return None
        if page.next_page_token:
            self._ask(page.next_page_token)
            return None
        self.request = None
        return self._show_if_exact()

    def take_published(self, topic: bytes, body: bytes) -> Raw | None:
        mirror = self.shown if self.live else self._next
        try:
            if topic.startswith(b"heartbeat/"):
                self._take_heartbeat(mirror, parse(messages.Heartbeat, body))
                if self.live:
                    return self._describe_findings()
            elif topic.startswith(b"sample/") and self.live:
                if self._selector and topic[7:-1].decode(errors="replace") not in self.shown:
                    return None
                return self._take_sample(parse(messages.Sample, body))
            elif topic.startswith(b"change/") and mirror is not None:
                change = parse(messages.Change, body)
                news = self._apply_selector(mirror, change)
                if mirror.take_change(change) and self.live and news:
                    update = copy_fields(change, messages.Update)
                    fill(update, {"kind": "change"})
                    return update
        except (OutOfStep, Refused) as cause:
            self._start_snapshot(str(cause) if isinstance(cause, OutOfStep) else MISSED)
        return None if self.request else self._show_if_exact()

    def _apply_selector(self, mirror: Mirror, change: Raw) -> bool:
        """To the mirror, a node that the selector does not take is forgotten. Gives whether the
        change is any news to the caller, which it is not if the node was outside before too."""
        if self._selector is None or not change.forgotten and self._selector.matches(
                {label.name: label.value for label in change.labels}):
            return True
        change.forgotten = True
        for name in "gpus", "findings", "removed":
            change.ClearField(name)
        if change.node not in mirror:
            return False
        change.removed.extend(gpu.id for gpu in mirror[change.node].gpus)
        return True

    def _take_heartbeat(self, mirror: Mirror | None, heartbeat: Raw) -> None:
        before, self.heartbeat = self.heartbeat, heartbeat
        self._findings_changed |= list(before.findings) != list(heartbeat.findings)
        if mirror is None:
            self._start_snapshot()
            return
        mirror.take_heartbeat(heartbeat)
        if self.live and heartbeat.authority != before.authority:
            raise OutOfStep("the aggregator now grants claims" if heartbeat.authority else
                            "the aggregator does not grant claims now")

    def _describe_findings(self) -> Raw | None:
        if not self._findings_changed and not self.heartbeat.events:
            return None
        self._findings_changed = False
        update = self.update("findings")
        update.findings.extend(self.heartbeat.findings)
        update.events.extend(self.heartbeat.events)
        return update

    def _take_sample(self, sample: Raw) -> Raw | None:
        node = self.shown.take_sample(sample)
        if node is None:
            return None
        update = self.update("load", node=node.node)
        for gpu in node.gpus:
            update.gpus.add(**{
                name: getattr(gpu, name)
                for name in ("id", "node", "index", "age_ms", "simulated", "load")
                if gpu.HasField(name)})
        return update
