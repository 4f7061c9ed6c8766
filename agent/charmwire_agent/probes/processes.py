"""The pid: and exec: probes."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Mapping

from charmwire import conditions
from charmwire_agent.exec import groups
from charmwire_agent.exec.execution import Execution, Program
from charmwire_agent.exec.process import Spawner
from charmwire_agent.uniter.interface import Probe, StopRequest
from charmwire_host import workloads

# A tie's age is known by the controller's clock, and so only roughly.
_START_SLACK = 1.0


class PidProbe(Probe):
    """Holds while one process lives. Its pidfd reports its exit at once, and only a kernel without them is polled."""

    def __init__(self, pid: int, process: str, tie_age: float, boot_id: str, wake: asyncio.Event) -> None:
        """Without a `process` to expect, it is the one that has had the pid since the tie was made."""
        self._pid, self._boot_id = pid, boot_id
        self._descriptor: int | None = None
        # Opened before the process is identified, so that it cannot be a later one's.
        with contextlib.suppress(AttributeError, OSError):
            self._descriptor = os.pidfd_open(pid)
            asyncio.get_running_loop().add_reader(self._descriptor, self._exited, wake)
        if not process and _is_older(pid, tie_age):
            process = workloads.fingerprint(pid, boot_id)
        self.process = process or conditions.NO_PROCESS
        self._has_exited = False

    async def check(self) -> str:
        lives = not self._has_exited and workloads.fingerprint(self._pid, self._boot_id) == self.process
        self.is_polled = lives and self._descriptor is None
        if lives:
            return ""
        self.close()
        if self.process == conditions.NO_PROCESS or self.process.startswith(f"{self._boot_id} "):
            return f"process {self._pid} has exited"
        return f"the machine has rebooted since process {self._pid} was tied"

    def close(self) -> None:
        if self._descriptor is not None:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None

    def _exited(self, wake: asyncio.Event) -> None:
        self._has_exited = True
        self.close()
        wake.set()


def _is_older(pid: int, seconds: float) -> bool:
    started = int(workloads.start_time(pid) or 0) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started + _START_SLACK >= seconds


class ExecProbe(Probe):
    """Holds while a shell command exits 0. It runs beside hooks, and leaves nothing of its process group behind."""

    def __init__(self, spawner: Spawner, program: Program, variables: Mapping[str, str]) -> None:
        self._spawner, self._program, self._variables = spawner, program, variables

    async def check(self) -> str:
        # This is how the next agent recognises the processes, should this one die.
        variables = {**self._variables, "JUJU_CONTEXT_ID": f"probe-{os.urandom(8).hex()}"}
        execution = Execution(capture=False)
        try:
            await execution.run(self._spawner, self._program, variables, StopRequest())
        finally:
            if execution.pid:
                groups.send(execution.pid, signal.SIGKILL)
        return execution.problem
