"""The commands that the manual and --help show are run, on a small cluster."""

import re
import shlex
import shutil
import sys

from fake_nvml import LIBRARY
from harness import ROOT, run
from machine import write
from test_cli import command_names, help_of
from test_freq import CLOCKS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = "gpuroll", "gpuroll-agent", "gpuroll-aggregator", "gpuroll-sim"
AGENT_COMMANDS = "show", "capture", "pause", "resume", "freq"


def commands_in(text):
    pattern = r"^ *(?:\$ |sudo |\[ .* \|\| )?(gpuroll(?:-\w+)?(?: [a-z-].*)?)$"
    return [
        shlex.split(re.sub(r" \[-.*| > .*", "", line), comments=True)
        for line in re.findall(pattern, text, re.MULTILINE)
    ]


def shown_commands():
    for page in PAGES:
        for block in page.read_text().split("```")[1::2]:
            yield from commands_in(block)
    for name in command_names():
        yield from commands_in(help_of(name).split("Examples:")[1])
    for program in PROGRAMS:
        yield from commands_in(run(program, "--help").stdout.split("Examples:")[1])


def test_every_command_that_is_shown_works(cluster, keys, nvml, tmp_path):
    for bus in range(4):
        nvml.add(f"0000:0{bus + 1}:00.0", CLOCKS)
    write(tmp_path / "gres.conf", "Name=gpu File=/dev/nvidia[0-3]")
    write(tmp_path / "slurm.conf", "GresTypes=gpu\nNodeName=g[01,07] Gres=gpu:4")
    write(
        tmp_path / "fake_gpus.conf", "\n".join(f"t4|4|0-3|(null)|/dev/nvidia{i}" for i in range(4))
    )
    for name in "train.py", "agent.conf", "aggregator.conf":
        write(tmp_path / name, "")
    shutil.copy(tmp_path / "gres.conf", tmp_path / "gres.conf.new")
    shutil.copytree(ROOT / "conf", tmp_path / "conf")

    cluster.flags = keys.flags()
    cluster.aggregator()
    on_node = ["--sysroot", nvml.machine, "--nvml", LIBRARY]
    for node in "g01", "g07":
        cluster.agent(node, nvml.machine, "--nvml", LIBRARY, "--label", "rack=r1", env=nvml.env,
                      interval="1s")
    env = nvml.env | {"GPUROLL_KEYS": str(keys.folder), "GPUROLL_AGGREGATOR": cluster.address,
                      "SLURM_CONF": str(tmp_path / "slurm.conf")}
    stand_ins = {
        "head": cluster.address,
        "head1": cluster.address,
        "head2": cluster.address,
        "/etc/gpuroll/keys": keys.folder,
        "$SLURM_JOB_GPUS": "0",
        "python": sys.executable,
        "81102": "ID",
        "/etc/slurm/gres.conf": "gres.conf",
        "/etc/slurm/slurm.conf": "slurm.conf",
        "c3f09a1b2c4d5": "ID",
    }

    commands = list(dict.fromkeys(map(tuple, shown_commands())))
    assert len(commands) > 50
    for program, *words in commands:
        words = [stand_ins.get(word, word) for word in words]
        command = words[0] if words else None
        if "ID" in words:
            words[words.index("ID")] = cluster.ask("claim", "--gres", "shard", "-w", "g01")[
                "claim"
            ]["id"]
        if command == "unsilence":
            words[1] = cluster.ask("silence", "gpu-hot", "-w", "g01", "--for", "1h",
                                   "--reason", "x")[
                "silence"]["id"]
        if command == "keygen":
            (keys.folder / "rack1.key_secret").unlink(missing_ok=True)
            if "--role" in words:
                (keys.folder / "allowed/rack1.key").unlink(missing_ok=True)
        if command in ("run", *AGENT_COMMANDS) and (program, command) != ("gpuroll", "freq"):
            words[1:1] = ["--state-dir", cluster.folder / "g01"]
        if command in ("show", "capture") or words[3:4] == ["resolve"]:
            words += on_node

        if program == "gpuroll-sim":
            # A fleet of its own, so that it cannot disturb the rest.
            words = [tmp_path / w if str(w).endswith(".conf") else w for w in words]
            cluster.start(
                program,
                *words,
                "--connections",
                1,
                "-a",
                f"{cluster.host}:17630",
                ready="simulating",
            ).stop()
        elif command == "watch":
            cluster.watch(*words[1:]).stop()
        elif command == "top":
            assert "terminal" in run(program, *words, env=env, status=2).stderr  # See test_top.py.
        elif program != "gpuroll" and command not in (*AGENT_COMMANDS, "keygen"):
            run(program, *words, "--check-config", env=env, cwd=tmp_path)
        else:
            if program == "gpuroll":
                cluster.wait_for_gpus(8)
            run(program, *words, env=env, cwd=tmp_path)
        if command == "claim":
            for claim in cluster.ask("claims")["claims"]:
                cluster.cli("release", claim["id"])


def test_every_link_leads_somewhere():
    def anchors(page):
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}

    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists() and (not anchor or anchor in anchors(path)), (
                page.name,
                target,
                anchor,
            )
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def finding_codes_in_source():
    """A code is the first string given to a call that makes a finding. It can also follow a
    severity or a store's trouble in a table's row,
    or be the text of a macro that such a call uses."""
    code = r'"([a-z]+(?:-[a-z]+)*)"'
    start = (r"(?:\b(?:finding_new|sample_warn|GRES_(?:NOTE|WARN|DIE))\("
             r"|[{ ](?:\w*WARNING|\w*ERROR|GRES_UNCHECKED),|\[STORE_\w+\] =)")
    codes = set()
    for folder in "agent", "aggregator", "client", "common":
        for path in (ROOT / folder).rglob("*.c"):
            text = path.read_text()
            for name, value in re.findall(r'^#define (\w+) ("[a-z-]+")$', text, re.MULTILINE):
                text = re.sub(rf"\b{name}\b", value, text)
            for match in re.findall(rf'{start}[^";]*{code}(?:\s*:\s*{code})?', text):
                codes.update(filter(None, match))
    return codes


def test_the_table_of_findings_has_exactly_the_codes_in_the_source():
    table = (ROOT / "docs/findings.md").read_text()
    listed = re.findall(r"^\| `([a-z-]+)` \|", table, re.MULTILINE)
    assert len(listed) > 50
    assert sorted(listed) == sorted(finding_codes_in_source())
