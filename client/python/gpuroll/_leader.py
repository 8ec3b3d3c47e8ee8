"""Takes a request to the authority, wherever that is. See common/wire/leader_search.c."""

from __future__ import annotations

import math
from collections.abc import Callable

from . import messages
from ._attempt import Attempt
from ._connection import Connection, wait
from ._message import Raw, parse
from ._settings import Route, route_to
from ._units import now
from .errors import Error, Timeout

_SCOUT_PAUSE, _SCOUT_PAUSE_IN_QUEUE = 0.2, 2.0
_COPY_GOOD_AFTER = 0.5


class Aggregators:
    """The connections, by endpoint, and who was last found to lead."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.named: Route | None = None  # To a leader that is named but not listed.
        self.leader, self.term = route.queries[0], 0
        self.open: dict[str, Connection] = {}

    def known(self) -> list[str]:
        return self.route.queries + (self.named.queries if self.named else [])

    def drop(self, endpoint: str) -> None:
        if connection := self.open.pop(endpoint, None):
            connection.close()

    def connect(self, endpoint: str) -> Connection:
        # A refusal is from an earlier call, and the key may have been allowed since.
        if endpoint in self.open and self.open[endpoint].refusal():
            self.drop(endpoint)
        if endpoint not in self.open:
            self.open[endpoint] = Connection(self.route._replace(queries=[endpoint], streams=[]), 0)
        return self.open[endpoint]


class LeaderSearch:
    """One call. While its reply is late, it asks the other aggregators who leads."""

    def __init__(self, aggregators: Aggregators, query: str, request: Raw) -> None:
        self.all, self.query = aggregators, query
        self.attempt = Attempt(request, aggregators.route.timeout)
        self.asked: Connection | None = None
        self.scouts: dict[str, str] = {}  # "due", "sent", or "done" for one that cannot help.
        self.scout_at = 0.0
        self.news: Raw | None = None  # The latest, from one that does not lead.
        self.copy: bytes | None = None  # A list from such a one.
        self.copy_good_at = math.inf

    def ask(self, endpoint: str, term: int) -> None:
        if self.asked:
            self.all.drop(self.all.leader)
        if endpoint in self.all.open and self.all.open[endpoint].fell_back:
            self.all.drop(endpoint)
        self.all.leader, self.all.term = endpoint, term
        self.scouts.pop(endpoint, None)
        self.scout_at = now() + _SCOUT_PAUSE
        self.asked = self.all.connect(endpoint)
        self.attempt.use(self.asked)

    def take_news(self, news: Raw) -> None:
        self.news = news
        named = route_to(self.all.route, news.endpoint) if "://" in news.endpoint else None
        if not named or named.queries[0] in self.all.known():
            return
        for old in self.all.named.queries if self.all.named else []:
            self.all.drop(old)
            self.scouts.pop(old, None)
            if self.all.leader == old:
                self.all.leader, self.asked = named.queries[0], None
        self.all.named, self.scout_at = named, 0

    def take_reply(self) -> bytes | None:
        if not self.asked or (data := self.asked.reply()) is None:
            return None
        reply = parse(messages.Reply, data)
        if not reply.HasField("ask_leader"):
            return data
        self.asked, self.scout_at = None, 0 if self.news is None else self.scout_at
        self.take_news(reply.ask_leader)
        if not reply.HasField("error"):
            self.copy = data
            # One that is cut off from the store knows of no leader, and another may be granting.
            may_be_led = reply.ask_leader.name or len(self.all.known()) > 1
            self.copy_good_at = now() + (_COPY_GOOD_AFTER if may_be_led else 0)
        return None

    def hear_scout(self, endpoint: str) -> None:
        connection = self.all.open[endpoint]
        if connection.refusal():
            self.scouts[endpoint] = "done"
        if (data := connection.reply()) is None:
            return
        news = parse(messages.Reply, data).leader
        if not news.elected:
            self.scouts[endpoint] = "done"
            return
        del self.scouts[endpoint]
        if news.leading:
            # With the same term, it is the one that is being asked, under another address.
            if not self.asked or news.term != self.all.term:
                self.ask(endpoint, news.term)
            return
        may_list = self.news is None and self.query in ("claims", "queue")
        self.take_news(news)
        if may_list and endpoint in self.all.known():
            self.ask(endpoint, 0)

    def start_round(self) -> None:
        in_queue = self.asked and self.attempt.send_at > now() + _SCOUT_PAUSE_IN_QUEUE
        self.scout_at = now() + (_SCOUT_PAUSE_IN_QUEUE if in_queue else _SCOUT_PAUSE)
        for endpoint in self.all.known():
            state = self.scouts.get(endpoint)
            if (state == "done" or (self.asked and endpoint == self.all.leader)
                    or (state == "sent" and not self.all.open[endpoint].broke)):
                continue
            connection = self.all.connect(endpoint)
            connection.broke, self.scouts[endpoint] = False, "due"
            connection.start_request()

    def scouts_that_are(self, state: str) -> list[str]:
        return [endpoint for endpoint, each in self.scouts.items() if each == state]

    def send_and_wait(self) -> None:
        if now() >= self.scout_at:
            self.start_round()
        for endpoint in self.scouts_that_are("due"):
            if self.all.open[endpoint].send(messages.Request._raw_class(leader={})):
                self.scouts[endpoint] = "sent"
        readers, writers = ([self.all.open[each].queries for each in self.scouts_that_are(state)]
                            for state in ("sent", "due"))
        if self.asked:
            self.attempt.send_and_wait(self.asked, self.scout_at, readers, writers)
        else:
            wait(readers, min(self.scout_at, self.attempt.deadline), writers)

    def refusal(self) -> Error | None:
        """That of the aggregator that is being asked, or of the one that is named as the leader."""
        named = self.all.open.get(self.news.endpoint) if self.news is not None else None
        refusal = self.asked.refusal() if self.asked else None
        return refusal or (named.refusal() if named else None)

    def give_up(self) -> Error:
        refusal = self.refusal()
        for endpoint in self.scouts_that_are("sent") + ([self.all.leader] if self.asked else []):
            self.all.drop(endpoint)
        within = f"within {self.all.route.timeout:g}s"
        return refusal or Timeout(
            f"no answer from an aggregator at {self.all.leader} {within}" if self.news is None else
            f"no answer from the leader, {self.news.name} at {self.news.endpoint}, {within}"
            if self.news.name else f"no aggregator leads: {self.news.reason}")

    def exchange(self, check: Callable[[], None]) -> bytes:
        self.ask(self.all.leader, self.all.term)
        while (reply := self.take_reply()) is None:
            for endpoint in self.scouts_that_are("sent"):
                if self.scouts.get(endpoint) == "sent":
                    self.hear_scout(endpoint)
            over = now() >= self.attempt.deadline or self.refusal()
            if self.copy is not None and (over or (not self.asked and now() >= self.copy_good_at)):
                return self.copy
            if over:
                raise self.give_up()
            check()
            self.send_and_wait()
        return reply
