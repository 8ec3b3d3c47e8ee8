"""`job` for jobs that wait or have ended, and what PrivateData hides. Slurm is real unless a test
replays it, and the GPUs are fake."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone

import pytest

from controller import RealSlurm, Replay, as_user
from harness import eventually, run
from machine import write
from test_library import call
from test_local_users import nobody, public  # noqa: F401 (fixtures)
from test_usage import api
from web import fetch

GRES_CONF = "Name=gpu Type=t4 File=/dev/nvidia[0-1]"


@contextmanager
def real_slurm(cluster, nodes, **options):
    try:
        site = RealSlurm(cluster, dict.fromkeys(nodes, "gpu:t4:2"), GRES_CONF, **options)
    except PermissionError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"a real Slurm needs root: {error}")
    try:
        site.boot()
        yield site
    finally:
        site.close()


def submit(site, *args, user=None):
    done = site.slurm(*(as_user(user) if user else []), "sbatch", "--parsable", "--chdir=/",
                      "--output=/dev/null", *args, "--wrap=sleep 60")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def obstacles(waiting):
    return {entry["cause"]: (entry["gpus"], entry["nodes"]) for entry in waiting["obstacles"]}


def wait_for_reason(site, job, reason):
    eventually(lambda: reason in site.slurm("squeue", "-h", "-j", job, "-o", "%r").stdout)


def test_a_pending_job_is_told_what_keeps_it_from_each_idle_gpu(cluster):
    conf = ("SelectTypeParameters=CR_Core_Memory\nDefMemPerCPU=10\n"
            "SchedulerParameters=batch_sched_delay=0,sched_interval=1\n"
            "PartitionName=q Nodes=n[1-4]")
    with real_slurm(cluster, ["n1", "n2", "n3", "n4", "n5"], conf=conf) as site:
        site.salloc("n1", "none", "-c14")
        site.salloc("n2", "none", "--mem=900")
        made = site.slurm("scontrol", "create", "reservation", "nodes=n3", "users=root",
                          "reservationname=r", "starttime=now", "duration=60")
        assert made.returncode == 0, made.stderr
        name = "a|b\n$(x) JobId=9"
        running = site.salloc("n4", "gpu:t4:1", "-J", name, "-A", "vision", "-t", "60")
        first = submit(site, "-pq", "--gres=gpu:t4:2", "-c4", "--mem=500", "-t30", "-J", name)
        second = submit(site, "-pq", "--gres=gpu:1", "-c4", "--mem=500")
        wait_for_reason(site, first, "Resources")
        wait_for_reason(site, second, "Priority")
        site.start().wait_until_known()

        common = {"cpus": (2, "n1"), "memory": (2, "n2"), "reservation": (2, "n3"),
                  "partition": (2, "n5")}
        job = cluster.ask("job", first)
        assert [job["total"][key] for key in ("state", "name", "partition", "time_left_ms")] == [
            "pending", "a|b?$(x) JobId=9", "q", 30 * 60_000]
        [waiting] = job["waiting"]
        assert (waiting["reason"], waiting["idle_gpus"]) == ("Resources", 9)
        assert obstacles(waiting) == common | {"too_few_on_node": (1, "n4")}
        [waiting] = api(cluster, f"job?id={second}")["waiting"]
        assert obstacles(waiting) == common | {"job_ahead": (1, "n4")}
        assert "too few CPUs are free; it needs 4 CPUs" in cluster.cli("job", first).stdout

        job = cluster.ask("job", running)["total"]
        assert (job["state"], job["account"], job["partition"]) == ("running", "vision", "p")
        assert 58 * 60_000 < job["time_left_ms"] <= 60 * 60_000


def test_pending_running_ended_and_unknown_jobs_are_told_apart(cluster):
    with real_slurm(cluster, ["n1"], conf="SchedulerParameters=batch_sched_delay=0") as site:
        held = submit(site, "--gpus=1", "--hold")
        after = submit(site, "--gpus-per-task=t4:1", "-n2", f"--dependency=afterok:{held}")
        later = submit(site, "--gres=gpu", "--begin=now+2hours")
        parts = submit(site, "--hold", "--gres=gpu:1", ":", "--gres=gpu:t4:2")
        ended = submit(site, "--gres=gpu", "--hold")
        site.slurm("scancel", ended)
        without_gpu = site.salloc("n1", "none")
        array = submit(site, "--gres=gpu", "--array=1-4%1")
        site.start().wait_until_known()
        eventually(site.held)

        def causes(job):
            return [(part["job"], part["gres"], *obstacles(part))
                    for part in cluster.ask("job", job).get("waiting", [])]

        assert causes(held) == [(held, "gpu:1", "hold")]
        assert causes(after) == [(after, "gpu:t4:2", "dependency")]
        assert causes(later) == [(later, "gpu:1", "begin_time")]
        start = datetime.fromisoformat(cluster.ask("job", later)["waiting"][0]["expected_start"])
        assert abs(start - datetime.now(timezone.utc) - timedelta(hours=2)) < timedelta(minutes=5)
        assert causes(parts) == [(f"{parts}+0", "gpu:1", "hold"),
                                 (f"{parts}+1", "gpu:t4:2", "hold")]
        assert causes(f"{parts}+1") == [(f"{parts}+1", "gpu:t4:2", "hold")]
        assert causes(array) == [(f"{array}_[2-4%1]", "gpu:1", "limit")]
        for job, state in {array: "running", f"{array}_1": "running", f"{array}_3": "pending",
                           ended: "ended", without_gpu: "running"}.items():
            assert cluster.ask("job", job)["total"]["state"] == state
        assert "ended (cancelled) at 2" in cluster.cli("job", ended).stdout
        assert call(cluster.address, f"job id {parts}+0 -- total.state") == ["0 pending"]
        for job in "999", f"{array}_9":
            assert "unknown to the scheduler" in cluster.cli("job", job, status=1).stderr
        site.slurm("scancel", "--user=root")
        eventually(lambda: not site.slurm("squeue", "-h").stdout)


@pytest.fixture
def replay(cluster):
    """Its squeue notes each look-up, and takes three seconds over job 50."""
    site = Replay(cluster, {"n1": "gpu:t4:2"}, GRES_CONF)
    site.say_of_node("gpu:t4:2", "gpu:t4:2(IDX:0-1)", (7, "gpu:t4:2(IDX:0-1)"))
    write(site.folder / "lookups", b"")
    site.command("squeue", f"""if [ "$4" != --jobs ]; then exec cat {site.folder}/squeue; fi
        mkdir {site.folder}/busy || echo overlap >>{site.folder}/lookups
        echo "$5" >>{site.folder}/lookups
        if [ "$5" = 50 ]; then sleep 3; fi
        rmdir {site.folder}/busy""")
    site.start().wait_until_known()
    return site


def test_clients_cannot_load_the_controller(cluster, replay):
    def lookups():
        return (replay.folder / "lookups").read_text().split()

    for job in "0", "1,2", "9 -A", "9_", "9+1+1", "9 ", "99999999999", "7":
        cluster.cli("job", job, status=(0, 1))
    assert lookups() == []

    slow = run("gpuroll", "job", "50", "-a", cluster.address, "--timeout", "1s", status=1)
    assert "its state is unknown" in slow.stderr
    assert cluster.ask("job", "7")["total"]["state"] == "running"
    with ThreadPoolExecutor(20) as pool:
        refused = sum("too many jobs" in said for said in pool.map(
            lambda job: cluster.cli("job", str(job), status=(1, 3)).stderr, [50, *range(100, 119)]))
    assert refused and lookups().count("50") == 1 and "overlap" not in lookups()


def test_a_jobs_gpus_are_in_the_order_of_their_indexes(cluster, replay):
    assert [gpu["index"] for gpu in cluster.ask("job", "7")["gpus"]] == [0, 1]
    assert [gpu["index"] for gpu in api(cluster, "job?id=7")["gpus"]] == [0, 1]


def test_an_array_with_a_failed_task_has_not_completed(cluster):
    with real_slurm(cluster, ["n1"], conf="SchedulerParameters=batch_sched_delay=0") as site:
        site.start().wait_until_known()
        script = "sleep $SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID != 1 ]"
        array = site.slurm("sbatch", "--parsable", "-o/dev/null", "--array=0-2", "--wrap",
                           script).stdout.strip()
        eventually(lambda: not site.slurm("squeue", "-h").stdout)
        whole, last = (cluster.ask("job", id)["total"] for id in (array, f"{array}_2"))
        assert (whole["scheduler_state"], last["scheduler_state"]) == ("failed", "completed")
        assert whole["end_time"] >= last["end_time"]


def test_an_array_task_that_spans_a_node_with_no_agent_is_not_idle(cluster):
    with real_slurm(cluster, ["n1", "n2"], conf="SchedulerParameters=batch_sched_delay=0") as site:
        array = submit(site, "--array=3", "-N2", "--gres=gpu:2")
        site.start(agents=["n1"]).wait_until_known()
        [job] = eventually(lambda: cluster.ask("idle", "--for", "1ms", "--partly")["jobs"])
        assert (job["job"], job["gpus"], job["gpus_held"]) == (f"{array}_3", 2, 4)
        assert cluster.ask("idle", "--for", "1ms")["jobs"] == []
        site.slurm("scancel", array)
        eventually(lambda: not site.slurm("squeue", "-h").stdout)


def test_the_part_whose_id_cancels_a_heterogeneous_job_answers_for_every_part(cluster):
    with real_slurm(cluster, ["n1", "n2"], conf="SchedulerParameters=bf_interval=1") as site:
        first = submit(site, "-wn1", "--gres=gpu:2", ":", "-wn2", "--gres=gpu:2")
        site.start(agents=["n1"]).wait_until_known()
        [job] = eventually(lambda: cluster.ask("idle", "--for", "1ms", "--partly")["jobs"])
        assert (job["job"], job["gpus"], job["gpus_held"]) == (f"{first}+0", 2, 4)
        assert cluster.ask("idle", "--for", "1ms")["jobs"] == []
        site.slurm("scancel", first)
        eventually(lambda: not site.slurm("squeue", "-h").stdout)


def test_a_holder_that_is_hidden_from_the_poller_is_said_to_be(cluster):
    with real_slurm(cluster, ["n1"], conf="PrivateData=jobs", munge=True, poller="nobody") as site:
        job = site.salloc("n1", "gpu:2")
        site.start().wait_until_known()
        hidden = "2 GPUs whose holder is hidden"
        assert hidden in cluster.cli("idle").stdout and hidden in cluster.cli("users").stdout
        said = cluster.cli("job", job, status=3).stderr
        assert hidden in said and "holds no GPU" not in said


@pytest.mark.parametrize("in_file", [True, False])
def test_what_slurm_hides_from_a_user_stays_hidden(cluster, nobody, in_file):  # noqa: F811
    conf = "PrivateData=jobs\nSchedulerParameters=batch_sched_delay=0"
    with real_slurm(cluster, ["n1"], conf=conf, munge=True) as site:
        if not in_file:  # Only the running controller knows.
            path = site.folder / "slurm.conf"
            path.write_text(path.read_text().replace("PrivateData=jobs", ""))
        site.start().wait_until_known()
        stream = cluster.watch("--json")
        secret = ["-J", "secret", "-A", "secret", "--gres=gpu"]
        others = [site.salloc("n1", "gpu", *secret), submit(site, "--hold", *secret)]
        site.slurm(*as_user("nobody"), "salloc", "--no-shell", "-I", "-D/", "--gres=gpu", "-Jmine")
        own = [str(int(others[1]) + 1),
               submit(site, "--hold", "--gres=gpu", "-Jmine", user="nobody")]
        eventually(lambda: len(cluster.ask("idle", "--for", "1ms")["jobs"]) == 2)

        for job in others:
            assert cluster.ask("job", job)["total"]["name"] == "secret"
        assert len({nobody("job", job, status=3).replace(f"job {job} ", "")
                    for job in [*others, "99"]}) == 1
        assert [nobody("job", job)["total"]["name"] for job in own] == ["mine"] * 2
        assert [job["job"] for job in nobody("idle", "--for", "1ms")["jobs"]] == own[:1]
        seen = [json.dumps(nobody(*command.split()))
                for command in ("gpus", "users", "node n1", "events", "problems")]
        seen += [fetch(cluster.host, path).text for path in (
            "/metrics", "/api/v1/gpus", "/api/v1/events",
            "/api/v1/idle?for_ms=1&allow_hidden=true")]
        stream.wait_for_log("allocated")
        seen.append(stream.log)
        assert re.findall(r".{0,40}(?:(?<!pytest-of-)root|secret).{0,20}", "\n".join(seen)) == []
        for job in others:
            api(cluster, f"job?id={job}", 403)
