"""`python -m charmwire_agent DIR` runs the agent of the machine directory DIR."""

import importlib
import os
import sys

from charmwire.errors import CharmwireError
from charmwire_host import fork_server, machine_dir, processes
from charmwire_host.machine_dir import MachineDir


def main(arguments: list[str]) -> int:
    # gRPC's fork handlers make spawning fail now and then. It reads this when it is imported.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # We log its failures ourselves, in better words.
    if fork_server.is_server():
        with processes.importing():
            importlib.import_module("charmwire_agent.daemon").preload()  # gRPC starts no thread until it is used.
            importlib.import_module("charmwire_host.confinement.init")
        arguments = [fork_server.fork_daemons()]
    if len(arguments) != 1 or arguments[0].startswith("-"):
        print("usage: python -m charmwire_agent MACHINE_DIRECTORY", file=sys.stderr)
        return 2
    machine = MachineDir(arguments[0])
    try:
        config = machine.config()
        processes.hold(machine.lock)
        with processes.importing():
            import asyncio

            from charmwire_agent import daemon
            from charmwire_agent.install import system
            from charmwire_host.confinement import init

        if machine.is_confined:
            init.boot(machine)  # After the imports, whose bytecode could not be saved from inside.
        processes.log_to(machine.log)
        reason = asyncio.run(daemon.run(machine))
        if reason == daemon.ExitReason.REBOOT:
            system.reboot()
        elif reason == daemon.ExitReason.RETIRED and system.traits(config).own_system:
            return machine_dir.EXIT_RETIRED
    except (CharmwireError, OSError) as error:
        print(f"ERROR {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
