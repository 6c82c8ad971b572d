"""Two hosts, as network namespaces that are joined to each other and to nothing else."""

import secrets
import shutil
import subprocess

from support.jobs import require


def ip(*arguments):
    return subprocess.run(["ip", *arguments], capture_output=True).returncode == 0


class Network:
    ipv4 = ("10.77.0.1", "10.77.0.2")
    ipv6 = ("fd77::1", "fd77::2")

    def __init__(self):
        self._names = [f"xlaplug-{secrets.token_hex(4)}" for _ in range(2)]
        made = shutil.which("ip") and all(ip("netns", "add", name) for name in self._names)
        require(made, "iproute2, and the right to make network namespaces")
        first, second = self._names
        assert ip(
            "-n", first, "link", "add", "wire", "type", "veth", "peer", "wire", "netns", second
        )
        for name, ipv4, ipv6 in zip(self._names, self.ipv4, self.ipv6, strict=True):
            assert ip("-n", name, "address", "add", f"{ipv4}/24", "dev", "wire")
            assert ip("-n", name, "address", "add", f"{ipv6}/64", "dev", "wire", "nodad")
            assert ip("-n", name, "link", "set", "lo", "up")
            assert ip("-n", name, "link", "set", "wire", "up")

    def host(self, index):
        """Return the prefix that runs a command on that host."""
        return ("ip", "netns", "exec", self._names[index])

    def set_link(self, state):
        assert ip("-n", self._names[1], "link", "set", "wire", state)

    def close(self):
        for name in self._names:
            ip("netns", "delete", name)
