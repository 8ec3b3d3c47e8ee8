"""How long questions and the stream take beside other clients."""

import signal
import sys
import time
from statistics import median

from results import note, report
from rig import Aggregator, Process, p99

SCRAPER = """
import http.client
while True:
    connection = http.client.HTTPConnection("127.0.0.1:7613")
    connection.request("GET", "/metrics")
    response = connection.getresponse()
    assert response.status == 200, response.read()
    print("scraping", flush=True)
    while response.read(1 << 20):
        pass
"""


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
    if not rig.flags:
        scraper = Process(rig, sys.executable, "-c", SCRAPER, ready="scraping", elsewhere=True)
        for what in "free", "fit":
            tell(f"`{what}` while /metrics is scraped", what, 5)
        scraper.log()  # It fails if a scrape has.
        scraper.stop(signal.SIGKILL)
    tell("From agent to subscriber", "delay", 50)
    aggregator.stop()
