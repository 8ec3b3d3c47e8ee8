"""What the aggregator asks Slurm about jobs, and how it names them and their GPUs."""

import os

import pytest

from controller import Replay, node_line
from fake_nvml import COMPUTE, processes
from harness import eventually
from machine import GIB, write
from test_real_controller import real_slurm

SCOPE = "0::/system.slice/slurmstepd.scope"
RATES = "DeviceGetUtilizationRates"
TWO = ({"n1": "gpu:h100:2,shard:8"}, "Name=gpu Type=h100 File=/dev/nvidia[0-1]")
GRES = "gpu:h100:2,shard:h100:8"
IDLE = "gpu:h100:0(IDX:N/A)"


def log_commands(site):
    """Returns a function that gives the command lines that the aggregator has run."""
    log = site.folder / "commands"
    for name in ("squeue", "scontrol"):
        script = (site.folder / "bin" / name).read_text()
        site.command(name, f'echo "{name} $*" >>{log}\n{script}')
    return lambda: log.read_text().splitlines()


def jobs_held(site):
    return sorted(job for holders in site.held().values() for job in holders)


def test_each_printed_id_cancels_that_job_alone(cluster):
    with real_slurm(cluster, {"n1": "gpu:h100:3", "n2": "gpu:h100:1"},
                    "Name=gpu Type=h100 File=/dev/nvidia[0-2]", munge=True, poller="nobody",
                    conf="SchedulerParameters=bf_interval=1,batch_sched_delay=0") as site:
        for gpu in range(3):  # Each has a process of the task whose raw id is the array's.
            site.nvml["n1"].set(gpu, {COMPUTE: processes((4200, GIB))})
        site.nvml["n1"].machine.process(4200, cgroup=f"{SCOPE}/job_1/step_0")
        commands = log_commands(site)
        site.start()
        forged = "a|b\n9|9|user1|RUNNING|0:01|n1\nJobId=2 " + "é" * 60
        site.slurm("sbatch", "-o/dev/null", "--array=4-5", "--gres=gpu:1", "-wn1", "-J", forged,
                   "-A", "x|y\nz", "--time=90", "--wrap=sleep 30")
        eventually(lambda: jobs_held(site) == ["1_4", "1_5"])
        site.slurm("salloc", "--no-shell", "--gres=gpu:1", ":", "--gres=gpu:1")
        site.slurm("sbatch", "--hold", "--wrap=true")
        eventually(lambda: jobs_held(site) == ["1_4", "1_5", "3+0", "3+1"])

        total = cluster.ask("job", "1_4")["total"]
        assert (total["name"][:5], total["account"], total["partition"]) == ("a|b?9", "x|y?z", "p")
        assert 0 < total["time_left_ms"] <= 90 * 60 * 1000
        rows = cluster.gpus("-w", "n1")
        assert {process["job"] for row in rows for process in row["load"]["processes"]} == {"1_5"}
        assert [len(cluster.gpus("-j", id)) for id in ("1", "2", "1_5", "3", "4", "3+0")] == [
            2, 1, 1, 2, 1, 1]
        for id, left in [("1_5", ["1_4", "3+0", "3+1"]), ("3+1", ["1_4", "3+0"])]:
            site.slurm("scancel", id)
            eventually(lambda: jobs_held(site) == left)
        asked = [line.split()[6] for line in commands() if " show job " in line]
        assert sorted(asked) == ["1_4", "1_5", "3+0", "3+1"]  # Once each, and no queued job.
        site.slurm("scancel", "1_4")
        eventually(lambda: jobs_held(site) == ["3+0"])


def test_a_list_that_slurm_cuts_is_completed_from_the_jobs(cluster):
    with real_slurm(cluster, {"n1": "gpu:h100:56"}, "Name=gpu Type=h100 File=/dev/nvidia[0-55]",
                    conf="PartitionName=many Nodes=n1 OverSubscribe=FORCE:8") as site:
        jobs = [site.salloc("n1", "gpu:1", "-p", "many") for _ in range(56)]
        site.slurm("scancel", *jobs[1::2])
        site.start()
        eventually(lambda: site.held() == {("n1", i): {jobs[i]: 0} for i in range(0, 56, 2)})
        assert not any(row.get("allocation_unknown") for row in cluster.gpus())


def test_many_new_jobs_take_one_command_and_a_forger_changes_no_holder(cluster):
    with real_slurm(cluster, {"n1": "gpu:h100:2,shard:400"}, TWO[1],
                    conf="PartitionName=many Nodes=n1 OverSubscribe=FORCE:20") as site:
        forged = "x\nJobId=2 JOB_GRES=x Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:h100:1(IDX:1)"
        site.slurm("sh", "-c", "for i in $(seq 202); do salloc --no-shell -I -p many "
                               "--gres=shard:1; done")
        site.salloc("n1", "shard:1", "-p", "many", f"--comment={forged}")
        commands = log_commands(site)
        site.start()
        eventually(lambda: sum(map(len, site.held().values())) == 203)
        assert site.held()["n1", 0]["2"] == 1
        assert sum(" show job " in line for line in commands()) < 10


def cut(indexes):
    return ",".join(map(str, indexes))[:63]


@pytest.mark.parametrize("held", [range(0, 56, 2), [0, 2, 4, 6, *range(11, 56, 2)],
                                  [0, 2, 4, *range(11, 56, 2)]], ids=range(3))
def test_devices_beyond_a_cut_are_never_free(cluster, held):
    site = Replay(cluster, {"n1": "gpu:h100:56,shard:112"},
                  "Name=gpu Type=h100 File=/dev/nvidia[0-55]")
    gres, all_held = "gpu:h100:56,shard:h100:112", f"h100:{len(held)}(IDX:{cut(held)})"
    site.say_of_node(gres, f"{IDLE},shard:{all_held}",
                     *((100 + i, f"shard:1(IDX:{i})") for i in held))
    site.start().wait_until_known()
    assert site.held() == {("n1", i): {str(100 + i): 1} for i in held}
    assert site.free()[:2] == (56 - len(held), 112 - len(held))

    site.say_of_node(gres, f"gpu:{all_held}", (7, f"gpu:{all_held}"))  # The job's list is cut too.
    eventually(lambda: jobs_held(site)[:1] == ["7"])
    assert site.free()[:2] == (0, 0)


def test_suspended_jobs_and_no_consume_gpus_have_holders(cluster):
    with real_slurm(cluster, {"n1": "gpu:h100:no_consume:1", "n2": "gpu:h100:1"},
                    "Name=gpu Type=h100 File=/dev/nvidia0") as site:
        running, suspended = site.salloc("n1", "gpu:1"), site.salloc("n2", "gpu:1")
        site.slurm("scontrol", "suspend", suspended)
        site.start()
        eventually(lambda: site.held() == {("n1", 0): {running: 0}, ("n2", 0): {suspended: 0}})
        assert not site.salloc("n2", "gpu:1")


def test_hidden_jobs_are_said_to_be_hidden(cluster):
    with real_slurm(cluster, *TWO, munge=True, poller="nobody", conf="PrivateData=jobs") as site:
        assert site.salloc("n1", "gpu:1")
        site.start()
        assert eventually(lambda: cluster.findings().get("slurm-jobs-hidden"))["nodes"] == "n1"
        assert (site.held(), site.free()) == ({}, (1, 4, 0))


@pytest.mark.parametrize("state, holders", [
    *((state, ["7"]) for state in ("STOPPED", "CONFIGURING", "RESIZING", "SIGNALING", "COMPLETING",
                                   "STAGE_OUT")),
    *((state, []) for state in ("REQUEUED", "SPECIAL_EXIT", "REVOKED", "TIMEOUT"))])
def test_which_states_hold_gpus(cluster, state, holders):
    site = Replay(cluster, *TWO)
    site.say(node_line("n1", GRES, "gpu:h100:1(IDX:0)"),
             "JobId=7 JOB_GRES=x Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:h100:1(IDX:0)",
             f"7|7|user1|{state}|0:10|n1")
    site.start().wait_until_known()
    assert jobs_held(site) == holders


@pytest.mark.parametrize("sluid, figures", [("s7Q2M4XB9TC100", (60, GIB)), ("", (None, None))])
def test_a_job_submitted_between_commands_takes_no_sluid_away(cluster, sluid, figures):
    site = Replay(cluster, *TWO)
    nvml = site.nvml["n1"]
    nvml.set(1, {RATES: [60, 0], COMPUTE: processes((4301, GIB)),
                 "DeviceGetProcessUtilization": [4301, 9, 60]})
    nvml.machine.process(4301, cgroup=f"{SCOPE}/s7Q2M4XB9TC100/step_0/user/task_0")
    site.say(node_line("n1", GRES, f"{IDLE},shard:h100:1(1/4,0/4)"),
             f"JobId=7 JobName=x SLUID={sluid} UserId=user1(1) JOB_GRES=x Nodes=n1 CPU_IDs=0 Mem=0 "
             "GRES=shard:1(1/4,0/4)\nJobId=8 JobName=x SLUID=s7Q2M4XB9TC200 UserId=user2(2)",
             "7|7|user1|RUNNING|0:10|n1")
    site.start().wait_until_known()
    eventually(lambda: cluster.gpus("-j", "7")[0]["load"].get("processes"))
    eventually(lambda: [(holder.get("busy_percent"), holder.get("memory_bytes"))
                        for holder in cluster.gpus("-j", "7")[0]["holders"]] == [figures])


def test_a_quick_listing_is_repeated_sooner(cluster):
    site = Replay(cluster, *TWO)
    site.say_of_node(GRES, "gpu:h100:1(IDX:0)", (7, "gpu:h100:1(IDX:0)"))
    commands = log_commands(site)
    cluster.aggregator(f'slurm = {{ bin_dir = "{site.folder}/bin"; interval = "2s"; }};', "--slurm",
                       "--insecure", env={"SLURM_CONF": str(site.folder / "slurm.conf")})

    def polls_between_listings():
        between = "\n".join(commands()).split("squeue")[1:-1]
        return [text.count("show reservation") for text in between]
    eventually(lambda: min(polls_between_listings(), default=6) < 6)


def test_a_sharer_that_2205_drops_from_its_nodes_line_keeps_its_shares(cluster):
    site = Replay(cluster, *TWO)
    first, second = ((job, "shard:2(IDX:0)") for job in (7, 8))
    site.say_of_node(GRES, f"{IDLE},shard:h100:1(IDX:0)", first, second)
    site.start()
    eventually(lambda: site.held() == {("n1", 0): {"7": 2, "8": 2}})
    site.say_of_node(GRES, f"{IDLE},shard:h100:0(IDX:N/A)", first)
    eventually(lambda: site.held() == {("n1", 0): {"7": 2}} and site.free() == (1, 6, 0))
    site.say_of_node(GRES, f"{IDLE},shard:h100:0(IDX:N/A)")
    eventually(lambda: site.free() == (2, 8, 0))


def test_a_suspended_job_is_not_idle(cluster):
    site = Replay(cluster, *TWO)
    site.say_of_node(GRES, "gpu:h100:2(IDX:0-1)", (7, "gpu:h100:1(IDX:0)"),
                     (8, "gpu:h100:1(IDX:1)"))
    site.start()

    def idle():
        return sorted(row["job"] for row in cluster.ask("idle", "--for", "1s")["jobs"])
    eventually(lambda: idle() == ["7", "8"])
    write(site.folder / "squeue", "7|7|u7|SUSPENDED|0:10|n1\n8|8|u8|RUNNING|0:10|n1")
    eventually(lambda: idle() == ["8"])
    assert [row["holders"][0]["idle_ms"] for row in cluster.gpus("-j", "7")] == [0]


def test_slow_jobs_are_asked_for_less_often_than_nodes_yet_a_like_job_is_noticed(cluster):
    site = Replay(cluster, *TWO)
    site.command("squeue", f"sleep 0.1; cat {site.folder}/squeue")
    commands = log_commands(site)
    for job in ("7", "8"):
        site.say_of_node(GRES, "gpu:h100:1(IDX:0)", (job, "gpu:h100:1(IDX:0)"))
        if job == "7":
            site.start()
        eventually(lambda: jobs_held(site) == [job])
    eventually(lambda: sum("show node" in line for line in commands()) >
               3 * sum(line.startswith("squeue") for line in commands()))
    # A federation would add other clusters' jobs, nodes and partitions, and nothing else.
    assert all(line.endswith(("config", "reservation")) or "--local" in line for line in commands())


def test_a_slow_queue_leaves_a_steady_answer(cluster):
    site = Replay(cluster, *TWO)
    site.say_of_node(GRES, "gpu:h100:1(IDX:0)", (7, "gpu:h100:1(IDX:0)"))
    site.command("squeue", f"sleep 1; cat {site.folder}/squeue")
    commands = log_commands(site)
    site.start().wait_until_known()
    site.say_of_node(GRES, "gpu:h100:2(IDX:0-1)", (7, "gpu:h100:1(IDX:0)"),
                     (8, "gpu:h100:1(IDX:1)"))

    def has_both():
        assert "allocation_unknown" not in site.not_counted()
        return jobs_held(site) == ["7", "8"]
    eventually(has_both)
    between = "".join(line[1] for line in commands() if "node" in line or line[1] == "q").split("q")
    assert len(between[1]) > 3  # Polls of the nodes during the rest.
    assert "slurm-jobs-hidden" not in cluster.findings()


def test_commands_that_are_not_on_the_path(cluster):
    site = Replay(cluster, *TWO)
    site.say_of_node(GRES, IDLE)
    env = {"SLURM_CONF": str(site.folder / "slurm.conf"), "PATH": str(site.folder)}
    lost = cluster.aggregator("", "--slurm", "--insecure", env=env)
    eventually(lambda: "set slurm.bin_dir" in str(cluster.findings().get("slurm-unreachable")))
    lost.stop()
    cluster.aggregator(f'slurm = {{ bin_dir = "{site.folder}/bin"; }};', "--slurm", "--insecure",
                       env=env | {"PATH": os.defpath}).wait_for_log("controller answers")
