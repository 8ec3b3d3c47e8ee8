"""Debian's Prometheus and slurmctld, set to the same work."""

import json
import re
import time
import urllib.parse
import urllib.request

from rig import BUSY, Process, wait_for

PROMETHEUS, EXPORTER_PORT = "127.0.0.1:9090", 9400
IDLE_GPUS = "gpu_busy_percent <= 5 and gpu_memory_bytes - gpu_memory_used_bytes >= 40 * 2^30"

SLURM_CONF = """\
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={folder}/slurm-state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdTimeout=0
MailProg=/bin/true
MpiDefault=none
SelectType=select/cons_tres
NodeName=DEFAULT Sockets=2 CoresPerSocket=32 ThreadsPerCore=1 RealMemory=1000
{nodes}
PartitionName=p Nodes=ALL Default=YES
"""


def fetch(path):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{PROMETHEUS}{path}"
    ) as response:
        return response.read()


class Prometheus(Process):
    def __init__(self, rig):
        self.exporter = Process(
            rig,
            "bench_exporter",
            "--port",
            EXPORTER_PORT,
            "--nodes",
            rig.nodes,
            "--busy",
            BUSY,
            ready="serving",
            elsewhere=True,
        )
        self.nodes = rig.nodes
        targets = [f"127.1.{n // 256}.{n % 256}:{EXPORTER_PORT}" for n in range(1, rig.nodes + 1)]
        (rig.folder / "prometheus.yml").write_text(
            json.dumps(
                {
                    "scrape_configs": [
                        {
                            "job_name": "gpu",
                            "scrape_interval": "1s",
                            "static_configs": [{"targets": targets}],
                        }
                    ]
                }
            )
        )
        super().__init__(rig, "prometheus", f"--config.file={rig.folder}/prometheus.yml",
                         f"--storage.tsdb.path={rig.folder}/tsdb-{len(rig.processes)}",
                         f"--web.listen-address={PROMETHEUS}", ready="ready to receive")

    def query(self, text):
        """Milliseconds, with the parsing as for ours, and the rows."""
        started_at = time.perf_counter()
        rows = json.loads(fetch("/api/v1/query?" + urllib.parse.urlencode({"query": text})))[
            "data"
        ]["result"]
        return (time.perf_counter() - started_at) * 1000, rows

    def await_whole(self):
        wait_for(lambda: len(self.query("up == 1")[1]) == self.nodes, "every scrape", pause=1)
        return self

    def messages(self):
        return int(
            float(
                re.search(
                    rb"\nprometheus_target_interval_length_seconds_count\S* (\S+)",
                    fetch("/metrics"),
                )[1]
            )
        )

    def stop(self, *how):
        super().stop(*how)
        self.exporter.stop(*how)


def line_for_each(lines):
    """Gives each node an address, as there is no name service, and has it count as up."""
    def expand(match):
        bounds = [part.split("-") for part in match[1].split(",")]
        numbers = [n for ends in bounds for n in range(int(ends[0]), int(ends[-1]) + 1)]
        return "\n".join(
            f"NodeName=sim{n:04} NodeAddr=127.0.0.1 Port={20000 + n} State=IDLE {match[2]}"
            for n in numbers
        )

    return re.sub(r"^NodeName=sim\[?([-,\d]+)\]? (.*)", expand, lines, flags=re.M)


class Slurm(Process):
    """The controller alone, with the files that `gpuroll gres generate` writes for the fleet."""

    def __init__(self, rig):
        generated = rig.ask("gres", "generate", "--shard", 4)
        self.gres_conf, self.slurm_conf = rig.folder / "gres.conf", rig.folder / "slurm.conf"
        self.gres_conf.write_text(generated["gres_conf"])
        self.slurm_conf.write_text(
            SLURM_CONF.format(folder=rig.folder, nodes=line_for_each(generated["slurm_conf"]))
        )
        # Its clients parse their file at each call, so theirs is kept short.
        clients_conf = rig.folder / "clients.conf"
        clients_conf.write_text(SLURM_CONF.format(folder=rig.folder, nodes="NodeName=sim0001"))
        self.env = {"SLURM_CONF": str(clients_conf)}
        (rig.folder / "slurm-state").mkdir()
        super().__init__(rig, "slurmctld", "-D", "-i", env={"SLURM_CONF": str(self.slurm_conf)})
        wait_for(
            lambda: self.log()
            and "UP" in rig.run("scontrol", "ping", ok=(0, 1), env=self.env).stdout,
            "slurmctld",
            pause=1,
        )
        wait_for(self.is_quiet, "slurmctld to stop calling nodes that are not there", pause=0)

    def is_quiet(self):
        before = self.cpu()
        time.sleep(2)
        return self.cpu() - before < 0.04
