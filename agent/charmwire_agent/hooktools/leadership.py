"""is-leader, leader-get and leader-set."""

import asyncio
from collections.abc import Mapping

from charmwire import limits
from charmwire.errors import PermissionDenied
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.agent_pb2 import SetLeaderSettingsRequest
from charmwire.v1.records_pb2 import LeaderSettings, Unit
from charmwire_agent.hooktools.context import HookContext, HookResult, OutOfBand, Toolbox, ToolCall, ToolState
from charmwire_host.hookargs import output, pairs
from charmwire_host.hookargs.flags import Spec

toolbox = Toolbox()

IS_LEADER = Spec("is-leader", "", "Print whether the unit leads its application.", output.FORMATS)
GET = Spec("leader-get", "[KEY|-]", "Print the application's leader settings, or one of them.", output.FORMATS)
SET = Spec("leader-set", "KEY=VALUE ...", "Change leader settings at once. An empty value deletes its key.")

# The controller holds leadership for 35 s, and a charm is promised 30.
_REUSE_SECONDS = 5


class Leadership(ToolState):
    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        self.settings: Mapping[str, str] = _settings(hook.state, hook.unit)
        self._denied = False
        self._fresh_until = float("-inf")
        self._epoch = self._relied_on = 0

    async def holds(self) -> bool:
        """True holds for 30 s, and false for the rest of the hook."""
        asked = asyncio.get_running_loop().time()
        if not self._denied and asked >= self._fresh_until:
            reply = await self.hook.link.agent.HoldLeadership(self.hook.attempt)
            self._denied, self._epoch, self._fresh_until = not reply.leader, reply.epoch, asked + _REUSE_SECONDS
        return not self._denied

    async def require(self, action: str) -> None:
        if not await self.holds():
            raise PermissionDenied(f"cannot {action}: this unit is not the leader")

    def rely(self) -> None:
        """A write that needed `require` is buffered, so the commit must find the unit leading still."""
        self._relied_on = self._relied_on or self._epoch

    def finish(self, result: HookResult) -> None:
        result.writes.leader_epoch = self._relied_on


def _settings(state: State, unit: Unit) -> Mapping[str, str]:
    return (state.get(LeaderSettings, unit.application_id) or LeaderSettings()).values


def _pick(settings: Mapping[str, str], call: ToolCall) -> object:
    (key,) = call.args.operands(optional=1)
    return dict(settings) if key in ("", "-") else dict(settings).get(key)


@toolbox.in_hook(IS_LEADER)
async def is_leader(hook: HookContext, call: ToolCall) -> bool:
    call.args.operands()
    return await hook.tool_state(Leadership).holds()


@toolbox.out_of_band(IS_LEADER)
async def is_leader_out_of_band(outside: OutOfBand, call: ToolCall) -> bool:
    call.args.operands()
    return queries.is_leader(outside.view, await outside.unit())


@toolbox.in_hook(GET)
async def leader_get(hook: HookContext, call: ToolCall) -> object:
    return _pick(hook.tool_state(Leadership).settings, call)


@toolbox.out_of_band(GET)
async def leader_get_out_of_band(outside: OutOfBand, call: ToolCall) -> object:
    return _pick(_settings(outside.view, await outside.unit()), call)


@toolbox.in_hook(SET)
async def leader_set(hook: HookContext, call: ToolCall) -> None:
    new = pairs.from_words(call.args.words)
    leadership = hook.tool_state(Leadership)
    await leadership.require("write leadership settings")
    limits.check_map_size("the leader settings", pairs.merged(leadership.settings, new))
    request = SetLeaderSettingsRequest(attempt=hook.attempt, values=new, omit_values=True)
    await hook.link.agent.SetLeaderSettings(request)
    leadership.settings = pairs.merged(leadership.settings, new)
