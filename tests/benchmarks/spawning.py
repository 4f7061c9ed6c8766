"""Times whole processes. A hook runs this file too, so it imports nothing of ours: spawning.py COUNT COMMAND..."""

import json
import os
import sys
import time


def spawn(command, environment=os.environb):
    """The seconds from starting a command to reaping it. It must succeed."""
    quiet, environment = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)], dict(environment)
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(command[0], command, environment, file_actions=quiet), 0)
    spent = time.perf_counter() - began
    if status:
        raise RuntimeError(f"{command} exited with status {os.waitstatus_to_exitcode(status)}")
    return spent


def in_turns(count, *commands, environment=os.environb):
    """Samples for each command. They take turns, so that a slow moment falls on all of them."""
    rounds = [[spawn(command, environment) for command in commands] for _ in range(count + 1)]
    return list(zip(*rounds[1:], strict=True))


if __name__ == "__main__":
    print(json.dumps(in_turns(int(sys.argv[1]), sys.argv[2:], ["/bin/true"])))
