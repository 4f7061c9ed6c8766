"""One lifecycle command at a time in a home."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from charmwire.errors import Refused
from charmwire_host.home import Home


@contextlib.contextmanager
def exclusive(home: Home, *, create: bool = False) -> Iterator[bool]:
    """Wait for our turn, and yield whether we made the directory. The lock is on that, so it leaves no file."""
    while True:
        created = create and _make(home)
        try:
            descriptor = os.open(home.path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            if not create:
                home.require_controller()
            elif isinstance(error, FileNotFoundError):
                continue
            raise unusable(home, error) from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The command before us may have removed the directory.
            if home.path.exists() and os.path.samestat(os.fstat(descriptor), home.path.stat()):
                yield created
                return
        finally:
            os.close(descriptor)


def _make(home: Home) -> bool:
    try:
        home.path.mkdir(mode=0o700, parents=True)
    except FileExistsError:
        return False
    except OSError as error:
        raise unusable(home, error) from None
    return True


def unusable(home: Home, error: OSError) -> Refused:
    return Refused(f"cannot use {home.path} as the home: {error.strerror}; set CHARMWIRE_HOME to a folder of your own")
