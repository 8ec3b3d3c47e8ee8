"""Debian roots, which are made once and kept in $GPUROLL_CACHE, and packages built in them."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("GPUROLL_CACHE", ROOT / "build/cache"))
PACKAGES = ROOT / "build/package"
BASE = "systemd,systemd-sysv,dbus,procps,openssh-server,openssh-client,man-db"

# The mounts are private to the command, so none is left behind in the root.
ENTER = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$0" "$@"'


def inside(root, *command):
    return ["unshare", "--mount", "sh", "-c", ENTER, *map(str, (root, *command))]


def run_inside(root, script):
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
    env |= {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    subprocess.run(inside(root, "sh", "-ec", script), env=env, check=True)


def kept(name, make):
    """The folder `name` of the cache. One that `make` did not finish is made again."""
    folder, mark = CACHE / name, CACHE / f"{name}.done"
    if not mark.exists():
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        mark.touch()
    return folder


def base_root(suite):
    """A small system that can boot, with none of gpuroll's own libraries."""
    return kept(suite, lambda folder: subprocess.run(
        ["debootstrap", "--variant=minbase", f"--include={BASE}", suite, folder], check=True))


def debian_packages(suite):
    """The folder of the packages that `./dev package debian` makes on that release."""
    if suite == platform.freedesktop_os_release().get("VERSION_CODENAME"):
        return PACKAGES
    root = kept(f"{suite}-build", lambda folder: subprocess.run(
        ["cp", "-a", base_root(suite), folder], check=True))
    # Only files that differ get a new time, so only those are compiled again.
    subprocess.run(["rsync", "-rlp", "--checksum", "--delete", "--exclude=/build*",
                    "--exclude=/.git", f"{ROOT}/", root / "src"], check=True)
    run_inside(root, "/src/dev package debian")
    return root / "src/build/package"
