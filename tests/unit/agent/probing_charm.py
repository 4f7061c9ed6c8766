#!/usr/bin/env python3
"""A charm's entry point that prints all it can find out about its own process, after running the file `act`."""

import sys

HIDDEN = sorted({"ops", "yaml", "websocket", "opentelemetry", "charmwire_warm"} & sys.modules.keys())
MAIN = {name: type(value).__name__ for name, value in globals().items()}

import gc  # noqa: E402
import json  # noqa: E402
import locale  # noqa: E402
import os  # noqa: E402
import random  # noqa: E402
import resource  # noqa: E402
import signal  # noqa: E402
import subprocess  # noqa: E402
import threading  # noqa: E402
import traceback  # noqa: E402
import warnings  # noqa: E402
from pathlib import Path  # noqa: E402

exec(Path("act").read_text())

import ops  # noqa: E402


def descriptor(number):
    try:
        target = Path(os.readlink(f"/proc/self/fd/{number}"))
    except OSError:
        return None
    return target.suffix or str(target), Path(f"/proc/self/fdinfo/{number}").read_text().splitlines()[1]


def is_library(name, module):
    return name.partition(".")[0] not in sys.stdlib_module_names and hasattr(module, "__file__")


def stream(file):
    return file.fileno(), file.encoding, file.errors, file.line_buffering, file.write_through, file.seekable()


status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
same = {
    "hidden": HIDDEN,
    "main": [MAIN, __file__, __spec__, __package__],
    "stack": [frame.filename for frame in traceback.extract_stack()],
    "environment": dict(os.environ),
    "inherited": sorted(subprocess.getoutput("env -0").split("\0")),
    "/proc/self/environ": sorted(filter(None, Path("/proc/self/environ").read_text().split("\0"))),
    "/proc/self/cmdline": Path("/proc/self/cmdline").read_text(),
    "python": [sys.argv, sys.orig_argv, sys.path, sys.executable, sys.prefix, repr(sys.flags), gc.isenabled()],
    "importers": [repr(type(each)) for each in sys.meta_path],
    "sitecustomize": repr(sys.modules.get("sitecustomize")),
    "modules": sorted(name for name, module in sys.modules.items() if is_library(name, module)),
    "ops": [ops.__file__, type(ops.__loader__).__name__, ops.__spec__.origin, getattr(ops, "MARK", None)],
    "yaml": [sys.modules["yaml"].__file__, ops.CharmMeta.from_yaml("name: x").name],
    "directory": os.getcwd(),
    "descriptors": [descriptor(number) for number in range(64)],
    "streams": [stream(each) for each in (sys.stdin, sys.stdout, sys.stderr)],
    "status": {name: status[name] for name in status if name.startswith(("Name", "Umask", "Uid", "Gid", "Cap", "Sec"))},
    "signals": [status["SigBlk"], status["SigIgn"], [repr(signal.getsignal(each)) for each in range(1, 32)]],
    "leads": [os.getpgid(0) == os.getpid(), os.getsid(0) == os.getpid()],
    "threads": [status["Threads"], threading.main_thread().native_id == os.getpid()],
    "limits": [resource.getrlimit(each) for each in range(16)],
    "namespaces": [os.readlink(each) for each in sorted(Path("/proc/self/ns").iterdir())],
    "locale": [locale.setlocale(locale.LC_ALL), sys.getfilesystemencoding()],
    "warnings": repr(warnings.filters),
}
try:
    same["children"] = os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    same["children"] = None
print(json.dumps({"same": same, "parent": os.getppid(), "random": random.random()}))
