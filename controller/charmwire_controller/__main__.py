"""`python -m charmwire_controller COMMAND DIR`, which `ctl` starts. Its last line says why it failed."""

import importlib
import logging
import os
import sys
import threading
from pathlib import Path

from charmwire.errors import CharmwireError, Refused
from charmwire_controller.ha import private_etcd
from charmwire_host import builds, processes
from charmwire_host.confinement import sandbox
from charmwire_host.home import ControllerDir

logger = logging.getLogger(__name__)


def run(directory: ControllerDir) -> None:
    builds.pin()
    processes.hold(directory.lock)
    if directory.restoring.exists():
        raise Refused("its restore was interrupted; run `ctl bootstrap --restore FILE` again")
    if directory.has_lost_its_store():  # An empty one would disown every machine.
        raise Refused(f"its store is gone from {directory.path}; put it back, or run `ctl bootstrap --restore FILE`")
    processes.log_to(directory.log)
    # etcd starts while we import everything else, which takes about as long.
    starting = private_etcd.start_in_background(directory)
    # So does the trial of a sandbox, whose answer is cached.
    trial = threading.Thread(target=sandbox.problem)
    trial.start()
    with processes.importing():
        import asyncio

        from charmwire_controller.daemon import serving

        if directory.config().store != "embedded":
            importlib.import_module("charmwire_controller.store.etcd")

    trial.join()
    starting.result()
    asyncio.run(serving.serve(directory))


def restore(directory: ControllerDir) -> None:
    """Fill a new controller's store from the backup on stdin."""
    starting = private_etcd.start_in_background(directory)
    import asyncio

    from charmwire_controller.daemon import stores

    starting.result()
    asyncio.run(stores.restore(directory, sys.stdin.buffer))


def recover(directory: ControllerDir) -> None:
    """What `ctl recover-quorum` does, for a controller on a machine. The agent there starts it again."""
    directory.begin_recovery()
    print(f"Controller {directory.name} starts again as the only one; then run `ctl enable-ha`")


def erase(directory: ControllerDir) -> None:
    import asyncio

    from charmwire_controller.daemon import stores

    asyncio.run(stores.erase_keys(directory))


def undo_migration(directory: ControllerDir) -> None:
    """For `ctl upgrade`, which puts the old build back if this one has never served."""
    import asyncio

    from charmwire_controller.daemon import stores

    asyncio.run(stores.undo_migration(directory))


def main() -> int:
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Or any stranger's failed handshake would grow our output.
    commands = {"run": run, "restore": restore, "recover": recover, "erase": erase, "undo-migration": undo_migration}
    if len(sys.argv) != 3 or sys.argv[1] not in commands:
        print(f"usage: python -m charmwire_controller {'|'.join(commands)} DIR", file=sys.stderr)
        return 2
    directory = ControllerDir(Path(sys.argv[2]).absolute())
    try:
        commands[sys.argv[1]](directory)
    except Exception as failure:
        logger.critical("the controller failed", exc_info=True)
        error: BaseException = failure
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        is_expected = isinstance(error, CharmwireError | OSError)
        print(error if is_expected else f"unexpected {error!r}; see {directory.log}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
