"""Runs a pod's container as a kubelet would, with the build's programs in place of its image. It
gets its own root, volumes, user and token, but shares the test's network and processes."""

import base64
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from harness import BUILD
from kubernetes import HOST, PORT
from machine import write

IMAGE = "/usr", "/bin", "/lib", "/lib64", "/proc", "/dev"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def project(folder, files, mode=0o644, group=None):
    """The kubelet writes a new hidden folder, swaps one link to it, and removes the old one."""
    folder.mkdir(exist_ok=True)
    old = list(folder.glob("..2*"))
    new = Path(tempfile.mkdtemp(prefix="..2", dir=folder))
    new.chmod(0o755)
    for name, content in files.items():
        (new / name).write_bytes(content)
        (new / name).chmod(mode if group is None else mode | 0o440)
        os.chown(new / name, 0, group or 0)
    (folder / "..data_tmp").symlink_to(new.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in set(files) ^ {path.name for path in folder.glob("[!.]*")}:
        if name in files:
            (folder / name).symlink_to(f"..data/{name}")
        else:
            (folder / name).unlink()
    for path in old:
        shutil.rmtree(path)


class Pod:
    def __init__(self, kube, owner, folder, machine, node):
        """`owner` is the DaemonSet or StatefulSet, as the API server has it."""
        self.kube, self.folder, self.machine, self.node = kube, folder, machine, node
        self.core = f"/api/v1/namespaces/{owner['metadata']['namespace']}"
        self.spec = owner["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.security = self.spec["securityContext"] | self.container["securityContext"]
        self.volumes = self.spec["volumes"] + [
            each["metadata"] for each in owner["spec"].get("volumeClaimTemplates", [])]
        (folder / "root").mkdir(parents=True)
        self.mounts = [(path, path, True) for path in IMAGE]
        sources = self.update_volumes()
        self.mounts += sorted(((sources[each["name"]], each["mountPath"], each.get("readOnly"))
                               for each in self.container["volumeMounts"]), key=lambda m: m[1])
        self.mounts.append((BUILD, BUILD, True))  # It may be below /tmp, which is a volume.
        if self.spec.get("automountServiceAccountToken", True):
            account = self.fetch("serviceaccounts", self.spec["serviceAccountName"])
            self.token = kube.token_of(account)
            project(folder / "account",
                    {"token": self.token.encode(), "ca.crt": kube.ca_file.read_bytes()})
            self.mounts.append((folder / "account", ACCOUNT, True))
        write(folder / "root/etc/hosts", "\n".join(
            f"{HOST} {each['metadata']['name']}" for each in self.fetch("services", "")["items"]))

    def fetch(self, collection, name):
        return self.kube.call("GET", f"{self.core}/{collection}/{name}")

    def update_volumes(self):
        return {volume["name"]: self.update_volume(volume) for volume in self.volumes}

    def update_volume(self, volume):
        folder, group = self.folder / volume["name"], self.security.get("fsGroup")
        if "hostPath" in volume:
            folder = self.machine.root / volume["hostPath"]["path"][1:]
            folder.mkdir(parents=True, exist_ok=True)
        elif "secret" in volume:
            data = self.fetch("secrets", volume["secret"]["secretName"])["data"]
            project(folder, {name: base64.b64decode(text) for name, text in data.items()},
                    volume["secret"]["defaultMode"], group)
        elif "configMap" in volume:
            data = self.fetch("configmaps", volume["configMap"]["name"])["data"]
            project(folder, {name: text.encode() for name, text in data.items()}, group=group)
        else:
            folder.mkdir(exist_ok=True)
            for path in folder, *folder.rglob("*"):
                os.chown(path, -1, group or 0)
                path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))
        return folder

    def command(self, *words):
        """The arguments for `unshare` that run `words` in the container, or its own command."""
        fields = {"spec.nodeName": self.node}
        env = {each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
               for each in self.container.get("env", [])}
        words = words or [re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], word)
                          for word in self.container["command"] + self.container["args"]]
        env |= {"KUBERNETES_SERVICE_HOST": HOST, "KUBERNETES_SERVICE_PORT": PORT,
                "PATH": f"{BUILD}/bin:/usr/bin"}
        root = self.folder / "root"
        steps = [["mount", "--bind", root, root]]
        for source, target, read_only in self.mounts:
            steps += [["mkdir", "-p", f"{root}{target}"],
                      ["mount", "--rbind", *["-r"] * bool(read_only), source, f"{root}{target}"]]
        assert self.security["readOnlyRootFilesystem"]
        user = f"{self.security['runAsUser']}:{self.security.get('runAsGroup', 0)}"
        steps += [["mount", "-o", "remount,bind,ro", root],
                  ["exec", "chroot", f"--userspec={user}", root, "env",
                   *(f"{name}={value}" for name, value in env.items()), *words]]
        return ["--mount", "sh", "-ec", "\n".join(shlex.join(map(str, step)) for step in steps)]
