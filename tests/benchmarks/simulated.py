"""Many real agents in one process, with hooks that succeed at once: python -m tests.benchmarks.simulated DIR...

It takes each machine directory's lock before the machine is added, so the controller starts no agent of its own there.
It answers each line of its input with the number of hooks that have run.
"""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from pathlib import Path

from charmwire.client import private_files
from charmwire.v1.records_pb2 import AgentFacts
from charmwire.v1.steps_pb2 import Outcome
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.logs import Logs
from charmwire_agent.connection.transport import GrpcTransport
from charmwire_agent.connection.view import View
from charmwire_agent.uniter.interface import StepResult
from charmwire_agent.uniter.machine import MachineAgent
from charmwire_agent.uniter.supervisor import Supervisor
from charmwire_host import processes
from charmwire_host.machine_dir import MachineDir

NICE = 10


class EmptyHost:
    """A machine, and each unit's workspace on it, with no file or process. Charms have every hook, or `only` some."""

    def __init__(self, only=()):
        self._only = only
        self.hooks = 0
        self.logs = None

    def units(self):
        return []

    async def open(self, unit):
        return self

    async def remove(self, unit):
        pass

    def collect(self, state):
        pass

    def has_code(self, step):
        return not self._only or step.hook in self._only

    def can_inspect(self, step):
        return True

    is_ready_for = can_inspect

    async def run(self, job):
        self.hooks += 1
        self.logs.uniter(job.unit.name, "INFO", f'ran "{job.step.hook}" hook (via hook dispatching script: dispatch)')
        return StepResult(Outcome(kind=Outcome.SUCCEEDED))

    async def save(self, finish, *, sync=False):
        pass

    def saved(self):
        return None

    def forget_saved(self):
        pass


async def run_agent(link, name, facts, book, host, **clock):
    view = View(link, name, facts, book, **clock)
    logs = host.logs = Logs(link, view)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(view.run())
        tasks.create_task(logs.run())
        await view.ready.wait()
        await Supervisor(MachineAgent(link, view, logs, host)).run()


async def _serve(machine, host):
    while not machine.exists():
        await asyncio.sleep(0.5)
    config = machine.config()
    link = Link(GrpcTransport(machine.access.credentials()), machine.access.addresses())
    facts = AgentFacts(pid=os.getpid(), boot_id=machine.boot_id(), address=config.address)
    await run_agent(link, config.name, facts, machine.access, host)


async def _main(machines):
    for machine in machines:
        private_files.make_private_directory(machine.path)
        processes.hold(machine.lock)
    print("ready", flush=True)
    hosts = [EmptyHost(only=("start", "update-status")) for _ in machines]
    threading.Thread(target=_tell_counts, args=[hosts], daemon=True).start()
    await asyncio.gather(*map(_serve, machines, hosts))


def _tell_counts(hosts):
    for _ in sys.stdin:
        print(sum(host.hooks for host in hosts), flush=True)
    os._exit(0)  # The benchmark has gone, and a signal to its session does not reach ours.


def _lower_priority():
    """These agents stand for other hosts, which would take no processor time from the controller's."""
    os.nice(NICE)
    # With autogroups, Linux shares the processor among sessions first, and each daemon has a session of its own.
    os.setsid()
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(NICE))


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Or each agent would tell of the controller's restart.
    _lower_priority()
    asyncio.run(_main([MachineDir(path) for path in sys.argv[1:]]))
