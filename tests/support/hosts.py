"""Several hosts on this one. They are namespaces with no way out, and they leave the real host as it was."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support import privileges
from tests.support.controller import Controller
from tests.support.waiting import TIMEOUT, eventually

from charmwire.client.connection import Connection

# As init does, it reaps orphans.
_IDLE = "echo ready; while :; do sleep 3600 & wait; done"
# An agent's installation writes to these. A /run of its own also hides the real host's systemd.
_PRIVATE_FILES = """
set -e
for folder in /usr/bin /var/lib; do
    mkdir -p "./$folder/upper" "./$folder/work"
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=./$folder/upper,workdir=./$folder/work" $folder
done
mount -t tmpfs tmpfs /run
mkdir /run/sshd
"""
_SSHD_CONFIG = """
ListenAddress {address}
HostKey {folder}/host-key
AuthorizedKeysFile {folder}/user-key.pub
StrictModes no
UsePAM no
PasswordAuthentication no
PidFile none
Subsystem sftp internal-sftp
"""


class Namespace:
    """A network of its own, for as long as its first process lives."""

    def __init__(self, folder, address, *, whole_host=False):
        self.folder = folder
        self.address = address
        folder.mkdir()
        kinds = ["--net", *(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"] if whole_host else [])]
        command = ["unshare", *kinds, "sh", "-c", _PRIVATE_FILES * whole_host + _IDLE]
        self._holder = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, start_new_session=True)
        assert self._holder.stdout.readline() == b"ready\n"
        self.pid = self._holder.pid
        if whole_host:
            self.pid = int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text())
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", *(["--mount", "--pid"] if whole_host else [])]
        self.sh("ip link set lo up")

    def run(self, script):
        return subprocess.run([*self.prefix, "sh", "-ec", script], capture_output=True, text=True, timeout=2 * TIMEOUT)

    def sh(self, script):
        __tracebackhide__ = True
        result = self.run(script)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root", str(inside).lstrip("/"))

    def close(self):
        os.killpg(self._holder.pid, signal.SIGKILL)
        self._holder.communicate()


class Host(Namespace):
    def __init__(self, folder, address):
        super().__init__(folder, address, whole_host=True)

    def start_sshd(self):
        """Returns the private key that logs root in, and the host's line for known_hosts."""
        for name in ("host-key", "user-key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        (self.folder / "sshd_config").write_text(_SSHD_CONFIG.format(address=self.address, folder=self.folder))
        self.sh(f"/usr/sbin/sshd -f {self.folder}/sshd_config -E {self.folder}/sshd.log")
        eventually(lambda: f"{self.address}:22" in self.sh("ss -Hltn"))
        return self.folder / "user-key", f"{self.address} {(self.folder / 'host-key.pub').read_text()}"

    @contextlib.contextmanager
    def cut_off(self):
        """Its packets vanish, both ways, as when a cable is pulled."""
        chains = (
            f"chain {hook} {{ type filter hook {hook} priority 0; {side} eth0 drop; }};"
            for hook, side in (("input", "iifname"), ("output", "oifname"))
        )
        self.sh(f"nft 'table inet cut {{ {' '.join(chains)} }}'")
        try:
            yield
        finally:
            self.sh("nft delete table inet cut")

    def machines(self):
        """The directories of the agents that are installed here."""
        return sorted(self.path("/var/lib/charmwire").glob("*/"))


class ControllerInside(Controller):
    """We are outside its network, so we call it by the socket that containers use."""

    @functools.cached_property
    def connection(self):
        return Connection(self.home.client.credentials(), self.socket_addresses, patience=TIMEOUT)

    def socket_addresses(self):
        return [f"unix:/proc/self/fd/{self._sockets}/{each}" for each in self.home.client.addresses()]

    @functools.cached_property
    def _sockets(self):
        """The whole path is too long for a socket's address."""
        return os.open(self.home.container_sockets, os.O_RDONLY)


class Network(contextlib.ExitStack):
    """The controller's namespace, with a bridge to which hosts are added."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self.hosts = []
        self.images = privileges.IMAGES
        self.hub = self.enter_context(contextlib.closing(Namespace(folder / "hub", "10.77.0.1")))
        self.hub.sh("ip link add lan type bridge; ip address add 10.77.0.1/24 dev lan; ip link set lan up")
        self.hub.sh("echo 0 >/proc/sys/net/ipv4/ip_forward")  # A new namespace copies the real host's.
        self._hosts = self.enter_context(contextlib.ExitStack())
        self.controller = ControllerInside(folder / "home", prefix=self.hub.prefix)
        self.callback(self.controller.destroy)

    @property
    def variables(self):
        """For `ctl`: the tests' image, and an OpenSSH that reads `known_hosts` here in place of the user's files."""
        shims = self._folder / "bin"
        if not shims.exists():
            shims.mkdir()
            (config := self._folder / "ssh_config").write_text(
                f"UserKnownHostsFile {self.known_hosts}\nBatchMode yes\nIdentityAgent none\nIdentitiesOnly yes\n"
            )
            for program in ("ssh", "scp"):
                (shims / program).write_text(f'#!/bin/sh\nexec {shutil.which(program)} -F {config} "$@"\n')
                (shims / program).chmod(0o755)
        return {"PATH": f"{shims}:{os.environ['PATH']}", "CHARMWIRE_IMAGES": str(self.images)}

    @property
    def known_hosts(self):
        return self._folder / "known_hosts"

    def bootstrap(self, *arguments):
        """Returns the default model."""
        self.controller.env |= self.variables
        model = self.controller.bootstrap("--store", "etcd", *arguments).model()
        model.env |= self.variables
        return model

    def add_host(self):
        number = len(self.hosts) + 2
        host = Host(self._folder / f"host-{number}", f"10.77.0.{number}")
        self.hosts.append(self._hosts.enter_context(contextlib.closing(host)))
        self.hub.sh(f"ip link add port{number} master lan up type veth peer name eth0 netns {host.pid}")
        host.sh(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        return host

    def logs(self):
        logs = self.controller.logs()
        folders = [
            *self.controller.home.containers_root.glob("machines/*/*/"),
            *(m for h in self.hosts for m in h.machines()),
        ]
        for path in (
            path
            for folder in folders
            for glob in ("*.out", "agent.log", "machine/agent.log")
            for path in folder.glob(glob)
        ):
            logs[str(path)] = "\n".join(path.read_text(errors="replace").splitlines()[-20:])
        for command in (("status",), ("debug-log", "--lines", "40", "--no-tail")):
            logs[command[0]] = self.controller.ctl(*command, check=False).stdout
        return logs
