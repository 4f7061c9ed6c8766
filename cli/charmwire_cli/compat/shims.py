"""The entry point of the `juju` and `charmcraft` shims. The scripts that `ctl shim` has written name this module."""

import sys

from charmwire_cli.main import main

if __name__ == "__main__":
    if (program := sys.argv.pop(1)) == "charmcraft":
        from charmwire_cli.compat.charmcraft import charmcraft

        main(program, charmcraft)
    main(program)
