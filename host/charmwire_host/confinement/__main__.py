"""The processes behind `sandbox.command` and `sandbox.change`."""

import os
import signal
import sys

from charmwire.errors import Refused
from charmwire_host.confinement import sandbox, views

_CANNOT_RUN = 126


def run(view: str, *arguments: str) -> None:
    directory = os.getcwd()
    sandbox.enter(views.decode(view))
    if arguments:
        os.chdir(directory)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would inherit that.
            signal.signal(number, signal.SIG_DFL)
        os.execvp(arguments[0], arguments)


def change(old: str, new: str, *namespaces: str) -> None:
    sandbox.apply_change(list(map(int, namespaces)), views.decode(old), views.decode(new))


def main(action: str, *arguments: str) -> int:
    try:
        (run if action == "run" else change)(*arguments)
    except (Refused, OSError) as error:
        print(f"ERROR {error}", file=sys.stderr, flush=True)
        return _CANNOT_RUN
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # An orderly exit might import something, and the root is no longer ours.
