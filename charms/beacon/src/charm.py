#!/usr/bin/env python3
"""Starts the workload and reports its state. No hook here writes relation data."""

import fcntl
import os
import pathlib
import signal
import subprocess
import sys

import ops
import workload


class Beacon(ops.CharmBase):
    def __init__(self, framework: ops.Framework):
        super().__init__(framework)
        self.file = self.charm_dir / str(self.config["file"])
        framework.observe(self.on.config_changed, self.restart)
        framework.observe(self.on.start, self.restart)  # Which also runs after a reboot.
        framework.observe(self.on.stop, self.stop)
        framework.observe(self.on.collect_unit_status, self.report)

    def restart(self, event: ops.EventBase) -> None:
        self.stop(event)
        with open("workload.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # The tools in this directory act as the unit, at any time and with no environment.
            command = [sys.executable, workload.__file__, os.environ["CHARMWIRE_TOOLS"], self.file]
            process = subprocess.Popen(command, pass_fds=[lock.fileno()], start_new_session=True)
            lock.write(str(process.pid))

    def stop(self, _: ops.EventBase) -> None:
        """The workload holds the lock while it lives, so a pid from before a reboot never passes for it."""
        with open("workload.lock", "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.killpg(int(pathlib.Path(lock.name).read_text()), signal.SIGTERM)
                fcntl.flock(lock, fcntl.LOCK_EX)

    def report(self, event: ops.CollectStatusEvent) -> None:
        """ops calls this after every hook, so also after the update-status that the workload asks for."""
        text = workload.read(self.file)
        event.add_status(ops.ActiveStatus(text) if text else ops.WaitingStatus(f"waiting for {self.file}"))


if __name__ == "__main__":
    ops.main(Beacon)
