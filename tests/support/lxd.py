"""Debian's real `lxd`, as a plain process in namespaces of its own, and a user who is not root to drive it."""

import contextlib
import grp
import os
import signal
import subprocess
from pathlib import Path

import httpx
from tests.support import privileges
from tests.support.controller import Controller, Ctl
from tests.support.waiting import TIMEOUT, eventually

# A bare uid, with no account. Its group is the one that Debian's package makes.
UID = 64123
GROUP = "lxd"
ALIAS = privileges.BASE

# /sys must show this network's links, and keep the host's control groups. What LXD writes elsewhere stays private.
_DAEMON = f"""
set -e
mount -t tmpfs tmpfs /run
mkdir /run/cgroup
mount --rbind /sys/fs/cgroup /run/cgroup
mount -t sysfs sysfs /sys
mount --move /run/cgroup /sys/fs/cgroup
mount -t tmpfs tmpfs /var/log
mount -t tmpfs tmpfs /var/cache
while :; do
    [ -e "$LXD_DIR/../away" ] || lxd --group {GROUP} >>"$LXD_DIR/../lxd.log" 2>&1 || true
    sleep 0.1
done
"""
# Nothing in the tests needs these, and each daemon would unpack them.
_UNNEEDED = (
    *("usr/share/doc", "usr/share/man", "usr/share/locale", "usr/share/i18n", "var/cache/apt", "var/lib/apt/lists"),
    *("usr/lib/*/libLLVM*", "usr/lib/*/libz3*", "usr/lib/postgresql/*/lib/bitcode", "usr/lib/*/gconv", "dev/*"),
)
# debootstrap's root has no network set up. Without udev, networkd gets a link only if /sys is read-only.
_EXTRA_FILES = {
    "metadata.yaml": f"architecture: {os.uname().machine}\ncreation_date: 1\n",
    "rootfs/etc/systemd/network/eth0.network": "[Match]\nName=eth0\n[Network]\nDHCP=ipv4\nLinkLocalAddressing=no\n",
    "rootfs/etc/systemd/system/systemd-networkd.service.d/lxd.conf": "[Service]\nBindReadOnlyPaths=/sys\n",
    "rootfs/etc/systemd/system/multi-user.target.d/network.conf": "[Unit]\nWants=systemd-networkd.service\n",
}


def pack_image(folder):
    """The tests' container image, as a tarball that LXD imports."""
    for name, text in _EXTRA_FILES.items():
        (path := folder / "image" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    excluded = [f"--exclude=root/{each}" for each in _UNNEEDED]
    sources = ["-C", privileges.IMAGES / privileges.BASE / "current", "root", "-C", folder / "image", *_EXTRA_FILES]
    rename = "--transform=s,^root\\(/\\|$\\),rootfs\\1,S"
    subprocess.run(["tar", "--numeric-owner", "-cf", folder / "image.tar", *excluded, rename, *sources], check=True)
    return folder / "image.tar"


class Daemon:
    """One daemon in the network of a `Namespace`. Closing it ends its instances, mounts and loop devices with it."""

    def __init__(self, folder, namespace, subnet):
        self.folder = folder
        self.dir = folder / "lxd"
        self.dir.mkdir(parents=True)
        self._subnet = subnet
        self._groups = _control_groups()
        self._env = os.environ | {"LXD_DIR": str(self.dir), "LXD_CONF": str(folder / "client")}
        unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command = ["nsenter", f"--target={namespace.pid}", "--net", *unshare, "sh", "-c", _DAEMON]
        self._process = subprocess.Popen(command, env=self._env, start_new_session=True)

    def set_up(self, driver):
        """What `lxd init` does: a pool and a bridge, in the default profile."""
        self.wait_until_ready()
        self.lxc("storage", "create", "default", driver, *(["size=4GiB"] if driver == "btrfs" else []))
        bridge = (f"ipv4.address={self._subnet}.1/24", "ipv4.nat=true", "ipv6.address=none")
        self.lxc("network", "create", "lxdbr0", *bridge, "raw.dnsmasq=no-ping")
        self.lxc("profile", "device", "add", "default", "root", "disk", "path=/", "pool=default")
        self.lxc("profile", "device", "add", "default", "eth0", "nic", "network=lxdbr0", "name=eth0")

    def wait_until_ready(self):
        subprocess.run(["lxd", "waitready", f"--timeout={TIMEOUT:.0f}"], env=self._env, check=True)

    def lxc(self, *arguments):
        __tracebackhide__ = True
        command = ["lxc", *map(str, arguments)]
        result = subprocess.run(command, env=self._env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert result.returncode == 0, f"{command}: {result.stderr}"
        return result.stdout

    def query(self, path):
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(self.dir / "unix.socket"), verify=False)) as client:
            return client.get(f"http://lxd{path}", timeout=TIMEOUT).raise_for_status().json()["metadata"]

    def instances(self):
        return {each["name"]: each for each in self.query("/1.0/instances?recursion=1")}

    def volumes(self):
        return {each["name"]: each for each in self.query("/1.0/storage-pools/default/volumes/custom?recursion=1")}

    @contextlib.contextmanager
    def away(self):
        """The daemon is killed, and stays away. Its instances run on."""
        (self.folder / "away").touch()
        os.kill(self._host_pid(self.query("/1.0")["environment"]["server_pid"]), signal.SIGKILL)
        try:
            yield
        finally:
            (self.folder / "away").unlink()
            self.wait_until_ready()

    def _host_pid(self, inside):
        children = _children(_children(self._process.pid)[0])
        return next(pid for pid in children if f"NSpid:\t{pid}\t{inside}\n" in Path(f"/proc/{pid}/status").read_text())

    def logs(self):
        return {str(self.folder / "lxd.log"): (self.folder / "lxd.log").read_text(errors="replace")[-3000:]}

    def close(self):
        for first in _children(self._process.pid):
            os.kill(first, signal.SIGKILL)  # Which ends every process of its namespace before it is reaped.
        self._process.wait()
        for group in _control_groups() - self._groups:
            for path, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):  # It is another daemon's, and still in use.
                    os.rmdir(path)
        eventually(lambda: str(self.dir) not in subprocess.check_output(["losetup", "--list"], text=True))


class User(Controller):
    """A member of the group, in the namespace, with a home that is not yet bootstrapped. Drive it only with `ctl`."""

    def __init__(self, folder, namespace, daemon):
        (client := folder / "lxc").mkdir(parents=True)
        for path in (folder, client):
            os.chown(path, UID, UID)
        # It may read whatever root may, since the checkout and its Python can be in root's home.
        reading = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
        switch = ["setpriv", f"--reuid={UID}", f"--regid={UID}", f"--groups={grp.getgrnam(GROUP).gr_gid}", *reading]
        super().__init__(folder / "home", prefix=[*namespace.prefix, *switch])
        self.env |= {"HOME": str(folder), "CHARMWIRE_CACHE": str(folder / "cache"), "USER": "operator"}
        self.env |= {"LXD_DIR": str(daemon.dir), "LXD_CONF": str(client)}

    def lxc(self, *arguments):
        subprocess.run([*self.prefix, "lxc", *arguments], env=self.env, check=True, stdin=subprocess.DEVNULL)

    def in_model(self, name):
        model = Ctl(self.home.path, name, self.prefix)
        model.env = self.env | {"CHARMWIRE_MODEL": name}
        return model

    def logs(self, model_uuid=""):
        return super().logs() | {"status": self.ctl("status", "--storage", check=False).stdout}


def _children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def _control_groups():
    return {path for pattern in ("lxc.*", "*/lxc.*") for path in Path("/sys/fs/cgroup").glob(pattern)}
