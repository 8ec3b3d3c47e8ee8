"""Writes Slurm's files, and runs `gpuroll gres merge` and the real `slurmd -G` on them."""

import getpass
import json
import os
import re
import subprocess

from harness import run
from machine import write

# One node with two sockets of eight cores. slurmd -G reads this and contacts no controller.
SLURM_CONF = """\
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser={user}
SlurmdUser={user}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
GresTypes={types}
NodeName={node} NodeAddr=127.0.0.1 Sockets=2 CoresPerSocket=8 ThreadsPerCore=1 {gres}
"""
FLAGS = {"ENV_NVML": "nvidia", "ENV_RSMI": "amd", "ENV_ONEAPI": "intel", "ENV_OPENCL": "opencl",
         "ONE_SHARING": "one_sharing", "CountOnly": "count_only"}


class SlurmFiles:
    def __init__(self, folder, node, types, gres, gres_conf, detected=None):
        self.folder, self.node = folder, node
        write(folder / "slurm.conf", SLURM_CONF.format(
            user=getpass.getuser(), types=types, node=node, gres=f"Gres={gres}" if gres else ""))
        write(folder / "gres.conf", gres_conf.encode())
        write(folder / "cgroup.conf", "CgroupPlugin=cgroup/v1")
        self.fake = folder / "fake_gpus.conf"
        if detected is not None:
            write(self.fake, "\n".join(
                f"{d['type']}|16|{d['cores'] or '(null)'}|{d['links'] or '(null)'}|"
                f"{','.join(d['files'])}|{d['uuid']}|{d['env']}" for d in detected))

    def merge(self, *args):
        """What gpuroll prints, having checked that its exit status goes with that."""
        result = run(
            "gpuroll", "gres", "merge", "--json", "--node", self.node, *args,
            "--gres-conf", self.folder / "gres.conf", "--slurm-conf", self.folder / "slurm.conf",
            *(["--fake-gpus", self.fake] if self.fake.exists() else []), status=(0, 1))
        output = json.loads(result.stdout)
        assert ("error" in output) == (result.returncode == 1) == ("records" not in output)
        return output

    def slurmd(self):
        """Its records, or None if it exits; and all that it said."""
        result = subprocess.run(
            ["/usr/sbin/slurmd", "-G", "-N", self.node], capture_output=True, text=True, timeout=60,
            env=os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf"),
                              "HWLOC_SYNTHETIC": "pack:2 core:8 pu:1"})
        lines = re.findall(r"Gres (Name=.*)", result.stderr)
        records = [slurmd_record(dict(re.findall(r"(\w+)=(\S*)", line))) for line in lines]
        # It prints flags only with fake GPUs, in a listing after each step.
        flags = re.findall(r"GRES_PARSABLE.*\|(.*)", result.stderr)
        for record, words in zip(records, flags[-len(records):]):
            record["flags"] = flag_words(words.split(","))
        return None if result.returncode else records, result.stderr


def slurmd_record(fields):
    fields = {key: None if value == "(null)" else value for key, value in fields.items()}
    return {"name": fields["Name"], "count": int(fields["Count"]), "type": fields["Type"],
            "files": expand(fields.get("File")), "cores": fields.get("Cores"),
            "links": fields.get("Links")}


def flag_words(words):
    flags = {FLAGS[word] for word in words if word in FLAGS}
    if "ENV_DEFAULT" in words:
        flags = flags - {"nvidia", "amd", "intel", "opencl"} | {"env_default"}
    return sorted(flags)


def expand(files):
    paths = []
    for stem, ranges in re.findall(r"([^,\[]+)(?:\[(.*?)\])?", files or ""):
        bounds = [[int(n) for n in part.split("-")] for part in ranges.split(",") if part]
        paths += [f"{stem}{n}" for b in bounds for n in range(b[0], b[-1] + 1)] or [stem]
    return paths


def comparable(records, flags=True):
    """gpuroll's records in the form of Slurm's."""
    keys = ["name", "count", "type", "files", "cores", "links"] + ["flags"] * flags
    return [{key: record.get(key) for key in keys} for record in records]
