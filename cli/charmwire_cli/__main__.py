"""The `ctl` program, which is also `python -m charmwire_cli`."""

import gc
from typing import NoReturn


def main() -> NoReturn:
    gc.disable()  # Until `main.main` has set its threshold, which it can do only after its own imports.
    from charmwire_cli import main as ctl

    ctl.main()


if __name__ == "__main__":
    main()
