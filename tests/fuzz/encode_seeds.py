#!/usr/bin/python3
"""encode_seeds.py FOLDER SEED...: fills FOLDER with the seeds as the fuzzers read them.

In a seed named *.txtpb, a section named after a message is in protobuf's text form, and is encoded
here. Any other seed, such as a finding that is kept, is copied as it is.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

PROTO = Path(__file__).resolve().parents[2] / "proto"
MESSAGE = re.compile(rb"^== ([A-Z]\w+)\n(.*?)(?=^== |\Z)", re.MULTILINE | re.DOTALL)


def encode(seed: Path) -> bytes:
    def section(match: re.Match[bytes]) -> bytes:
        done = subprocess.run(
            ["protoc", f"-I{PROTO}", f"--encode=gpuroll.v1.{match[1].decode()}",
             *PROTO.glob("*.proto")], input=match[2], stdout=subprocess.PIPE)
        if done.returncode:
            line = match.string.count(b"\n", 0, match.start()) + 1
            sys.exit(f"{seed}:{line}: this section cannot be encoded")
        return b"== %s\n%s\n" % (match[1], done.stdout)

    data = seed.read_bytes()
    return MESSAGE.sub(section, data) if seed.suffix == ".txtpb" else data


def main() -> None:
    folder, *seeds = map(Path, sys.argv[1:])
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for seed in seeds:
        (folder / seed.name).write_bytes(encode(seed))


if __name__ == "__main__":
    main()
