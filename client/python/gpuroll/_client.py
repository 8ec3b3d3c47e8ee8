"""The client: its settings, how a query is sent, and how its pages are joined."""

from __future__ import annotations

import os
import secrets
import weakref
from collections.abc import Mapping
from itertools import chain
from operator import attrgetter
from typing import Any

from . import messages
from ._claims import HeldClaim, Keeper
from ._message import M, Raw, fill, wrap
from ._queries import Queries
from ._requester import Requesters
from ._settings import Addresses, FilePath, find_route
from ._units import Duration, name_order, seconds, size
from ._watch import Watch
from .errors import Invalid

_SELECTING_LISTS = "states", "reasons", "gpus"


def _by_name(usage: Raw) -> Any:
    return name_order(usage.job), name_order(usage.user)


def _by_waste(usage: Raw) -> Any:
    return -usage.gpu_hours, _by_name(usage)


def _add_groups(pages: list[Any]) -> list[Raw]:
    groups: dict[tuple[str, bool], Raw] = {}
    for group in chain(*pages):
        key = group.name, group.simulated
        if key in groups:
            group.gpus += groups[key].gpus
            group.free += groups[key].free
        groups[key] = group
    return list(groups.values())


def _host_list(pages: list[str]) -> str:
    return ",".join(filter(None, pages))


def _distinct(pages: list[Any]) -> list[str]:
    return list(dict.fromkeys(chain(*pages)))


# Pages are joined by chaining their lists. Any other field is from the first page that has it. The
# exceptions are here: lists that each page has whole, lists that each page sorts by itself, and
# fields that are worked out from all the pages.
_ON_EVERY_PAGE = {"job": ("waiting", "busy_percents", "advice", "earlier")}
_ORDER = {"jobs": _by_name, "users": _by_name, "idle": _by_waste}
_TOTALS: dict[str, Any] = {
    "age_ms": max, "forget.count": sum, "forget.nodes": _host_list, "forget.kept": _host_list,
    "map.groups": _add_groups, "map.users": _distinct, "map.jobs": _distinct,
    "map.label_names": _distinct}


def _join(query: str, pages: list[Raw]) -> Raw:
    if len(pages) == 1:
        return pages[0]
    values: dict[str, list[Any]] = {}
    for page in pages:
        for field, value in page.ListFields():
            values.setdefault(field.name, []).append(value)
    del values["next_page_token"]

    joined = {}
    for name, found in values.items():
        if total := _TOTALS.get(f"{query}.{name}", _TOTALS.get(name)):
            joined[name] = total(found)
        elif hasattr(found[0], "extend") and name not in _ON_EVERY_PAGE.get(query, ()):
            items = list(chain(*found))
            joined[name] = sorted(items, key=_ORDER[query]) if query in _ORDER else items
        else:
            joined[name] = found[0]
    return type(pages[0])(**joined)


def _in_units(path: str, value: object) -> object:
    try:
        return (round(1000 * seconds(value)) if path.endswith("_ms") else
                size(value) if path.endswith("_bytes") else value)
    except Invalid as error:
        raise Invalid(f"{path.split('.')[-1].rsplit('_', 1)[0]}: {error}") from None


def _make_request(query: str, fields: Mapping[str, object]) -> Raw:
    request = messages.Request._raw_class()
    given = {path: _in_units(path, value) for path, value in fields.items() if value is not None}
    fill(getattr(request, query), given)
    for path in given:  # The aggregator cannot tell an empty list from none, which selects all.
        name = path.split(".")[-1]
        if name in _SELECTING_LISTS and not attrgetter(f"{query}.{path}")(request):
            raise Invalid(f"{name}: the list is empty; leave it out to select all")
    return request


class Client(Queries):
    """Has a method for each query. Threads may share it. Nothing connects until it is needed.

    `addresses` is HOST[:PORT], or several with commas or in a list. Each argument overrides the
    environment and client.conf, as the command's flag of that name does. `config=""` reads no file.
    """

    def __init__(self, addresses: Addresses | None = None, *, timeout: Duration | None = None,
                 keys: FilePath | None = None, identity: FilePath | None = None,
                 insecure: bool | None = None, streams: Addresses | None = None,
                 config: FilePath | None = None) -> None:
        self._requesters = Requesters(
            find_route(addresses, config, timeout, keys, identity, insecure, streams))
        self._keeper = Keeper(self._requesters)
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def close(self) -> None:
        """Releases the claims that it still keeps, and ends its watches."""
        try:
            self._own_keeper().release_all()
        finally:
            self._requesters.close()
            for watch in list(self._watches):
                watch.close()

    def keep(self, claim_id: str) -> HeldClaim:
        """Takes over a claim that exists, as after a restart of this program."""
        return self._own_keeper().keep(claim_id)

    def watch(self, nodes: str | None = None, *, labels: str | None = None,
              load: bool = False) -> Watch:
        """Follows all nodes, or those of a host list and with `labels` such as "rack=r1". With
        `load`, also their load samples."""
        self._requesters.check_open()
        self._watches.add(watch := Watch(self._requesters.route, nodes, labels, load))
        return watch

    def _own_keeper(self) -> Keeper:
        if self._keeper.pid != os.getpid():  # Its thread has not survived fork.
            self._keeper = Keeper(self._requesters)
        return self._keeper

    def _claim(self, fields: Mapping[str, object]) -> HeldClaim:
        request = _make_request("claim", fields)
        if not request.claim.HasField("lost"):
            request.claim.fit.SetInParent()
        return self._own_keeper().claim(request)

    def _ask(self, query: str, reply: type[M], fields: Mapping[str, object]) -> M:
        request = _make_request(query, fields)
        if query == "release":
            request.release.key = request.release.key or secrets.token_hex(8)
            if claim := self._own_keeper().claims.get(request.release.id):
                claim.detach()
        pages = [self._requesters.call(query, request)]
        while token := getattr(pages[-1], "next_page_token", ""):
            getattr(request, query).page_token = token
            pages.append(self._requesters.call(query, request))
        if query == "renew" and request.renew.id in self._own_keeper().claims:
            self.keep(request.renew.id)  # A shorter lease needs a faster pace at once.
        return wrap(reply, _join(query, pages))
