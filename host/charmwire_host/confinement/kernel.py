"""The Linux calls behind a sandbox that Python's `os` lacks. Each raises OSError, with the call's name as its file."""

import ctypes
import os
import platform
import struct
from collections.abc import Collection, Iterable

NEW_MOUNTS = 0x00020000
NEW_IPC = 0x08000000
NEW_USERS = 0x10000000

# The first version that keeps signals and abstract sockets inside a domain. Linux 6.12 has it.
LANDLOCK_SCOPES = 6

# These have one number on every architecture.
_CALLS = {
    "open_tree": 428,
    "move_mount": 429,
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}
_KEYCTL = {"x86_64": 250, "aarch64": 219, "riscv64": 219, "ppc64le": 271, "s390x": 280}

_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 4
_MS_NOSUID, _MS_REC, _MS_PRIVATE = 2, 0x4000, 0x40000
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_ATTR_RDONLY, _ATTR_IDMAP = 1, 0x100000
_PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 24, 38
_CAPABILITY_VERSION = 0x20080522
_KEYCTL_JOIN_SESSION_KEYRING = 1
_ACCESS_ALL, _ACCESS_MAKE_DEVICES = (1 << 16) - 1, 1 << 6 | 1 << 11
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2
_RULESET_VERSION, _RULE_PATH_BENEATH = 1, 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: int | str | bytes | None) -> int:
    function, given = ("syscall", (_CALLS[name], *arguments)) if name in _CALLS else (name, arguments)
    encoded = (os.fsencode(each) if isinstance(each, str) else each for each in given)
    result: int = getattr(_libc, function)(
        *(ctypes.c_long(each) if isinstance(each, int) else each for each in encoded)
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    return result


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def join(namespace: int) -> None:
    """Move into the namespace that the descriptor stands for."""
    _call("setns", namespace, 0)


def stop_propagation() -> None:
    """Keep all later mounts in this namespace out of the one that it was copied from."""
    _call("mount", None, "/", None, _MS_REC | _MS_PRIVATE, None)


def mount_new(kind: str, path: str, options: str) -> None:
    _call("mount", kind, path, kind, _MS_NOSUID, options)


def unmount(path: str) -> None:
    """Detach a mount with all beneath it. Files that are open stay so."""
    _call("umount2", path, _MNT_DETACH | _UMOUNT_NOFOLLOW)


def clone_tree(source: str | int, *, recursive: bool = True) -> int:
    """A descriptor for a bind mount of a path or a descriptor. It is not yet attached anywhere."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    return _call("open_tree", *((source, "") if isinstance(source, int) else (_AT_FDCWD, source)), flags)


def attach(tree: int, path: str) -> None:
    _call("move_mount", tree, "", _AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH)


def set_read_only(tree: int, read_only: bool = True, *, recursive: bool = True) -> None:
    on, off = (_ATTR_RDONLY, 0) if read_only else (0, _ATTR_RDONLY)
    _set_attributes(tree, struct.pack("4Q", on, off, 0, 0), recursive)


def map_owners(tree: int, user_namespace: int) -> None:
    """Show the tree's owners as that namespace maps them. Even root has no special right to a file that it does not."""
    _set_attributes(tree, struct.pack("4Q", _ATTR_IDMAP, 0, 0, user_namespace), recursive=True)


def _set_attributes(tree: int, attributes: bytes, recursive: bool) -> None:
    _call("mount_setattr", tree, "", _AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0), attributes, len(attributes))


def switch_root(path: str) -> None:
    """Make the mount at the path the root, and drop every other."""
    os.chdir(path)
    _call("pivot_root", ".", ".")
    _call("umount2", ".", _MNT_DETACH)
    os.chdir("/")


def keep_capabilities(kept: Collection[int]) -> None:
    """Give up every other capability, for good, and whatever a set-id program would grant."""
    with open("/proc/sys/kernel/cap_last_cap", "rb") as file:
        last = int(file.read())
    for capability in range(last + 1):
        if capability not in kept:
            _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    mask = sum(1 << capability for capability in kept)
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), struct.pack("6I", mask, mask, 0, 0, 0, 0))
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def forbid_tracing() -> None:
    """Keep this process's memory and descriptors from the other processes of its user, until it runs a program."""
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def leave_keyring() -> None:
    """Swap the login session's keys, such as Kerberos tickets, for an empty keyring, if the kernel has keyrings."""
    if number := _KEYCTL.get(platform.machine()):
        _libc.syscall(ctypes.c_long(number), ctypes.c_long(_KEYCTL_JOIN_SESSION_KEYRING), None)


def landlock_version() -> int:
    """0 if the kernel has no Landlock, or has it switched off."""
    try:
        return _call("landlock_create_ruleset", None, 0, _RULESET_VERSION)
    except OSError:
        return 0


def enter_landlock_domain(folders: Iterable[str]) -> None:
    """Use only files beneath the folders, make no device or mount, and reach no process outside the new domain."""
    handled = struct.pack("3Q", _ACCESS_ALL, 0, _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS)
    ruleset = _call("landlock_create_ruleset", handled, len(handled), 0)
    for folder in folders:
        descriptor = os.open(folder, os.O_PATH)
        rule = struct.pack("=Qi", _ACCESS_ALL & ~_ACCESS_MAKE_DEVICES, descriptor)
        _call("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule, 0)
        os.close(descriptor)
    _call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
