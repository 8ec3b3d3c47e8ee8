#!/usr/bin/env python3
"""Mails the owner of an idle Slurm job twice, and then cancels the job.

Run it every few minutes, as a user who may cancel jobs. Without --act it only prints what it would
do. A job that works again starts over with no warning against it.
"""

import argparse
import fcntl
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

WARNINGS = 2
MS_PER_HOUR = 3.6e6
SLURM_ID = re.compile(r"[0-9]{1,10}([_+][0-9]+)?")
LOGIN_NAME = re.compile(r"\w[\w.@-]*")

Record = dict[str, Any]


def run(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True,
                          timeout=60).stdout


def idle_jobs(hours: float, *flags: str) -> dict[str, Record]:
    """The real Slurm jobs whose GPUs have all been idle for that long."""
    reply = json.loads(run("gpuroll", "idle", "--json", f"--for={hours * 3600:.0f}s", *flags))
    return {job["job"]: job for job in reply["jobs"] if not job.get("simulated")
            and SLURM_ID.fullmatch(job["job"]) and LOGIN_NAME.fullmatch(job.get("user", ""))}


def still_stands(warning: Record, job: Record) -> bool:
    """False if the job has worked since, or its id now belongs to another job."""
    return bool(warning["user"] == job["user"] and warning["idle_ms"] <= job["idle_ms"]
                and time.time() - job["idle_ms"] / 1000 <= warning["time"])


def warn(job: Record, number: int, options: argparse.Namespace) -> None:
    left = (WARNINGS - number + 1) * options.grace_hours
    run("mail", "-s", f"Job {job['job']} is idle (warning {number} of {WARNINGS})", job["user"],
        text=f"Your job {job['job']} has not used its GPUs on {job['nodes']} for "
             f"{job['idle_ms'] / MS_PER_HOUR:.1f} hours.\n"
             f"Unless it uses them, it will be cancelled in about {left:g} hours.\n")


def take_step(job: Record, warnings: list[Record], options: argparse.Namespace) -> None:
    """Warns or cancels if that is due. A warning counts only once its mail has been taken."""
    if warnings and job["idle_ms"] - warnings[-1]["idle_ms"] < options.grace_hours * MS_PER_HOUR:
        return
    name = f"job {job['job']} of {job['user']}, idle for {job['idle_ms'] / MS_PER_HOUR:.1f} hours"
    if len(warnings) < WARNINGS:
        if options.act:
            warn(job, len(warnings) + 1, options)
        warnings.append({"time": time.time(), "user": job["user"], "idle_ms": job["idle_ms"]})
        print("sent" if options.act else "would send", f"warning {len(warnings)} for {name}")
    # The mails before this may have taken a while, so ask once more.
    elif job["job"] in idle_jobs(options.idle_hours, "--jobs", job["job"]):
        if options.act:
            run("scancel", job["job"])
        print("cancelled" if options.act else "would cancel", name)


def review(path: Path, options: argparse.Namespace) -> bool:
    """Returns whether every step has worked."""
    earlier = json.loads(path.read_text()) if path.exists() else {}
    warnings, worked = {}, True
    for name, job in idle_jobs(options.idle_hours).items():
        warnings[name] = [each for each in earlier.get(name, []) if still_stands(each, job)]
        try:
            take_step(job, warnings[name], options)
        except (OSError, subprocess.SubprocessError) as error:
            print(f"job {name}: {error}", file=sys.stderr)
            worked = False
    path.with_suffix(".new").write_text(json.dumps(warnings))
    path.with_suffix(".new").replace(path)
    return worked


def hours(text: str) -> float:
    if not 0 < float(text) < 10000:
        raise ValueError
    return float(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to remember the warnings")
    parser.add_argument("--idle-hours", type=hours, default=2, help="until the first warning (2)")
    parser.add_argument("--grace-hours", type=hours, default=1, help="after each warning (1)")
    parser.add_argument("--act", action="store_true", help="really mail and cancel")
    options = parser.parse_args()

    # A dry run has a file of its own, because its warnings have reached nobody.
    path = options.folder / ("warnings.json" if options.act else "dry-run.json")
    try:
        options.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(options.folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            sys.exit(0 if review(path, options) else 1)
    except json.JSONDecodeError as error:
        sys.exit(f"{path}: {error}; remove it to start over")
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
