"""The aggregator against a controller's output: recordings, field reports, and faults."""

import re

import pytest

from controller import Replay, node_line
from fake_nvml import COMPUTE, processes
from harness import FIXTURES, eventually
from machine import GIB
from test_real_controller import GRES_CONF, NODES

VERSIONS = ["22.05", "24.11", "26.05"]
RATES = "DeviceGetUtilizationRates"
SCOPE = "0::/system.slice/slurmstepd.scope"
IDLE = "gpu:h100:0(IDX:N/A)"


def recording(version, name, folder="controller"):
    return (FIXTURES / "slurm" / folder / f"{version}-{name}.txt").read_text()


def queue_of(jobs):
    """What squeue would have printed beside a recording of scontrol."""
    found = re.findall(r"^JobId=(\d+) (?:ArrayJobId=(\d+) ArrayTaskId=(\d+) )?JobName=.*?"
                       r"JobState=(\w+).*? NodeList=(\S*)", jobs, re.M | re.S)
    return "\n".join(f"{id}|{f'{array}_{task}' if array else id}|root|{state}|0:20|{nodes}"
                     for id, array, task, state, nodes in found)


@pytest.fixture
def lab(cluster):
    return Replay(cluster, {"s1": "gpu:a100:2,gpu:t4:1,shard:12", "m1": "gpu:2,mps:400",
                            "g1": "gpu:4", "b1": "gpu:1"}, """\
NodeName=s1 Name=gpu Type=a100 File=/dev/nvidia[0-1]
NodeName=s1 Name=gpu Type=t4 File=/dev/nvidia2
NodeName=m1 Name=gpu File=/dev/nvidia[0-1]
NodeName=g1 Name=gpu File=/dev/nvidia[0-3]
NodeName=b1 Name=gpu File=/dev/nvidia0""")


@pytest.fixture
def node(cluster):
    """One node, n1, idle, with two GPUs of four shards."""
    site = Replay(cluster, {"n1": "gpu:h100:2,shard:8"}, "Name=gpu Type=h100 File=/dev/nvidia[0-1]")
    site.use = lambda used, *jobs, **more: site.say_of_node(
        "gpu:h100:2,shard:h100:8", used, *jobs, **more)
    site.use(IDLE)
    return site


@pytest.mark.parametrize("version", VERSIONS)
def test_a_recorded_cluster(lab, version):
    jobs = recording(version, "show-job")
    lab.say(recording(version, "show-node"), jobs, queue_of(jobs))
    lab.start().wait_until_known()
    assert lab.held() == {
        ("s1", 0): {"1": 0}, ("s1", 1): {"3": 1}, ("s1", 2): {"2": 2, "4": 2},
        ("m1", 0): {"7": 50, "8": 100}, ("g1", 0): {"10": 0}, ("g1", 1): {"10": 0}}
    assert lab.free() == (4 if version == "22.05" else 3, 3, 50)
    assert lab.not_counted().get("drained") == (None if version == "22.05" else 1)


@pytest.mark.parametrize("form", ["awkward", "awkward-long"])
@pytest.mark.parametrize("version", VERSIONS)
def test_recorded_arrays_and_awkward_names(lab, cluster, version, form):
    jobs = recording(version, f"show-job-{form}")
    lab.say(node_line("g1", "gpu:4", "gpu:4") + node_line("m1", "gpu:2,mps:400", "gpu:1") +
            node_line("s1", "gpu:a100:2,gpu:t4:1,shard:12", "gpu:0,shard:2(IDX:0,2)"),
            jobs, queue_of(jobs))
    lab.start(agents=["g1", "m1", "s1"]).wait_until_known()
    assert lab.held() == {
        ("g1", 0): {"1": 0}, ("g1", 1): {"2": 0}, ("g1", 2): {"5": 0}, ("g1", 3): {"7": 0},
        ("m1", 0): {"2": 0}, ("s1", 0): {"3_3": 1}, ("s1", 2): {"3_4": 1}}
    assert len(cluster.ask("job", "3")["gpus"]) == 2  # The whole array.
    assert "job 99 holds no GPU" in cluster.cli("job", "99", status=1).stderr


@pytest.mark.parametrize("version", VERSIONS)
def test_what_each_version_printed_for_the_real_test(cluster, version):
    site = Replay(cluster, NODES, GRES_CONF)
    site.say(*(recording(version, name, "polled") for name in ("show-node", "show-job", "squeue")))
    site.start().wait_until_known()
    assert site.held() == {("s1", 0): {"1": 0}, ("s1", 1): {"2": 2}, ("m1", 0): {"3": 50}}


@pytest.mark.parametrize("gres, gres_conf, used, free", [
    ("gpu:a40:3,shard:a40:12", "Type=a40 File=/dev/nvidia[0-2]",
     "gpu:a40:1(IDX:2),shard:a40:1(1/4,0/4,0/4)", (1, 7, 0)),
    ("gpu:a40:3,shard:a40:12", "Type=a40 File=/dev/nvidia[0-2]",
     "gpu:a40:1(IDX:2),shard:a40:1(1/4,0/4,-/4)", (1, 7, 0)),
    ("gpu:4(S:0-1)", "File=/dev/nvidia[0-3]", "gpu:0", (4, 0, 0)),
    ("gpu:h100:4(S:0,2),gpu:l4:1(S:1),scratch:900G",
     "Type=h100 File=/dev/nvidia[0-3]\nName=gpu Type=l4 File=/dev/nvidia4",
     "gpu:h100:0(IDX:N/A),gpu:l4:0(IDX:N/A),scratch:0", (5, 0, 0)),
    ("gpu:8(S:0-1)", "File=/dev/nvidia[0-7]", "gpu:(null):3(IDX:1,4-5)", (5, 0, 0)),
    ("gpu:h100:4", "Type=h100 File=/dev/nvidia[0-3]", "gpu:h100:4(IDX:0-3)", (0, 0, 0)),
])
def test_field_reports_on_a_nodes_use(cluster, gres, gres_conf, used, free):
    site = Replay(cluster, {"n1": re.sub(r"\(.*?\)|,scratch.*", "", gres)}, f"Name=gpu {gres_conf}")
    site.say_of_node(gres, used)
    site.start().wait_until_known()
    assert site.free() == free


@pytest.mark.parametrize("gres_conf, pci, busy", [
    ("Name=gpu Type=h100 File=/dev/nvidia[0-1]", "0000:02:00.0", 95),
    ("AutoDetect=nvml", "0000:01:00.0", 0)])
def test_slurms_index_is_not_nvmls_nor_the_one_inside_the_job(cluster, gres_conf, pci, busy):
    site = Replay(cluster, {"n1": "gpu:h100:2"}, gres_conf)
    site.nvml["n1"].set(1, {RATES: [95, 0]})
    site.say_of_node("gpu:h100:2", "gpu:h100:1(IDX:0)", (7003, "gpu:h100:1(IDX:0)"))
    site.start().wait_until_known()
    eventually(lambda: "busy_percent" in cluster.ask("job", "7003")["total"])
    card, = cluster.ask("job", "7003")["gpus"]
    assert (card["device"]["pci"], card["holders"][0]["busy_percent"]) == (pci, busy)


@pytest.mark.parametrize("per_process, loads", [
    ([4301, 9, 60, 4302, 9, 20], [100, 80]), (None, [None, None])])
def test_sharers_get_their_own_load_or_none(node, cluster, per_process, loads):
    nvml = node.nvml["n1"]
    nvml.set(1, {RATES: [80, 0], COMPUTE: processes((4301, GIB), (4302, 2 * GIB)),
                 "DeviceGetProcessUtilization": per_process})
    nvml.machine.process(4301, cgroup=f"{SCOPE}/s7Q2M4XB9TC100/step_0/user/task_0")
    nvml.machine.process(4302, cgroup="5:memory:/slurm_g18/uid_2001/job_7011/step_0")
    node.use(f"{IDLE},shard:h100:2(2/4,0/4)", (7010, "shard:1(1/4,0/4)", "0:10", "s7Q2M4XB9TC100"),
             (7011, "shard:1(1/4,0/4)"))
    node.start().wait_until_known()
    eventually(lambda: [(user["user"], user.get("busy_percent"), user.get("memory_bytes"))
                        for user in cluster.ask("users")["users"]] == [
        ("u7010", loads[0], GIB), ("u7011", loads[1], 2 * GIB)])
    holders = cluster.gpus("-j", "7010,7011")[0]["holders"]
    assert [holder.get("busy_percent") for holder in holders] == (
        [60, 20] if per_process else loads)  # These are of the card, and the users' of a share.
    assert cluster.gpus("-j", "7010")[0]["load"]["busy_percent"] == 80
    assert not any(code.startswith("process") for code in cluster.findings())
    assert [user["user"] for user in cluster.ask("users", "-u", "u7011")["users"]] == ["u7011"]


@pytest.mark.parametrize("cgroup, code", [
    (f"{SCOPE}/job_41/step_0", "process-outlived-job"), ("0::/init.scope", "process-without-job"),
    (f"{SCOPE}/s7Q2M4XB9TC100/step_0", None)])
def test_a_leftover_process_keeps_its_gpu_from_being_free(node, cluster, cgroup, code):
    node.nvml["n1"].set(0, {COMPUTE: processes((4200, 70 * GIB))})
    node.nvml["n1"].machine.process(4200, uid=0, cgroup=cgroup)
    node.start()
    cluster.wait_for_states("occupied", "free")
    assert node.free() == (1, 4, 0)
    if code:
        assert "pid 4200 (root)" in eventually(lambda: cluster.findings().get(code))["message"]
    else:  # A SLUID that the poll does not name is not called an orphan.
        node.use(IDLE, state="IDLE+DRAIN")
        eventually(lambda: "drained" in node.not_counted())
        assert not any(code.startswith("process") for code in cluster.findings())


def test_idle_needs_no_process_and_counts_from_the_last_work(node, cluster):
    node.nvml["n1"].set(0, {RATES: [90, 0]})
    node.use("gpu:h100:2(IDX:0-1)", (7008, "gpu:h100:1(IDX:0)", "3:00:00"),
             (7009, "gpu:h100:1(IDX:1)", "1-05:00:00"))
    node.start()

    def idle():
        return {job["job"]: job for job in cluster.ask("idle", "--for", "1s")["jobs"]}
    assert list(eventually(idle)) == ["7008"]
    eventually(lambda: cluster.ask("job", "7009")["total"].get("recent_busy_percent") == 90)
    node.nvml["n1"].set(0, {RATES: [0, 0]})
    jobs = eventually(lambda: len(found := idle()) == 2 and found)
    assert jobs["7009"]["idle_ms"] < jobs["7008"]["idle_ms"]
    assert jobs["7008"]["gpu_hours"] == pytest.approx(jobs["7008"]["idle_ms"] / 3.6e6, abs=1e-3)
    assert 0 < jobs["7009"]["recent_busy_percent"] < 90
    assert "no job has been idle for 1h" in cluster.cli("idle").stdout


@pytest.mark.parametrize("state, reason", [
    ("IDLE+DRAIN", "drained"), ("DOWN", "down"), ("IDLE+NOT_RESPONDING", "down"),
    ("IDLE+RESERVED", "reserved")])
def test_a_closed_node_is_not_counted(node, state, reason):
    node.use(IDLE, state=state)
    node.start().wait_until_known()
    assert (node.free(), node.not_counted()) == ((0, 0, 0), {reason: 2})


@pytest.mark.parametrize("nodes, cause", [
    ("", "not understood"), ("NodeName=n1 Gres=gpu:h100:2,shard:8", "no State"),
    (node_line("n2", "gpu:2", "gpu:0"), "does not list it"),
    (node_line("n1", "gpu:h100:2,shard:8", "gpu=two"), "GresUsed is not understood"),
    (node_line("n1", "gpu:h100:2,shard:8", "gpu:1"), "do not account for"),
    (node_line("n1", "gpu:h100:3,shard:8", "gpu:0"), "the controller has 3 gpu"),
], ids=range(6))
def test_what_is_not_understood_is_never_free(node, cluster, nodes, cause):
    node.start().wait_until_known()
    node.say(nodes)
    eventually(lambda: any(cause in f["message"] for f in cluster.findings().values()))
    assert (node.free(), node.not_counted()) == ((0, 0, 0), {"allocation_unknown": 2})


def test_partitions_and_a_node_without_an_agent(node, cluster):
    node.say(node_line("n1", "gpu:h100:2,shard:8", IDLE) + node_line("n2", "gpu:2", "gpu:0") +
             node_line("cpu1", "(null)", "(null)"))
    node.start().wait_until_known()
    assert node.free("-p", "p") == (2, 8, 0)
    assert "no partition 'other'" in cluster.cli("free", "-p", "other", status=2).stderr
    assert cluster.findings()["node-without-agent"]["nodes"] == "n2"


def test_a_dry_run_changes_nothing(node):
    node.start('drain = "dry-run"; drain_after = "1s";')
    node.nvml["n1"].set(0, {RATES: "!15"})
    node.aggregator.wait_for_log("dry run: would drain n1: gpuroll: GPU 1")
    assert not node.updates


def test_draining_skips_silent_nodes_and_keeps_to_its_cap(cluster):
    names = ["n1", "n2", "n3"]
    site = Replay(cluster, dict.fromkeys(names, "gpu:1"), "Name=gpu File=/dev/nvidia0")
    site.say("".join(node_line(name, "gpu:1", "gpu:0") for name in names))
    site.start('drain = "on"; drain_after = "1s"; drains_per_hour = 1;')
    site.agents["n1"].kill()
    cluster.wait_for_states("stale", "free", "free")
    site.nvml["n2"].set(0, {RATES: "!15"})
    site.aggregator.wait_for_log("drained n2")
    site.nvml["n3"].set(0, {RATES: "!15"})
    site.aggregator.wait_for_log("the cap on drains")
    assert site.updates == [
        "update nodename=n2 state=drain reason=gpuroll: GPU 0 at 0000:01:00.0 is lost"]


def test_a_spent_reason_is_no_bar_and_a_pending_reboot_is_left_alone(cluster):
    site = Replay(cluster, {"n1": "gpu:1", "n2": "gpu:1"}, "Name=gpu File=/dev/nvidia0")
    site.say(node_line("n1", "gpu:1", "gpu:0", "MIXED+DRAIN+REBOOT_REQUESTED", "Reason=gpuroll:") +
             node_line("n2", "gpu:1", "gpu:0", "MIXED", "Reason=new fans"))
    site.start('drain = "on"; drain_after = "1s"; resume_after = "0s";')
    site.nvml["n2"].set(0, {RATES: "!15"})
    site.aggregator.wait_for_log("drained n2")
    assert [update.split()[1] for update in site.updates] == ["nodename=n2"]


def test_memory_set_aside_is_not_free(node):
    node.use(IDLE, rest="MemSpecLimit=1000")
    node.start().wait_until_known()
    assert node.not_counted() == {"memory_full": 2}


def test_the_simulator_has_jobs(cluster):
    cluster.aggregator()
    cluster.sim("--nodes", "20")
    job = eventually(lambda: cluster.ask("idle", "--for", "1s")["jobs"])[0]
    assert job["simulated"] and "simulated" in cluster.cli("users").stdout.lower()
