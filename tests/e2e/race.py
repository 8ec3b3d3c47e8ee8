"""Clients that race for GPUs and record what they are told, and the check of that history."""

import itertools
import random
import threading
import time
from dataclasses import dataclass, field

import gpuroll

NEVER = float("inf")


@dataclass
class Grant:
    id: str
    gpus: set
    fence: int
    asked: float
    granted: float
    release_asked: float = NEVER
    released: float = NEVER


@dataclass
class History:
    grants: list = field(default_factory=list)
    missed: list = field(default_factory=list)  # Claims that were held, and then not found.
    listings: list = field(default_factory=list)  # The leader's: (asked, answered, {id: GPUs}).


def gpus_of(claim):
    return {gpu for place in claim.places for gpu in place.ids}


def until_answered(call):
    """A call may have taken effect although it timed out, so it is repeated under its key."""
    deadline = time.monotonic() + 120
    while True:
        try:
            return call()
        except gpuroll.Timeout:
            assert time.monotonic() < deadline


class Racer:
    """Its leases outlast the race, so only a release ends a claim."""

    def __init__(self, client, history, name):
        self.client, self.history = client, history
        self.keys = (f"{name}-{number}" for number in itertools.count())
        self.held = []

    def claim(self, gres):
        key, asked = next(self.keys), time.monotonic()
        try:
            claim = until_answered(lambda: self.client.claim(gres, ttl="1d", key=key))
        except gpuroll.DoesNotFit:
            return
        self.held.append(Grant(claim.id, gpus_of(claim), claim.fence, asked, time.monotonic()))
        self.history.grants.append(self.held[-1])
        claim.detach()

    def renew(self, grant):
        try:
            until_answered(lambda: self.client.renew(grant.id))
        except gpuroll.NotFound:
            self.history.missed.append(grant.id)

    def release(self, grant):
        self.held.remove(grant)
        key, grant.release_asked = next(self.keys), time.monotonic()
        try:
            until_answered(lambda: self.client.release(grant.id, key=key))
        except gpuroll.NotFound:
            self.history.missed.append(grant.id)
        grant.released = time.monotonic()

    def list(self):
        asked = time.monotonic()
        claims = until_answered(self.client.claims).claims
        # Only the leader says when a claim expires. A follower's copy may be a little old.
        if all(claim.expires_in_ms for claim in claims) and claims:
            self.history.listings.append(
                (asked, time.monotonic(), {claim.id: gpus_of(claim) for claim in claims}))

    def race(self, seed, stop):
        draw = random.Random(seed)
        while not stop.wait(draw.uniform(0, 0.05)):
            move = draw.random()
            if move < 0.45:
                self.claim(f"gpu:{draw.randint(1, 3)}")
            elif move < 0.8 and self.held:
                self.release(draw.choice(self.held))
            elif move < 0.9 and self.held:
                self.renew(draw.choice(self.held))
            else:
                self.list()


def start_race(pool, racers, seed):
    """Gives the function that ends it."""
    stop = threading.Event()
    running = [pool.submit(racer.race, f"{seed}/{i}", stop) for i, racer in enumerate(racers)]

    def end():
        stop.set()
        for each in running:
            each.result()
    return end


def find_double_grants(history):
    holder = {}
    for grant in sorted(history.grants, key=lambda grant: grant.granted):
        for gpu in grant.gpus:
            last = holder.get(gpu)
            if last and last.release_asked > grant.granted:
                yield f"{gpu} was granted twice: to {last.id} and {grant.id}"
            if not last or grant.release_asked > last.release_asked:
                holder[gpu] = grant
    for _, _, listed in history.listings:
        if sum(map(len, listed.values())) > len(set().union(*listed.values())):
            yield f"a GPU was granted twice: {listed}"


def find_losses(history):
    yield from (f"the claim {id} was lost" for id in history.missed)
    grants = {grant.id: grant for grant in history.grants}
    coming, live = sorted(history.grants, key=lambda grant: -grant.granted), []
    for asked, answered, listed in sorted(history.listings, key=lambda listing: listing[0]):
        while coming and coming[-1].granted < asked:
            live.append(coming.pop())
        live = [grant for grant in live if grant.release_asked > asked]
        yield from (f"the claim {grant.id} was lost" for grant in live
                    if grant.release_asked > answered and grant.id not in listed)
        yield from (f"the release of {id} was lost" for id in listed
                    if id in grants and grants[id].released < asked)


def find_disorder(history):
    """Whoever asks after a grant gets a higher fence."""
    coming, highest = sorted(history.grants, key=lambda grant: -grant.granted), 0
    for grant in sorted(history.grants, key=lambda grant: grant.asked):
        while coming and coming[-1].granted < grant.asked:
            highest = max(highest, coming.pop().fence)
        if grant.fence <= highest:
            yield f"the fence of {grant.id} is out of order"
    if len({grant.fence for grant in history.grants}) < len(history.grants):
        yield "a fence was given twice"


def check(history):
    return [*find_double_grants(history), *find_losses(history), *find_disorder(history)]
