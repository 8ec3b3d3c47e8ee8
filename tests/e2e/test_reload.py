"""`reload PID`, which tells systemd whether a daemon took its new settings."""

import subprocess

import pytest

from harness import run


def reload(program, daemon, status=0):
    return run(program, "reload", daemon.process.pid, status=status).stderr


def test_the_aggregator_says_whether_it_took_the_settings(cluster):
    aggregator = cluster.aggregator("sharing = ({ shard = 4; });")
    cluster.sim("--nodes", 1, "--gpus", 1)
    cluster.config.write_text("sharing = ({ shard = 2; });\nshraing = 1;")
    assert "aggregator.conf:2" in reload("gpuroll-aggregator", aggregator, status=2)

    # This file is sound, so only the running daemon can tell that it will not do.
    cluster.config.write_text("subscriber_queue = 1234;")
    run("gpuroll-aggregator", "-c", cluster.config, "--check-config")
    assert "restart" in reload("gpuroll-aggregator", aggregator, status=2)
    assert "reloaded" not in aggregator.log

    cluster.config.write_text("sharing = ({ shard = 2; });")
    assert reload("gpuroll-aggregator", aggregator) == ""
    assert "reloaded" in aggregator.log


def test_the_agent_says_whether_it_took_the_settings(cluster, machine, tmp_path):
    (config := tmp_path / "agent.conf").write_text("")
    agent = cluster.agent("n1", machine, "-c", config)
    config.write_text(f'publish = "{cluster.host}:17620";')
    assert "needs a restart" in reload("gpuroll-agent", agent, status=2)
    config.write_text("hung_intervals = 7;")
    assert reload("gpuroll-agent", agent) == ""
    assert "reloaded" in agent.log


@pytest.mark.parametrize("words", [[], ["0"], ["x"], ["1x"], ["4294967297"]])
def test_no_signal_goes_to_what_is_no_process_id(words):
    assert "PID" in run("gpuroll-agent", "reload", *words, status=2).stderr


def test_a_daemon_that_has_gone_is_an_error():
    with subprocess.Popen("true") as gone:
        pass
    assert "No such process" in run("gpuroll-aggregator", "reload", gone.pid, status=3).stderr
