"""The history of jobs under a running slurmctld. The GPUs are fake, and their load is known."""

import os
import re
import time
from datetime import datetime

from pytest import approx

from fake_nvml import RATES
from harness import eventually
from test_history import rows, seconds
from test_real_controller import real_slurm

LOADS = {"s1": 80, "m1": 35}


def run_seconds(site, job):
    """By Slurm's own account."""
    text = site.slurm("scontrol", "show", "job", job).stdout
    start, end = (datetime.fromisoformat(re.search(rf"\b{name}Time=(\S+)", text)[1])
                  for name in ("Start", "End"))
    return (end - start).total_seconds()


def start_again(site):
    site.aggregator = site.cluster.aggregator(
        site.cluster.config.read_text(), "--slurm", "--insecure",
        env={"SLURM_CONF": str(site.folder / "slurm.conf"),
             "PATH": f"{site.folder}/bin:{os.environ['PATH']}"})
    site.cluster.wait_for_gpus(5)
    site.wait_until_known()


def ended(cluster, job):
    return eventually(lambda: (answer := cluster.ask("job", job))["total"]["state"] == "ended"
                      and answer["gpus"] and answer)


def test_jobs_of_known_load_are_counted_across_a_crash(cluster):
    with real_slurm(cluster) as site:
        for name, nvml in site.nvml.items():
            for gpu in range(nvml.count):
                nvml.set(gpu, {RATES: [LOADS[name], 0]})
        early = site.salloc("s1", "gpu:1", "-J", "early")  # It starts before the aggregator.
        time.sleep(2)
        site.start().wait_until_known()
        wide = site.salloc("s1,m1", "gpu:1", "-N2", "-J", "wide")
        unseen = site.salloc("m1", "gpu:1")
        share = site.salloc("s1", "shard:1")
        eventually(lambda: seconds(cluster, share, "gpu_hours") > 1)

        time.sleep(1)
        site.aggregator.kill()
        time.sleep(2)
        site.slurm("scancel", unseen)
        start_again(site)
        measured = seconds(cluster, wide)
        eventually(lambda: seconds(cluster, wide) > measured + 2 * 4)
        site.slurm("scancel", early, wide, share)

        expected = {early: (1, 80), wide: (2, None), share: (1 / 4, None)}
        for job, (gpus, load) in expected.items():
            total = ended(cluster, job)["total"]
            assert 3600 * total["gpu_hours"] == approx(gpus * run_seconds(site, job), rel=0.02)
            assert (total["scheduler_state"], total["partition"]) == ("cancelled", "p")
            assert total["measured_hours"] < total["gpu_hours"] and "end_unseen" not in total
            assert not load or total["mean_busy_percent"] == approx(load, rel=0.02)
        assert {gpu["node"]: gpu["usage"]["mean_busy_percent"]
                for gpu in ended(cluster, wide)["gpus"]} == approx(LOADS, rel=0.02)
        total = ended(cluster, unseen)["total"]
        assert total["end_unseen"] and 0 < 3600 * total["gpu_hours"] < run_seconds(site, unseen)

        row, = rows(cluster, "--by", "user,partition", "-p", "p")
        assert (row["user"], row["jobs"]) == ("root", 4)
        assert row["gpu_hours"] == approx(
            sum(cluster.ask("job", job)["total"]["gpu_hours"] for job in (*expected, unseen)))


def test_each_run_of_a_requeued_job_is_kept(cluster):
    with real_slurm(cluster) as site:
        site.start().wait_until_known()
        job = site.slurm("sbatch", "--parsable", "--requeue", "-w", "s1", "--gres=gpu:1", "-D", "/",
                         "-o", "/dev/null", "--wrap", "sleep 60").stdout.strip()
        eventually(lambda: seconds(cluster, job) > 2)
        site.slurm("scontrol", "requeue", job)
        waiting = eventually(lambda: (answer := cluster.ask("job", job))["total"]["state"] ==
                             "pending" and answer)
        assert "gpu_hours" not in waiting["total"] and len(waiting["earlier"]) == 1
        site.slurm("scancel", job)
        assert ended(cluster, job)["total"]["gpu_hours"] == waiting["earlier"][0]["gpu_hours"]
