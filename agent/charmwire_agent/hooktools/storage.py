"""storage-list, storage-get, storage-add and resource-get."""

import collections
import re

from charmwire import names
from charmwire.errors import InvalidInput, NotFound, Refused
from charmwire.state import queries, tables
from charmwire_agent.hooktools.context import HookContext, HookResult, Toolbox, ToolCall, ToolState
from charmwire_host.hookargs import output
from charmwire_host.hookargs.flags import Flag, Spec, invalid_value

toolbox = Toolbox()

MAX_ADDED = 100

LIST = Spec("storage-list", "[NAME]", "List the unit's attached storage instances.", output.FORMATS)
GET = Spec(
    "storage-get",
    "[kind|location]",
    "Print a storage instance's attributes, or one of them.",
    (Flag("s", "The instance. By default, the hook's.", ""), *output.FORMATS),
)
ADD = Spec("storage-add", "NAME[=COUNT] ...", "Ask for more storage instances when the hook succeeds.")
RESOURCE_GET = Spec("resource-get", "NAME", "Fetch a resource and print its path.")


class AddedStorage(ToolState):
    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        self.counts: collections.Counter[str] = collections.Counter()

    def finish(self, result: HookResult) -> None:
        result.writes.add_storage.update(self.counts)


def _attached(hook: HookContext) -> list[str]:
    """The instances that the charm has been told of, and the one that this hook is about."""
    told = queries.progress(hook.state, hook.unit).attached_storage
    return sorted({*told, hook.step.storage} - {""}, key=names.natural)


def _store_of(instance: str) -> str:
    return instance.partition("/")[0]


@toolbox.in_hook(LIST)
async def storage_list(hook: HookContext, call: ToolCall) -> list[str]:
    (name,) = call.args.operands(optional=1)
    return [instance for instance in _attached(hook) if name in ("", _store_of(instance))]


@toolbox.in_hook(GET, defaults=lambda hook: {"s": hook.step.storage})
async def storage_get(hook: HookContext, call: ToolCall) -> object:
    (key,) = call.args.operands(optional=1)
    instance = call.args.text("s") or hook.step.storage
    if not instance:
        raise InvalidInput("no storage instance specified; name one with -s")
    if instance not in _attached(hook):
        raise invalid_value("-s", instance, "storage not found")
    declared = hook.charm.storage.get(_store_of(instance))
    attributes = {
        "kind": "block" if declared and declared.block else "filesystem",
        "location": str(hook.runner.storage_location(instance)),
    }
    if key and key not in attributes:
        raise InvalidInput(f"invalid storage attribute {names.quote(key)}; choose from kind, location")
    return attributes[key] if key else attributes


@toolbox.in_hook(ADD)
async def storage_add(hook: HookContext, call: ToolCall) -> None:
    if not call.args.words:
        raise InvalidInput("no storage specified")
    added = hook.tool_state(AddedStorage)
    counts = added.counts.copy()
    for word in call.args.words:
        match = re.fullmatch(r"([^=]+)(?:=([1-9][0-9]{0,8}))?", word)
        if not match:
            raise InvalidInput(f"invalid storage request {names.quote(word)}: write it like data or data=2")
        if match[1] not in list(hook.charm.storage):
            raise names.not_found("storage", match[1], hook.charm.storage)
        counts[match[1]] += int(match[2] or 1)
    held = collections.Counter(_store_of(each.name) for each in hook.state.find(tables.STORAGE_OF_UNIT, hook.unit.name))
    for name, count in counts.items():
        declared = hook.charm.storage[name]
        if declared.HasField("maximum") and held[name] + count > declared.maximum:
            raise Refused(f"cannot add {count} of storage {name}: the charm allows {declared.maximum} in all")
        if count > MAX_ADDED:
            raise Refused(f"cannot add {count} of storage {name}: a hook may add at most {MAX_ADDED}")
    added.counts = counts


@toolbox.in_hook(RESOURCE_GET)
async def resource_get(hook: HookContext, call: ToolCall) -> str:
    (name,) = call.args.operands("resource name")
    if name not in list(hook.charm.resources):
        raise names.not_found("resource", name, hook.charm.resources)
    if name not in hook.step.charm.resources:
        application = names.application_of(hook.unit.name)
        raise NotFound(f"resource {name} not found: attach a file with `ctl attach-resource {application} {name}=FILE`")
    # No newline follows: charmhelpers would not strip it.
    return str(await hook.runner.fetch_resource(name))
