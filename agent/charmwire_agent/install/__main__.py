"""`python -m charmwire_agent.install install ROOT [--provider KIND] TICKET_FILE ADDRESS...` and `... uninstall DIR`."""

import os
import sys
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire_host.machine_dir import MachineDir


def main(arguments: list[str]) -> int:
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        match arguments:
            case ["install", root, "--provider", kind, ticket, *addresses] if addresses:
                from charmwire_agent.install.install import install

                install(Path(root), Path(ticket).read_bytes(), addresses, kind)
            case ["install", root, ticket, *addresses] if addresses:
                from charmwire_agent.install.install import install

                print(*install(Path(root), Path(ticket).read_bytes(), addresses), sep="\n")
            case ["uninstall", directory]:
                from charmwire_agent.install.uninstall import uninstall

                uninstall(MachineDir(directory))
            case _:
                print(f"usage: {__doc__}", file=sys.stderr)
                return 2
    except (CharmwireError, OSError) as error:
        print(f"ERROR {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
