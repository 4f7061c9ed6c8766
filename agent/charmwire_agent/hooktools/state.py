"""state-get, state-set and state-delete: strings that the controller keeps for one unit."""

from charmwire import values
from charmwire.errors import NotFound, TooLarge
from charmwire.names import quote
from charmwire.v1.records_pb2 import UnitState
from charmwire_agent.hooktools.context import HookContext, HookResult, Part
from charmwire_agent.hooktools.tool import Call, Toolbox
from charmwire_host.hookargs import output, pairs
from charmwire_host.hookargs.flags import Flag, Spec

toolbox = Toolbox()

MAX_KEY_BYTES = 256
MAX_VALUE_BYTES = 64 * 2**10

GET = Spec(
    "state-get",
    "[KEY|-]",
    "Print the unit's stored state, or one value of it.",
    (Flag("strict", "Fail if the key is missing."), *output.FORMATS),
)
SET = Spec("state-set", "[KEY=VALUE ...]", "Store values for the unit when the hook succeeds.", (pairs.FILE,))
DELETE = Spec("state-delete", "KEY", "Delete a stored value when the hook succeeds.")


class StoredState(Part):
    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        self._stored = dict((hook.state.get(UnitState, hook.unit.name) or UnitState()).values)
        self.values = dict(self._stored)

    def finish(self, result: HookResult) -> None:
        result.writes.state.update({key: text for key, text in self.values.items() if self._stored.get(key) != text})
        result.writes.state_deleted.extend(sorted(self._stored.keys() - self.values.keys()))


@toolbox.in_hook(GET)
async def state_get(hook: HookContext, call: Call) -> object:
    (key,) = call.args.operands(optional=1)
    stored = hook.part(StoredState).values
    if key in ("", "-"):
        return dict(stored) or None
    if key not in stored and call.args.on("strict"):
        raise NotFound(f"{quote(key)} not found")
    return stored.get(key, "")


@toolbox.in_hook(SET)
async def state_set(hook: HookContext, call: Call) -> None:
    new = pairs.from_arguments(call.args, call.files)
    for key, value in new.items():
        if len(key.encode()) > MAX_KEY_BYTES:
            raise TooLarge(f"cannot store {quote(key)}: a key may have at most {MAX_KEY_BYTES} bytes")
        if len(value.encode()) > MAX_VALUE_BYTES:
            raise TooLarge(f"cannot store {quote(key)}: a value may have at most {MAX_VALUE_BYTES >> 10} KiB")
    stored = hook.part(StoredState).values
    pairs.check_size("the unit's state", stored | new)
    stored.update(new)


@toolbox.in_hook(DELETE)
async def state_delete(hook: HookContext, call: Call) -> None:
    (key,) = call.args.operands("key")
    hook.part(StoredState).values.pop(values.text(key), None)
