"""What the history costs: CPU while it records, disk, and time to answer."""

import json
import signal
import threading
import time
from statistics import median
from urllib.request import urlopen

from results import note, report
from rig import KIB, MIB, SHARING, Aggregator, Rig, cpu_per_report, p99

ROUND = 45  # Seconds in which a large cluster's nodes are each recorded once.


def recording_cost(rig, options, label):
    """Compares the CPU with the history off and on."""
    def measure(enabled):
        aggregator = Aggregator(rig, config=f"{SHARING} history = {{ enabled = {enabled}; }};")
        aggregator.await_whole()
        time.sleep(2 * ROUND)  # The first round enters every job for the first time.
        cpu = cpu_per_report(aggregator, rig.nodes, ROUND)
        aggregator.stop(signal.SIGKILL)
        return cpu

    off, on = measure(False), measure(True)
    report(f"CPU a report with the history, {label}",
           f"{on:.1f} µs, without {off:.1f} µs: {on / off - 1:.0%} more", "10%", on < 1.1 * off)


def disk_cost(folder, options):
    with Rig(folder / "history-disk", 0) as rig:
        gpu_days = int(rig.run("bench_history", "disk", rig.folder).stdout.split()[0])
        ledger, series = ((rig.folder / "history" / name).stat().st_size / gpu_days
                          for name in ("ledger.db", "series.db"))
    report("Disk for a GPU-day, with 4 jobs a day on each GPU",
           f"{ledger + series:.0f} bytes: ledger {ledger:.0f}, series {series:.0f}", "2 KiB",
           ledger + series < 2 * KIB)


def timed(query):
    started_at = time.perf_counter()
    with urlopen(f"http://127.0.0.1:7613/api/v1/{query}") as answer:
        text = answer.read()
    return (time.perf_counter() - started_at) * 1000, json.loads(text)


def answer_times(folder, options):
    with Rig(folder / "history-jobs", 1000) as rig:
        (state := rig.folder / "state").mkdir()
        rig.run("bench_history", "jobs", state)
        aggregator = Aggregator(rig)
        rig.simulate()
        aggregator.await_whole()

        jobs = timed("report?since=32d")[1]["total"]["jobs"]
        size = (state / "history/ledger.db").stat().st_size
        note("The ledger of a simulated month", f"{jobs:,} jobs in {size / MIB:.0f} MiB")
        for by, target in ("user", 200), ("day", 200), ("node", 200), ("job&limit=20", None):
            ms = median(timed(f"report?since=30d&by={by}")[0] for _ in range(5 if target else 1))
            measure = f"A month's report by {by.split('&')[0]}"
            if target:
                report(measure, f"{ms:.0f} ms", f"{target} ms", ms < target)
            else:
                note(measure, f"{ms:.0f} ms")

        ids = [row["job"] for row in timed("report?since=30d&by=job&filter.users=user7")[1]["rows"]
               if "end_time" in row][:200]

        def ask_jobs():
            return [timed(f"job?id={job}")[0] for job in ids]

        def keep_reporting():
            while not done.is_set():
                timed("report?since=30d")

        alone, live = ask_jobs(), rig.probe("free", options.window, "5ms")[0]
        done = threading.Event()
        (reporter := threading.Thread(target=keep_reporting)).start()
        beside, live_beside = ask_jobs(), rig.probe("free", options.window, "5ms")[0]
        done.set()
        reporter.join()
        for measure, times in ("`job`", alone), ("`job`, during reports", beside):
            report(measure, f"median {median(times):.1f} ms, p99 {p99(times):.1f} ms", "10 ms",
                   median(times) < 10)
        note("`free`, during reports",
             f"median {median(live_beside):.2f} ms, p99 {p99(live_beside):.1f} ms; "
             f"without, {median(live):.2f} ms and {p99(live):.1f} ms")
