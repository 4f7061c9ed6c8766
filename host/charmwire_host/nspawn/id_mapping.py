"""ID-mapped bind mounts, which show a folder to a container's user namespace without changing its files' owners.

    id_mapping.py FIRST_ID folders SOURCE TARGET...   mount each source on its target, which is made
    id_mapping.py FIRST_ID storage SOURCES TARGETS    mount SOURCES/KIND/N on each TARGETS/KIND/N that lacks it

On disk, the container's user N is user N, so its files can go to another container or an earlier release. In the
mounts they belong to FIRST_ID + N. This is a script with no imports of ours, run in a container's mount namespace:
systemd-nspawn can map neither an overlay nor a folder that comes after the boot, and `mount` only since version 2.39.
"""

import ctypes
import fcntl
import os
import sys
from pathlib import Path

IDS = 65536
# An overlay and systemd-nspawn make files as the host's root, who therefore needs an owner on disk. This is systemd's.
_HOST_ROOT_ON_DISK = 2**31 - 2

# From Linux's headers. These calls have one number on all architectures.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 4
_MOUNT_ATTR_NODEV, _MOUNT_ATTR_IDMAP = 4, 0x100000
_MS_PRIVATE, _CLONE_NEWUSER = 1 << 18, 0x10000000

_libc = ctypes.CDLL(None, use_errno=True)


def main(first_id: str, what: str, *words: str) -> None:
    paths = [Path(word) for word in words]
    namespace = _user_namespace(int(first_id))
    if what == "storage":
        sources, targets = paths
        fcntl.flock(os.open(sources, os.O_RDONLY), fcntl.LOCK_EX)  # A boot and the controller may both be here.
        pairs = [(sources / target.relative_to(targets), target) for target in targets.glob("*/*")]
    else:
        pairs = list(zip(paths[::2], paths[1::2], strict=True))
    for source, target in pairs:
        try:
            target.mkdir(parents=True, exist_ok=True)
            if not source.samefile(target):
                _mount(source, target, namespace)
        except OSError as error:
            sys.exit(
                f"cannot map the owners of {source.absolute()}: {error.strerror}; "
                "containers need Linux 5.19 or later, and their files on ext4, xfs or btrfs"
            )


def _user_namespace(first_id: int) -> int:
    """A descriptor of a new user namespace that holds the mapping. Only a process can make one."""
    (made, tell_made), (done, tell_done) = os.pipe(), os.pipe()
    if (child := os.fork()) == 0:
        os.close(tell_done)
        _libc.unshare(_CLONE_NEWUSER)
        os.close(tell_made)
        os.read(done, 1)
        os._exit(0)
    os.close(tell_made)
    os.read(made, 1)
    try:
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{child}/{name}").write_text(f"0 {first_id} {IDS}\n{_HOST_ROOT_ON_DISK} 0 1\n")
        return os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    except OSError:
        sys.exit("cannot make a user namespace; containers need a host that allows them")
    finally:
        os.close(tell_done)
        os.waitpid(child, 0)


def _mount(source: Path, target: Path, namespace: int) -> None:
    tree = _call(_OPEN_TREE, _AT_FDCWD, bytes(source), _OPEN_TREE_CLONE)
    attributes = bytes((ctypes.c_uint64 * 4)(_MOUNT_ATTR_IDMAP | _MOUNT_ATTR_NODEV, 0, _MS_PRIVATE, namespace))
    _call(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, attributes, len(attributes))
    _call(_MOVE_MOUNT, tree, b"", _AT_FDCWD, bytes(target), _MOVE_MOUNT_F_EMPTY_PATH)
    os.close(tree)


def _call(*arguments: int | bytes) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    main(*sys.argv[1:])
