"""What `job` says of a GPU that holds up the others, and of a job that looks stuck."""

import csv
import re

from fake_nvml import H100_SXM, RATES
from harness import eventually
from test_fleet import simulate

WORKING = H100_SXM | {RATES: [97, 40], "DeviceGetPowerUsage": 650000, "DeviceGetClockInfo:0": 1980}


def job_on(cluster, node):
    return eventually(lambda: (rows := cluster.gpus("-w", node)) and rows[0]["holders"])[0]["job"]


def stragglers(cluster, job):
    return [(s["cause"], s["message"]) for s in cluster.ask("job", job)["stragglers"]]


def test_each_degraded_part_of_a_job_is_named_with_its_cause(cluster):
    cluster.aggregator("stale_intervals = 40;")
    simulate(cluster, ("parallel_job", "sim[0001-0002]"), ("parallel_job", "sim[0003-0004]"),
             ("low_power_limit", "sim0001", "gpu = 5;"), ("throttled_gpu", "sim0001", "gpu = 6;"),
             ("hot_gpu", "sim0001", "gpu = 7;"), ("narrow_pcie", "sim0002"),
             ("odd_firmware", "sim0003"),
             ("links_down", "sim0002", "gpu = 1;"), ("slow_port", "sim0002", "gpu = 2;"))
    cluster.wait_for_gpus(32)
    job = job_on(cluster, "sim0001")
    found = eventually(lambda: len(found := stragglers(cluster, job)) == 6 and found)
    moving = r"1\d\d\d\b|(?<=clocks, at )\d+"
    assert [(cause, re.sub(moving, "N", text)) for cause, text in found] == [
        ("power-limit", "sim0001 GPU 5 runs at N MHz, the other 15 at N: "
                        "its power limit is 350 W instead of 700"),
        ("heat", "sim0001 GPU 6 runs at N MHz, the other 15 at N: heat cuts its clocks, at N C"),
        ("heat", "sim0001 GPU 7: it is too hot, at 91 C"),
        ("pcie-degraded", "sim0002 GPU 0: PCIe runs on 4 of 16 lanes"),
        ("nvlink-down", "sim0002 GPU 1: 6 of 18 NVLinks are down"),
        ("nic-slow", "sim0002 adapter mlx5_2: port 1 runs at 100 of 400 Gb/s")]
    healthy = cluster.ask("job", job_on(cluster, "sim0003"))
    assert not healthy["stragglers"] and "stuck" not in healthy

    text = cluster.cli("job", job).stdout
    assert text.index("16 nvidia") < text.index("GPU 5 runs at") < text.index("CLOCK")
    assert "power_cap" in text
    row = list(csv.DictReader(cluster.cli("job", job, "--csv").stdout.splitlines()))[5]
    assert 1100 < float(row["clock_mhz"]) < 1200
    assert (row["power_watts"], row["throttles"]) == ("350", "power_cap")


def test_a_job_is_stuck_only_if_all_its_gpus_spin_and_a_long_list_is_cut(cluster):
    cluster.aggregator("stale_intervals = 40;")
    simulate(cluster, ("stuck_collective", "sim[0001-0002]"), ("parallel_job", "sim[0003-0005]"),
             *(("narrow_pcie", "sim[0003-0005]", f"gpu = {gpu};") for gpu in range(8)), nodes=5)
    cluster.wait_for_gpus(40)
    job = job_on(cluster, "sim0001")
    stuck = eventually(lambda: cluster.ask("job", job).get("stuck"))
    assert stuck.startswith("all 16 GPUs have been at 100% on about 119 of 700 W")
    assert "stuck collective" in cluster.cli("job", job).stdout
    assert "stuck" not in cluster.ask("job", job, "-w", "sim0001")
    working = cluster.ask("job", job_on(cluster, "sim0003"))
    assert "stuck" not in working
    assert len(working["stragglers"]) == 16 and working["more_stragglers"]


def test_a_claim_names_its_straggler_while_it_runs_and_after_its_end(cluster, nvml, running):
    running(5, H100_SXM)
    claim = cluster.ask("claim", "--gres", "gpu:5", "--ttl", "1h")["claim"]["id"]
    nvml.set(4, {"DeviceGetClockInfo:0": 345})  # It is given no work, so its clock says nothing.
    for gpu in 0, 1, 2:
        nvml.set(gpu, WORKING)
    nvml.set(3, WORKING | {"DeviceGetClockInfo:0": 1110, "DeviceGetEnforcedPowerLimit": 350000})
    eventually(lambda: stragglers(cluster, claim) == [(
        "power-limit", "n1 GPU 3 runs at 1110 MHz, the other 4 at 1980: "
                       "its power limit is 350 W instead of 700")])
    eventually(lambda: cluster.ask("faults")["faults"])
    cluster.cli("release", claim)
    eventually(lambda: ": ended" in cluster.cli("job", claim, status=(0, 1, 3)).stdout)
    ended = ("n1 GPU 3 ran at 1110 MHz, the other 4 at 1980: "
             "power limit 350 W, where most of its kind have 700 W")
    assert stragglers(cluster, claim) == [("odd-one-out", ended)]
    assert ended in cluster.cli("job", claim).stdout
