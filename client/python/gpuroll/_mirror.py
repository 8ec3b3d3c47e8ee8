"""A copy of the nodes, and the rules that keep it exact. It has no socket or clock.

docs/stream.md gives the rules, and client/lib/mirror.c has the same logic. A node's message is
replaced and never changed, so whatever a caller has been given stays as it was.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from . import messages
from ._message import Raw, copy_fields, wrap
from ._units import name_order

MISSED = "some changes were missed"


class OutOfStep(Exception):
    """A new snapshot is needed. The text says why."""


def _place(gpu: Raw) -> Any:
    return len(gpu.device.pci), gpu.device.pci, name_order(gpu.device.instance)


def _check_gpus(gpus: Any) -> None:
    if not all(gpu.id and gpu.HasField("device") for gpu in gpus):
        raise OutOfStep(MISSED)


class Mirror(Mapping[str, messages.NodeState]):
    def __init__(self, wanted: set[str] | None) -> None:
        self.epoch: int | None = None
        self.revision = 0  # The latest that has been seen.
        self._wanted = wanted
        self._certain = 0  # No change up to this revision has been missed.
        self._first_page = self._last_page = 0
        self._nodes: dict[str, Raw] = {}
        self._revisions: dict[str, int] = {}  # Of each node's last change, even if it is forgotten.
        self._order: list[str] | None = None

    def __getitem__(self, name: str) -> messages.NodeState:
        return wrap(messages.NodeState, self._nodes[name])

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[str]:
        if self._order is None:
            self._order = sorted(self._nodes, key=name_order)
        return iter(self._order)

    @property
    def exact(self) -> bool:
        return self._certain >= self._last_page

    def _check_epoch(self, message: Raw) -> None:
        if message.epoch != self.epoch:
            raise OutOfStep("the aggregator has restarted")

    def _wants(self, node: str) -> bool:
        return bool(node) and (self._wanted is None or node in self._wanted)

    def _known_through(self, node: str) -> int:
        return self._revisions.get(node, self._first_page)

    def take_page(self, page: Raw) -> None:
        if self.epoch is None:
            self.epoch = page.epoch
            self._first_page = self.revision = self._certain = page.revision
        self._check_epoch(page)
        self._last_page, self._order = page.revision, None
        for node in page.nodes:
            _check_gpus(node.gpus)
            self._nodes[node.node] = node

    def take_change(self, change: Raw) -> bool:
        """Gives whether it was news. One that a later page includes does no harm."""
        self._check_epoch(change)
        known = self._known_through(change.node)
        if not self._wants(change.node) or change.revision <= known:
            return False
        if change.previous_revision > known or (
                self._wanted is None and change.revision != self.revision + 1):
            raise OutOfStep(MISSED)
        _check_gpus(change.gpus)

        old = self._nodes.pop(change.node, None)
        if change.forgotten or old is None:
            self._order = None
        if not change.forgotten:
            replaced = {*change.removed, *(gpu.id for gpu in change.gpus)}
            kept = [] if old is None else [gpu for gpu in old.gpus if gpu.id not in replaced]
            node = self._nodes[change.node] = copy_fields(change, messages.NodeState, ["gpus"])
            node.gpus.extend(sorted([*kept, *change.gpus], key=_place))
        self._revisions[change.node] = change.revision
        self.revision = max(self.revision, change.revision)
        if self._wanted is None:
            self._certain = self.revision
        return True

    def take_heartbeat(self, heartbeat: Raw) -> None:
        self._check_epoch(heartbeat)
        if heartbeat.revision <= self._certain:
            return
        if self._wanted is None or heartbeat.previous_revision > self._certain or any(
                self._wants(each.node) and each.revision > self._known_through(each.node)
                for each in heartbeat.changed):
            raise OutOfStep(MISSED)
        self._certain = heartbeat.revision
        self.revision = max(self.revision, self._certain)

    def take_sample(self, sample: Raw) -> Raw | None:
        """Gives the node, unless the sample is of other GPUs than it has now."""
        old = self._nodes.get(sample.node)
        if (old is None or old.stale or len(sample.load.gpus) != len(sample.ids)
                or list(sample.ids) != [gpu.id for gpu in old.gpus]):
            return None
        node = self._nodes[sample.node] = type(old)()
        node.CopyFrom(old)
        for gpu, load in zip(node.gpus, sample.load.gpus):
            gpu.load.CopyFrom(load)
            gpu.load.ClearField("simulated_holder")
            gpu.age_ms = sample.age_ms + load.age_ms
        return node

    def describe(self, update: Raw) -> None:
        for name in self:
            update.gpus.extend(self._nodes[name].gpus)
            update.findings.extend(self._nodes[name].findings)
