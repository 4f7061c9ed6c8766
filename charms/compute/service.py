"""Keeps one server.py running, with no root and no systemd. Each charm has a copy, since a charm is one folder.

service.py start ARGUMENT...   has the server run with these arguments, and returns once it listens
service.py stop
"""

import contextlib
import fcntl
import os
import signal
import sys


def is_running(lock):
    """The server holds the lock for as long as it lives, so a pid from before a reboot never passes for it."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def start(lock, arguments):
    lock.truncate(0)
    listening, output = os.pipe()
    if os.fork() == 0:
        os.setsid()  # Outlive the hook.
        print(os.getpid(), *arguments, sep="\n", file=lock, flush=True)
        os.set_inheritable(lock.fileno(), True)
        os.dup2(output, 1)
        os.dup2(os.open("server.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 2)
        os.execv(sys.executable, [sys.executable, "server.py", *arguments])
    os.close(output)
    if not os.read(listening, 100):  # The server prints a line when it listens.
        with open("server.log") as log:
            sys.exit(f"the server did not start:\n{log.read()}")


def main(command, *arguments):
    with open("server.lock", "a+") as lock:
        lock.seek(0)
        pid, *current = (lock.read().split() if is_running(lock) else []) or [None]
        if command == "start" and pid and current == list(arguments):
            return
        if pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(int(pid), signal.SIGTERM)
            fcntl.flock(lock, fcntl.LOCK_EX)  # Wait until it has gone.
        if command == "start":
            start(lock, arguments)


main(*sys.argv[1:])
