"""The probe of a tie with a ttl. Any controller may take its heartbeats and none stores them, so it asks them all."""

import asyncio
import math

from charmwire import conditions, durations
from charmwire.errors import CharmwireError
from charmwire.v1.agent_pb2 import LastHeartbeat, TieName
from charmwire.v1.ties_pb2 import Tie
from charmwire_agent.connection.link import Link
from charmwire_agent.connection.view import View
from charmwire_agent.uniter.interface import Probe

# For a controller's answer, and so that this probe ends well before it would count as hanging.
_PATIENCE = 2.0
# A controller that is slower may have heartbeats held up in the same stall, so it is asked again after the grace.
_PROMPT = 0.1
_GRACE = 0.5


class HeartbeatProbe(Probe):
    """Silence counts only while a heartbeat could have been heard, so an outage or a restart gives a fresh ttl."""

    is_polled = False
    has_own_timeout = True

    def __init__(self, link: Link, view: View, tie: Tie, wake: asyncio.Event) -> None:
        self._link, self._view, self._wake = link, view, wake
        self._name, self._ttl = TieName(unit=tie.unit, tie=tie.id), tie.condition.ttl
        self._loop = asyncio.get_running_loop()
        self._audible_since = self._loop.time()
        self._listings = view.listings
        # The controllers that did not answer last time.
        self._silent: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def check(self) -> str:
        asked, heard = self._loop.time(), await self._last_heartbeat()
        tie = self._view.state.get(Tie, f"{self._name.unit}/{self._name.tie}") or Tie()
        if tie.state == Tie.HOLDING:
            heard = max(heard, self._audible_since, tie.since - self._view.now() + self._loop.time())
        self.close()
        if (expires := heard + self._ttl) > asked:
            self._timer = self._loop.call_at(expires, self._wake.set)
            return ""
        # A controller republishes the values at the next heartbeat, but leaves those of a flapping tie to us.
        if conditions.is_flapping(tie, self._view.now()):
            self._timer = self._loop.call_later(conditions.MIN_TTL, self._wake.set)
        return f"no heartbeat for {durations.describe(self._ttl)}"

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def _last_heartbeat(self) -> float:
        addresses = list(self._link.addresses)
        answers = await asyncio.gather(*map(self._ask, addresses))
        now, heard = self._loop.time(), -math.inf
        silent = {address for address, answer in zip(addresses, answers, strict=True) if answer is None}
        # A controller that has fallen silent may have taken the latest heartbeat with it.
        if silent != self._silent or not any(answers) or self._view.listings != self._listings:
            self._audible_since = now
        self._silent, self._listings = silent, self._view.listings
        for answer in filter(None, answers):
            self._audible_since = max(self._audible_since, now - answer.listening_for)
            if answer.HasField("age"):
                heard = max(heard, now - answer.age)
        return heard

    async def _ask(self, address: str) -> LastHeartbeat | None:
        asked, answer = self._loop.time(), await self._ask_once(address)
        if answer is None or answer.HasField("age") or self._loop.time() - asked < _PROMPT:
            return answer
        await asyncio.sleep(_GRACE)
        return await self._ask_once(address)

    async def _ask_once(self, address: str) -> LastHeartbeat | None:
        try:
            answer: LastHeartbeat = await self._link.agent.GetLastHeartbeat(
                self._name, timeout=_PATIENCE, address=address
            )
        except CharmwireError:
            return None
        return answer
