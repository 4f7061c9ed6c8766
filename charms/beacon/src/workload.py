"""Passes on a file's text whenever it changes. It runs outside any hook: workload.py TOOLS FILE"""

import pathlib
import subprocess
import sys
import time


def read(file: pathlib.Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except FileNotFoundError:
        return ""


def main(tools: pathlib.Path, file: pathlib.Path) -> None:
    announced = None
    while True:
        signal = read(file)
        if signal != announced:
            # Every consumer gets relation-changed, and one that is related later starts with this value.
            subprocess.run([tools / "relation-set", "-r", "signal", "--all", "--timeout=0", f"signal={signal}"])
            # Our own charm gets update-status.
            subprocess.run([tools / "unit-wake"])
            announced = signal
        time.sleep(0.1)


if __name__ == "__main__":
    main(*map(pathlib.Path, sys.argv[1:]))
