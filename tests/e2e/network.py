"""Two machines and a cable, as private network namespaces. Nothing else can be reached."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

CLONE_NEWNET = 0x40000000
HEAD, NODE = "192.0.2.1", "192.0.2.2"
LIBC = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def enter(namespace):
    check(LIBC.setns(namespace, CLONE_NEWNET))


class Network:
    def __init__(self):
        self.spaces = {}
        for host in HEAD, NODE:
            self.boot(host)
        self.plug_in()

    @contextmanager
    def on(self, host):
        """What this thread starts meanwhile runs on that machine."""
        before = current()
        enter(self.spaces[host])
        try:
            yield
        finally:
            enter(before)
            os.close(before)

    def run(self, host, *command, text=None):
        with self.on(host):
            return subprocess.check_output(command, input=text, text=True)

    def boot(self, host):
        """A new network stack, which knows nothing of the old one's connections."""
        before = current()
        try:
            check(LIBC.unshare(CLONE_NEWNET))
            if host in self.spaces:
                os.close(self.spaces[host])
            self.spaces[host] = current()
            enter(before)
        finally:
            os.close(before)
        self.run(host, "ip", "link", "set", "lo", "up")
        self.run(host, "ip", "address", "add", host, "dev", "lo")

    def plug_in(self):
        self.run(HEAD, "ip", "link", "add", "name", "cable", "type", "veth", "peer", "name",
                 "cable", "netns", f"/proc/{os.getpid()}/fd/{self.spaces[NODE]}")
        for host, other in (HEAD, NODE), (NODE, HEAD):
            self.run(host, "ip", "link", "set", "cable", "up")
            self.run(host, "ip", "route", "add", other, "dev", "cable")

    def cut_power(self, host, *daemons):
        """No packet tells the other side. The machine comes back with `plug_in`."""
        self.run(host, "ip", "link", "delete", "cable")
        for daemon in daemons:
            daemon.kill()
        self.boot(host)

    def lose(self, percent, *hosts):
        """Drops packets as they arrive at those hosts, so that their sender gets no error."""
        for host in hosts:
            self.run(host, "nft", "-f", "-", text=f"""table ip loss {{
                chain arrivals {{
                    type filter hook input priority 0
                    iifname cable numgen random mod 100 <= {percent - 1} counter drop
                }}
            }}""")

    def lost(self, host):
        return int(self.run(host, "nft", "list", "ruleset").split("packets")[1].split()[0])

    def heal(self):
        for host in HEAD, NODE:
            self.run(host, "nft", "flush", "ruleset")

    def connections(self, host, port):
        return len(self.run(host, "ss", "-Htn", "state", "established",
                            f"( sport = {port} or dport = {port} )").splitlines())

    def close(self):
        for namespace in self.spaces.values():
            os.close(namespace)


class Star(Network):
    """Each machine has a cable to a hub, which routes between them."""

    HUB = "192.0.2.100"

    def __init__(self, hosts):
        self.spaces = {}
        for host in self.HUB, *hosts:
            self.boot(host)
        self.run(self.HUB, "sysctl", "-qw", "net.ipv4.ip_forward=1")
        for number, host in enumerate(hosts):
            self.run(self.HUB, "ip", "link", "add", "name", f"cable{number}", "type", "veth",
                     "peer", "name", "cable", "netns",
                     f"/proc/{os.getpid()}/fd/{self.spaces[host]}")
            self.run(self.HUB, "ip", "-batch", "-", text=f"link set cable{number} up\n"
                     f"route add {host} dev cable{number} src {self.HUB}\n")
            self.run(host, "ip", "-batch", "-", text="link set cable up\n"
                     f"route add {self.HUB} dev cable\n"
                     f"route add default via {self.HUB} src {host}\n")

    def cut(self, host, others=None):
        """Loses all packets between the host and the others, or by default everyone else."""
        peers = "{ " + ", ".join(h for h in others or self.spaces if h != host) + " }"
        self.run(host, "nft", "-f", "-", text=f"""table ip cut {{
            chain arrivals {{ type filter hook input priority 0; ip saddr {peers} drop; }}
            chain departures {{ type filter hook postrouting priority 0; ip daddr {peers} drop; }}
        }}""")

    def mend(self, host):
        self.run(host, "nft", "flush", "ruleset")
