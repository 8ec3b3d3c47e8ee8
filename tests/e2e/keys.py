"""A cluster's keys."""

from zmq.auth import load_certificate

from harness import run


class Keys:
    def __init__(self, folder):
        self.folder = folder
        self.keygen()

    def keygen(self, *args, status=0, env=None):
        return run("gpuroll", "keygen", "--keys", self.folder, *args, status=status, env=env)

    def flags(self, identity=None):
        return ["--keys", self.folder, *(["--identity", identity] if identity else [])]

    def curve(self, identity, server="aggregator"):
        """Options for a pyzmq socket."""
        public, secret = load_certificate(self.folder / f"{identity}.key_secret")
        return {"curve_serverkey": load_certificate(self.folder / f"{server}.key")[0],
                "curve_publickey": public, "curve_secretkey": secret}
