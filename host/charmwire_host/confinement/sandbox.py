"""Putting a process, and all that it starts, in a sandbox.

Landlock keeps the sandbox from signalling, tracing or looking into other processes, from their abstract sockets, from
mounting anything, and from every file that is not beneath its root. Landlock has no say in chmod, chown, utime,
extended attributes or connecting to a socket's file, and its rules cannot be widened later. So that root is a mount
namespace of its own that holds only a view (see `views`), mostly read-only, which a process outside can change.
"""

import contextlib
import errno
import functools
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from charmwire.errors import Refused
from charmwire_host import processes
from charmwire_host.confinement import kernel, views
from charmwire_host.confinement.views import Mount

_HIDDEN = "/.hidden"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# A write there should fail for what it is, and not for a missing folder.
_EMPTY = ("/home", "/opt", "/run", "/srv", "/var/lib", "/var/log")
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/ptmx": "pts/ptmx",
    "/var/run": "/run",
}
# What root keeps, to run a workload as another user and on a low port: CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER,
# CAP_KILL, CAP_SETGID, CAP_SETUID and CAP_NET_BIND_SERVICE.
_ROOTS_CAPABILITIES = (0, 1, 3, 5, 6, 7, 10)
_NOBODY = 65534
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def command(
    arguments: Sequence[str],
    *,
    writable: Iterable[Path] = (),
    readable: Iterable[Path] = (),
    hidden: Iterable[Path] = (),
    replaced: Mapping[Path, Path] | None = None,
    search_path: str = "",
) -> list[str]:
    """A command line that runs `arguments` in a new sandbox, with the directory and environment that it is given.

    It sees the system, the interpreters on `search_path`, the named folders, and its own /tmp. Ask `problem` first.
    `replaced` gives, for a path, the folder that it finds there instead and may write.
    """
    given = [Mount(path, writable=True) for path in views.TEMPORARY]
    given += [*map(views.readable, readable), *map(views.writable, writable)]
    given += [Mount(str(path), str(folder), writable=True) for path, folder in (replaced or {}).items()]
    return _helper("run", views.encode(views.compose(given, search_path, hidden)), *arguments)


@functools.cache
def problem() -> str:
    """Why this host cannot make a sandbox, or nothing if it can. It is found by making one."""
    if sys.platform != "linux" or kernel.landlock_version() < kernel.LANDLOCK_SCOPES:
        return f"it takes Linux 6.12 or later with Landlock switched on, and this is {platform.release()}"
    trial = subprocess.run(command([]), stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd="/")
    if not trial.returncode:
        return ""
    with contextlib.suppress(OSError):
        if os.geteuid() and _APPARMOR_SWITCH.read_text().strip() == "1":
            return f"AppArmor forbids user namespaces, which `sudo sysctl kernel.{_APPARMOR_SWITCH.name}=0` would allow"
    return trial.stderr.strip().rpartition("\n")[2].removeprefix("ERROR ")


def change(namespaces: Sequence[int], old: Sequence[Mount], new: Sequence[Mount]) -> None:
    """Change the view of a running sandbox. `namespaces` are the descriptors that its `enter` returned."""
    arguments = _helper("change", views.encode(old), views.encode(new), *map(str, namespaces))
    done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, pass_fds=namespaces)
    if done.returncode:
        raise Refused(done.stderr.strip().rpartition("\n")[2].removeprefix("ERROR "))


def _helper(*arguments: str) -> list[str]:
    return processes.python_module("charmwire_host.confinement", *arguments)


def enter(view: Sequence[Mount], label: str = "") -> list[int]:
    """Confine this process, which must have one thread. Returns descriptors for `change`, which it must not pass on."""
    is_root = os.geteuid() == 0
    with _explained("the kernel allows this user no namespace of its own"):
        if not is_root:
            _become_owner_of_namespaces()
        kernel.unshare(kernel.NEW_MOUNTS | kernel.NEW_IPC)
        kernel.stop_propagation()
    kinds = ["mnt"] if is_root else ["user", "mnt"]
    namespaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in kinds]
    # Often a link into /run, where a read-only mount would not do: the sockets there would still answer.
    resolver = os.path.realpath("/etc/resolv.conf")
    files = [f"/dev/{name}" for name in _DEVICES] + ([] if resolver.startswith("/etc/") else [resolver])
    mounts = [*map(views.readable, filter(os.path.exists, files)), *view]
    trees = [_clone(mount) for mount in mounts]
    with _explained("the kernel cannot build a sandbox"), _plain_umask():
        _make_root(label)
        for mount, tree in zip(mounts, trees, strict=True):
            _attach(mount, tree)
        kernel.set_read_only(root := os.open("/", os.O_PATH), recursive=False)
        os.close(root)
        kernel.leave_keyring()
        kernel.keep_capabilities(_ROOTS_CAPABILITIES if is_root else ())
        kernel.forbid_tracing()
        # The second kind keeps a working directory usable while `change` mounts it again.
        kernel.enter_landlock_domain(["/", *(each.path for each in view if each.writable and os.path.isdir(each.path))])
    return namespaces


def apply_change(namespaces: Sequence[int], old: Sequence[Mount], new: Sequence[Mount]) -> None:
    """What `change` has a process of its own do. It ends up in the sandbox's root, and must then run nothing."""
    gone, added = views.changes(old, new)
    *users, mounts = namespaces
    with _explained("cannot reach the sandbox"):
        for namespace in users:
            kernel.join(namespace)
        kernel.unshare(kernel.NEW_MOUNTS)
        kernel.stop_propagation()
        trees = [_clone(mount) for mount in added]
        kernel.join(mounts)
    for mount in gone:
        with contextlib.suppress(OSError):  # An attempt that was cut short has done it.
            kernel.unmount(mount.path)
            with _in_skeleton(os.path.dirname(mount.path)) as folder:
                os.rmdir(os.path.basename(mount.path), dir_fd=folder)
    with _plain_umask():
        for mount, tree in zip(added, trees, strict=True):
            _attach(mount, tree)


def _become_owner_of_namespaces() -> None:
    """Enter a user namespace, as the same user."""
    user, group = os.geteuid(), os.getegid()
    kernel.unshare(kernel.NEW_USERS)
    _map_ids("self", user, group)


def _map_ids(process: str, user: int, group: int) -> None:
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc", process, name).write_bytes(text.encode())


def _clone(mount: Mount) -> int | None:
    """Take the mount's source along, before the host's root is out of reach."""
    if not mount.source:
        return None
    with _explained(f"cannot show {mount.source} in a sandbox"):
        tree = kernel.clone_tree(mount.source)
        if not mount.writable:
            kernel.set_read_only(tree)
        if mount.source == "/etc" and os.geteuid() == 0:  # Root owns the passwords and keys there.
            with _namespace_of_nobody() as namespace:
                kernel.map_owners(tree, namespace)
    return tree


@contextlib.contextmanager
def _namespace_of_nobody() -> Iterator[int]:
    """A user namespace in which only nobody is mapped. A child has to make it, since we could not leave it again."""
    if (child := os.fork()) == 0:
        try:
            kernel.unshare(kernel.NEW_USERS)
        except OSError as error:
            os._exit(error.errno or errno.EPERM)
        os._exit(0)
    # Until it is reaped, /proc still has its credentials, and with them the namespace.
    ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    try:
        if ended and ended.si_status:
            raise OSError(ended.si_status, os.strerror(ended.si_status), "unshare")
        _map_ids(str(child), _NOBODY, _NOBODY)
        namespace = os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    finally:
        os.waitpid(child, 0)
    try:
        yield namespace
    finally:
        os.close(namespace)


def _make_root(label: str) -> None:
    """Move to an empty root, the skeleton, which holds nothing but links and mount points."""
    kernel.mount_new("tmpfs", "/proc", "mode=755")  # Any folder would do, and every host has this one.
    kernel.switch_root("/proc")
    for folder in ("/dev/pts", "/dev/shm", *_EMPTY):
        os.makedirs(folder)
    for link, target in (_LINKS | ({processes.SANDBOX_LABEL: label} if label else {})).items():
        os.symlink(target, link)
    kernel.mount_new("devpts", "/dev/pts", "ptmxmode=666,mode=600")
    kernel.mount_new("tmpfs", "/dev/shm", "mode=1777")


def _attach(mount: Mount, tree: int | None) -> None:
    with _explained(f"cannot mount {mount.path} in a sandbox"):
        if tree is None and mount.writable:
            kernel.mount_new("tmpfs", _mount_point(mount.path), "mode=1777")
            return
        if tree is None:
            tree = kernel.clone_tree(_mount_point(_HIDDEN + mount.path))
            kernel.set_read_only(tree)
        is_folder = os.path.isdir(tree)
        kernel.attach(tree, _mount_point(mount.path, is_folder))
        os.close(tree)


def _mount_point(path: str, is_folder: bool = True) -> str:
    """Make the path if it is missing, and return it without links."""
    return _made(os.path.realpath(path), is_folder)


def _made(path: str, is_folder: bool) -> str:
    if not os.path.exists(path):
        with _in_skeleton(_made(os.path.dirname(path), is_folder=True)) as folder:
            if is_folder:
                os.mkdir(os.path.basename(path), dir_fd=folder)
            else:
                os.mknod(os.path.basename(path), dir_fd=folder)
    return path


@contextlib.contextmanager
def _in_skeleton(path: str) -> Iterator[int]:
    """A descriptor of the folder. If that is part of the skeleton, it is writable, for us alone."""
    folder = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        # Only where it must, since letting go of a clone waits for the kernel's other processors.
        if os.fstat(folder).st_dev == os.stat("/").st_dev and os.statvfs(folder).f_flag & os.ST_RDONLY:
            folder, original = kernel.clone_tree(folder, recursive=False), folder
            os.close(original)
            kernel.set_read_only(folder, False)
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def _plain_umask() -> Iterator[None]:
    """So that a workload that runs as another user can pass through the mount points."""
    before = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(before)


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(f"{what} ({error.filename}: {error.strerror})") from None
