"""Checking the conditions of a machine's ties, and reporting each difference from what their records say.

Nothing is queued. Every report follows a probe that was made after its record's version was read, so an outage loses
nothing, and a report that arrives late changes nothing.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import NoReturn

from charmwire import conditions, durations
from charmwire.conditions import Kind
from charmwire.errors import CharmwireError, NotFound, Unavailable
from charmwire.state import tables
from charmwire.v1.agent_pb2 import TieReport
from charmwire.v1.steps_pb2 import BagWrite, Writes
from charmwire.v1.ties_pb2 import Observation, Tie
from charmwire_agent.connection import wakeups
from charmwire_agent.uniter import verdicts
from charmwire_agent.uniter.heartbeats import HeartbeatProbe
from charmwire_agent.uniter.interface import Probe
from charmwire_agent.uniter.machine import RETRY_PAUSE, MachineAgent
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

# How long a hook's commit waits for the first probes of its new ties. A slower one publishes later, by itself.
FIRST_PROBE = 0.5


async def observe_new(agent: MachineAgent, unit: str, writes: Writes) -> None:
    """Probe the conditions that a hook has just introduced, so that their values can appear with its other writes."""
    known = agent.view.state.find(tables.TIES_OF_UNIT, unit)
    by_condition: dict[bytes, list[BagWrite]] = {}
    for write in writes.bags:
        if write.condition.check and conditions.tie_of(known, write) is None:
            by_condition.setdefault(write.condition.SerializeToString(), []).append(write)

    async def observe(calls: list[BagWrite]) -> None:
        tie = Tie(unit=unit, condition=calls[0].condition, created=agent.view.now())
        with contextlib.closing(_open(agent, tie, asyncio.Event())) as probe, contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_PROBE), probe.turn():
                problem = await probe.check()
            state = Tie.FAILING if problem else Tie.HOLDING
            for call in calls:
                call.observation.CopyFrom(Observation(state=state, reason=problem, time=agent.view.now()))

    await asyncio.gather(*map(observe, by_condition.values()))


async def monitor(agent: MachineAgent) -> NoReturn:
    """Keep one task for each tie of the machine's units."""
    view, changed = agent.view, asyncio.Event()
    tickers = functools.cache(_Ticker)
    running: dict[str, tuple[_Monitor, asyncio.Task[None]]] = {}
    await view.ready.wait()
    with view.watching(wakeups.TIES, changed):
        async with asyncio.TaskGroup() as tasks:
            while True:
                # The view also holds those of a departed partner in a relation with container scope.
                units = view.state.find(tables.UNITS_ON_MACHINE, view.machine)
                ties = {key: tie for unit in units for key, tie in view.state.bucket(tables.TIES_OF_UNIT, unit.name)}
                for key in sorted(running.keys() - ties.keys()):
                    running.pop(key)[1].cancel()
                for key in sorted(ties.keys() - running.keys()):
                    each = _Monitor(agent, ties[key], tickers)
                    running[key] = each, tasks.create_task(each.run(), name=f"tie {key}")
                for key, (each, _) in running.items():
                    each.update(ties[key])
                await wait_for_event(changed, None)


def _open(agent: MachineAgent, tie: Tie, wake: asyncio.Event) -> Probe:
    match conditions.parse(tie.condition).kind:
        case Kind.AGENT:
            return _AgentProbe()
        case Kind.TTL:
            return HeartbeatProbe(agent.link, agent.view, tie, wake)
    return agent.host.probe(tie, wake)


class _AgentProbe(Probe):
    """It holds whenever there is an agent to ask. The controller notices when there is none."""

    is_polled = False

    async def check(self) -> str:
        return ""


class _Monitor:
    """Probes one tie."""

    def __init__(self, agent: MachineAgent, tie: Tie, tickers: Callable[[float], "_Ticker"]) -> None:
        self._agent, self._view, self._tickers = agent, agent.view, tickers
        self._tie, self._listings = tie, agent.view.listings
        self._judge = verdicts.Judge(tie)
        self._wake = asyncio.Event()

    def update(self, tie: Tie) -> None:
        """Take the latest record. A new state, or the end of an outage, calls for a probe at once."""
        if (tie.version, self._view.listings) != (self._tie.version, self._listings):
            self._wake.set()
        self._tie, self._listings = tie, self._view.listings

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.closing(_open(self._agent, self._tie, self._wake)) as probe:
            while True:
                self._wake.clear()
                tie, started = self._tie, loop.time()
                problem = await self._check(probe)
                if seen := self._judge.take(tie, problem, self._view.now()):
                    seen.process = probe.process
                    await self._report(tie, seen)
                elif not self._judge.is_steady:
                    await wait_for_event(self._wake, started + self._judge.interval(tie) - loop.time())
                elif not probe.is_polled:
                    await self._wake.wait()
                elif tie.condition.interval:
                    await wait_for_event(self._wake, started + tie.condition.interval - loop.time())
                else:
                    with self._tickers(self._judge.interval(tie)).waking(probe, self._wake):
                        await self._wake.wait()

    async def _check(self, probe: Probe) -> str:
        limit = max(verdicts.TIMEOUT, self._tie.condition.interval)
        try:
            async with probe.turn(), asyncio.timeout(None if probe.has_own_timeout else limit):
                return await probe.check()
        except TimeoutError:
            return f"no answer within {durations.describe(limit)}"

    async def _report(self, tie: Tie, seen: Observation) -> None:
        """Try once, and return when it is time to probe again: at the record's change, as a rule."""
        # Without a connection there is no need to probe before `update` says that it is back.
        pause = verdicts.SUSPECT_INTERVAL if self._view.connected else None
        if self._view.connected:
            report = TieReport(unit=tie.unit, tie=tie.id, version=tie.version, observation=seen)
            try:
                # Not for long, or the call that outlasts an outage would bring old news.
                await self._agent.link.agent.ReportTie(report, timeout=conditions.FRESH)
            except (Unavailable, NotFound) as error:
                logger.debug("cannot report on a tie of %s: %s", tie.unit, error)
            except CharmwireError as error:
                logger.warning("cannot publish the tied values of %s, and will try again: %s", tie.unit, error)
                pause = RETRY_PAUSE
        await wait_for_event(self._wake, pause)


class _Ticker:
    """One timer for all the probes with one interval. A probe that can tell cheaply that nothing has changed then
    costs no task's turn, which is most of the cost of a steady state.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._waiting: dict[Probe, asyncio.Event] = {}
        self._is_set = False

    @contextlib.contextmanager
    def waking(self, probe: Probe, wake: asyncio.Event) -> Iterator[None]:
        self._waiting[probe] = wake
        if not self._is_set:
            self._set()
        try:
            yield
        finally:
            del self._waiting[probe]

    def _set(self) -> None:
        self._is_set = bool(self._waiting)
        if self._is_set:
            asyncio.get_running_loop().call_later(self._interval, self._tick)

    def _tick(self) -> None:
        self._set()
        for probe, wake in self._waiting.items():
            if probe.may_have_changed():
                wake.set()
