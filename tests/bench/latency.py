"""How long questions and the stream take beside other clients."""

import signal
import time
from statistics import median

from results import note, report
from rig import Aggregator, p99


def latencies(rig, options, label):
    def tell(measure, what, target_ms, pause="10ms"):
        times = rig.probe(what, options.window, pause)[0]
        figures = f"median {median(times):.1f} ms, p99 {p99(times):.1f} ms"
        if rig.flags:
            note(f"{measure}, {label}", figures)
        else:
            report(f"{measure}, {label}", figures, f"p99 {target_ms} ms", p99(times) < target_ms)

    aggregator = Aggregator(rig).await_whole()
    time.sleep(3)
    subscribers = rig.background("subscribers", ready="subscribed")
    time.sleep(1)
    for what in "free", "fit":
        tell(f"`{what}` with 10 subscribers", what, 5)
    listing = rig.background("gpus")
    for what in "free", "fit":
        tell(f"`{what}` with 10 subscribers and a full listing", what, 5)
    listing.stop(signal.SIGKILL)
    subscribers.stop(signal.SIGKILL)
    tell("From agent to subscriber", "delay", 50)
    aggregator.stop()
