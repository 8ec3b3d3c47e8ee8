#!/usr/bin/env python3
"""Runs each line of its input on an NVIDIA GPU of this node: scheduler.py NODE < commands"""

import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gpuroll


def run(command: str) -> int:
    with client.claim("gpu:1", filter_nodes=sys.argv[1], wait="1d") as claim:
        print(f"{claim.node} GPU {claim.indexes[0]}: {command}", flush=True)
        env = {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(claim.places[0].uuids)}
        job = subprocess.Popen(shlex.split(command), env=env)
        claim.on_lost(lambda _: job.terminate())
        return job.wait()


with gpuroll.Client() as client, ThreadPoolExecutor(64) as pool:
    try:
        sys.exit(any(list(pool.map(run, filter(None, map(str.strip, sys.stdin))))))
    except KeyboardInterrupt:
        client.close()  # Or the commands that wait would start.
        sys.exit(130)
