"""Made-up counters that advance at a known rate."""

import threading
import time

from harness import eventually
from machine import write


class Ticker:
    """Keeps rewriting files, each from a function of the nanoseconds since the start."""

    def __init__(self):
        self.files, self.start = {}, time.monotonic_ns()
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.run)
        self.thread.start()

    def add(self, path, text_at):
        write(path, text_at(time.monotonic_ns() - self.start))
        self.files = self.files | {path: text_at}

    def run(self):
        while not self.stopping.wait(0.002):
            for path, text_at in self.files.items():
                write(path, text_at(time.monotonic_ns() - self.start))

    def stop(self):
        self.stopping.set()
        self.thread.join()


def at(percent):
    """A count of busy nanoseconds."""
    return lambda ns: 10**9 + ns * percent // 100


def near(value, wanted):
    return value is not None and abs(value - wanted) <= 3


def wait_for_load(cluster, machine, percents):
    """The first GPU's load, at a sample where its engines have these percentages. A busy machine
    can hold up the ticker, so that not every sample does."""
    def reached():
        load = next(iter(cluster.gpus()), {"load": {"engines": []}})["load"]
        found = [engine.get("busy_percent") for engine in load["engines"]]
        return len(found) == len(percents) and all(map(near, found, percents)) and load

    cluster.aggregator()
    cluster.agent("n1", machine, interval="500ms")
    return eventually(reached)
