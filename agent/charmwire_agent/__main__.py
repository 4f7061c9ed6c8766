"""`python -m charmwire_agent DIR` runs the agent of the machine directory DIR."""

import os
import sys

from charmwire.disk import agent_service
from charmwire.disk.machine_dir import MachineDir
from charmwire.errors import CharmwireError
from charmwire.system import daemon_log, processes


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or arguments[0].startswith("-"):
        print("usage: python -m charmwire_agent MACHINE_DIRECTORY", file=sys.stderr)
        return 2
    machine = MachineDir(arguments[0])
    try:
        config = machine.config()
        processes.hold(machine.lock)
        daemon_log.log_to(machine.log)
        # gRPC's fork handlers make spawning fail now and then. It reads this when it is imported.
        os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # We log its failures ourselves, in better words.
        with processes.importing():
            import asyncio

            from charmwire_agent import daemon
            from charmwire_agent.owned import booting

        ending = asyncio.run(daemon.run(machine))
        if ending == daemon.Ending.REBOOT:
            booting.reboot()
        elif ending == daemon.Ending.RETIRED and config.provider != "local":
            return agent_service.RETIRED
    except (CharmwireError, OSError) as error:
        print(f"ERROR {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
