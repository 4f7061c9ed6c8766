"""Runs `ctl` in a fork of a process that has imported its libraries, since imports are most of a command's time.

Each run is still a process of its own, with real pipes, and imports charmwire's hand-written modules itself.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

# The interpreter or a library reads these once, when it starts.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "GRPC_", "TZ")
_LIBRARIES = ("click", "grpc", "google.protobuf.json_format", "yaml", "psutil", "dataclasses", "tempfile", "zipfile")


def can_run(env):
    """Whether a fork would behave as a new process with that environment."""
    return _read_at_start(env) == _server()[1]


def run(command, input, env, timeout, cwd=None):
    """As subprocess.run, with captured text."""
    (their_stdin, stdin), (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe(), os.pipe()
    ours, theirs = socket.socketpair()
    passed = [their_stdin, their_stdout, their_stderr, theirs.detach()]
    socket.send_fds(_server()[0], [b"."], passed)
    for descriptor in passed:
        os.close(descriptor)
    with ours, ours.makefile("rw") as talk, ThreadPoolExecutor() as threads:
        print(json.dumps([command, env, os.path.abspath(cwd or ".")], default=os.fspath), file=talk, flush=True)
        threads.submit(_write, stdin, input)
        outputs = [threads.submit(_read, stdout), threads.submit(_read, stderr)]
        pid = int(talk.readline())
        ours.sendall(b"\n")
        if not select.select([ours], [], [], timeout)[0]:
            os.kill(pid, signal.SIGKILL)
            raise subprocess.TimeoutExpired(command, timeout)
        return subprocess.CompletedProcess(command, int(talk.readline()), *(each.result(timeout) for each in outputs))


def _write(descriptor, text):
    with contextlib.suppress(BrokenPipeError), open(descriptor, "w", encoding="utf-8") as pipe:
        pipe.write(text or "")


def _read(descriptor):
    with open(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


@functools.cache
def _server():
    """Its socket, which it ends with, and the settings that it started with."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    settings = _read_at_start(os.environ)
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(command, env=settings, pass_fds=[theirs.fileno()], **pipes)
    return ours, settings, process


def _serve(requests):
    """Returns only in a process that is to be `ctl`."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _supervise(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def _supervise(stdin, stdout, stderr, connection):
    """Fork the command, and report its pid and then its exit code."""
    with socket.socket(fileno=connection) as test, test.makefile("rw") as talk:
        sys.argv, env, cwd = json.loads(talk.readline())
        pid = os.fork()
        for number, descriptor in enumerate((stdin, stdout, stderr)):
            if not pid:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if pid:
            print(pid, file=talk, flush=True)
            talk.readline()  # So that the exit code is not read together with the pid.
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), file=talk, flush=True)
            os._exit(0)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)


if __name__ == "__main__":
    import charmwire.v1

    generated = [each.name for each in pkgutil.iter_modules(charmwire.v1.__path__, "charmwire.v1.")]
    for name in (*_LIBRARIES, *generated):
        importlib.import_module(name)
    gc.freeze()
    _serve(socket.socket(fileno=int(sys.argv[1])))

    from charmwire_cli.main import main

    main()
