"""Gives the programs in a staged component every library that they link, other than glibc's.

Usage: bundle.py PREFIX COMPONENT CACHE FOLDER_OF_LIBGPUROLL

The libraries go into PREFIX/lib/gpuroll/COMPONENT, and their notices into
PREFIX/share/licenses/gpuroll-COMPONENT. It fails if a library cannot be found, has no notice, or
needs a later glibc.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

OLDEST_GLIBC = (2, 28)
GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|pthread|rt|resolv|util))\.so\.\d+")
OWN_LIBRARY = "libgpuroll.so"


@dataclass
class Origin:
    """The package that a library comes from."""

    name: str
    version: str
    licence: str
    source: str
    notices: list[Path]


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def needed_by(path: Path) -> list[str]:
    names = output_of("patchelf", "--print-needed", path).split()
    return [name for name in names if not GLIBC.fullmatch(name)]


def find_libraries(programs: list[Path], folders: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    waiting = list(programs)
    while waiting:
        user = waiting.pop()
        for name in set(needed_by(user)) - set(found):
            places = [folder / name for folder in folders if (folder / name).exists()]
            if not places:
                sys.exit(f"{user} links {name}, which is in none of packaging/portable's LIBRARIES")
            found[name] = places[0].resolve()
            waiting.append(found[name])
    return found


def private_name(name: str) -> str:
    """A process loads one library of each name. With the usual names, a controller or a plugin of
    the name service would get our copy where it needs the system's, or the other way round. glibc
    itself asks for libgcc_s by its name."""
    keeps_name = name.startswith(("libgcc_s.", OWN_LIBRARY))
    return name if keeps_name else name.replace(".so", "-gpuroll.so")


def check_glibc(path: Path) -> None:
    symbols = output_of("objdump", "-T", path)
    for major, minor, symbol in re.findall(r"\*UND\*.*GLIBC_(\d+)\.(\d+)\S* +(\S+)", symbols):
        if (int(major), int(minor)) > OLDEST_GLIBC:
            sys.exit(f"{path} needs {symbol} of glibc {major}.{minor}")


def relink(path: Path, folder: Path) -> None:
    for name in needed_by(path):
        if private_name(name) != name:
            output_of("patchelf", "--replace-needed", name, private_name(name), path)
    # Unlike a RUNPATH, an RPATH also wins over the LD_LIBRARY_PATH of a user's loaded modules.
    output_of("patchelf", "--force-rpath", "--set-rpath",
              f"$ORIGIN/{os.path.relpath(folder, path.parent)}", path)
    check_glibc(path)


def conda_origin(environment: Path, library: Path) -> Origin:
    for path in (environment / "conda-meta").glob("*.json"):
        record = json.loads(path.read_text())
        if str(library.relative_to(environment)) not in record["files"]:
            continue
        package = Path(record["link"]["source"])
        notices = [path for path in package.glob("*/licenses/**/*") if path.is_file()]
        # GCC's libraries bring only their exception to the GPL, and the LGPL 3 builds on it too.
        if "GPL-3" in record["license"]:
            notices.append(Path("/usr/share/common-licenses/GPL-3"))
        if not notices and record["license"] != "blessing":  # SQLite is in the public domain.
            sys.exit(f"conda-forge's {record['name']} has no notice to ship with {library.name}")
        home = json.loads((package / "info/about.json").read_text())["home"]
        return Origin(record["name"], record["version"], record["license"],
                      f"{home}, as built by conda-forge ({record['build']})", notices)
    sys.exit(f"no package in {environment} has {library}")


def debian_origin(source: Path) -> Origin:
    name, version = (source / "debian/changelog").read_text().split()[:2]
    version = version.strip("()")
    notices = [source / "debian/copyright", *source.glob("LICENSE"), *source.glob("COPYING")]
    return Origin(name, version, "see its folder", f"Debian's source package {name}", notices)


def uthash_origin() -> Origin:
    """Its headers are compiled into every program, so no link shows it."""
    return Origin("uthash", output_of("dpkg-query", "-W", "-f", "${Version}", "uthash-dev"),
                  "BSD-1-Clause", "Debian's source package uthash",
                  [Path("/usr/share/doc/uthash-dev/copyright")])


def write_notices(folder: Path, origins: list[Origin]) -> None:
    text = ("gpuroll ships the libraries below. Each has its licence in the folder of its name.\n"
            "Only their file names and search paths were changed. You may replace any of them\n"
            "with a build of your own, in lib/gpuroll.\n")
    for name, origin in sorted({origin.name: origin for origin in origins}.items()):
        text += f"\n{name} {origin.version}\n"
        text += f"  Licence: {origin.licence}\n  Source: {origin.source}\n"
        for notice in origin.notices:
            (folder / name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(notice, folder / name / notice.name)
    (folder / "NOTICES").write_text(text)


def bundle(prefix: Path, component: str, cache: Path, own: Path) -> None:
    environment = cache / "libraries"
    programs = list(filter(is_elf, prefix.rglob("*")))
    folder = prefix / "lib/gpuroll" / component
    folder.mkdir(parents=True)
    origins = [uthash_origin()]
    libraries = find_libraries(programs, [own, *cache.glob("built/*/lib"), environment / "lib"])
    for name, library in libraries.items():
        copy = folder / private_name(name)
        output_of("strip", "--strip-unneeded", "-o", copy, library)
        copy.chmod(0o755)
        output_of("patchelf", "--set-soname", copy.name, copy)
        relink(copy, folder)
        if library.is_relative_to(cache / "built"):
            origins.append(debian_origin(library.parents[1] / "source"))
        elif not name.startswith(OWN_LIBRARY):
            origins.append(conda_origin(environment, library))
    for program in programs:
        program.chmod(0o755)  # rpmbuild reads what only executable files need and provide.
        relink(program, folder)
    write_notices(prefix / "share/licenses" / f"gpuroll-{component}", origins)


if __name__ == "__main__":
    bundle(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]).resolve(), Path(sys.argv[4]))
