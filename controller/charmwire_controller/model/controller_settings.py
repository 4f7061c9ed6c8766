"""What the controller's owner has decided for all models: their defaults, and whether charms may reach the host."""

from collections.abc import Iterator, Mapping, MutableMapping, Sequence

from charmwire import machine_kinds, names, settings
from charmwire.errors import InvalidInput, PermissionDenied, Reason
from charmwire.state.snapshot import State, copy
from charmwire.v1.common_pb2 import Notes, Value
from charmwire.v1.controller_pb2 import ConfigureControllerRequest, ControllerSettings
from charmwire.v1.records_pb2 import ControllerRun, Machine, Model, ModelName
from charmwire_controller.db.txn import Txn


def get(shared: State) -> ControllerSettings:
    return shared.get(ControllerSettings, "settings") or ControllerSettings()


def allows_host(shared: State) -> bool:
    return not get(shared).forbid_host


def require_host(shared: State, attempt: str) -> None:
    if not allows_host(shared):
        raise PermissionDenied(
            f"cannot {attempt}: this controller's owner keeps charms off its host", Reason.HOST_FORBIDDEN
        )


def configure(shared: Txn, request: ConfigureControllerRequest) -> Notes:
    draft = copy(get(shared))
    change(shared, draft.model_defaults, request.set, request.reset, {})
    if request.HasField("allow_host"):
        draft.forbid_host = not request.allow_host
    shared.put(draft)
    unsafe = [name for name, value in draft.model_defaults.items() if _needs_host(name, value)]
    if draft.forbid_host and unsafe:
        raise InvalidInput(
            f"cannot forbid host while new models are given {min(unsafe)}", Reason.DEFAULT_NEEDS_HOST, key=min(unsafe)
        )
    return Notes(notes=_still_on_host(shared) if request.HasField("allow_host") and draft.forbid_host else ())


def change(
    shared: State,
    chosen: MutableMapping[str, Value],
    given: Mapping[str, Value],
    reset: Sequence[str],
    defaults: Mapping[str, Value],
) -> None:
    """Set and reset model settings in a draft's map. One that is reset takes its value in `defaults`, if it has one."""
    for name in reset:
        if name not in settings.SETTINGS:
            raise names.not_found("model setting", name, settings.SETTINGS)
        if name in given:
            raise InvalidInput(f"cannot both set and reset {name}; do one of them")
        chosen.pop(name, None)
        if name in defaults:
            chosen[name].CopyFrom(defaults[name])
    for name, value in given.items():
        chosen[name].CopyFrom(settings.convert(name, value))
        if _needs_host(name, chosen[name]):
            require_host(shared, f"set {name} to {names.quote(chosen[name].text)}")
        if name == "default-machine":
            check_kind(shared, chosen[name].text)


def check_kind(shared: State, kind: str) -> str:
    if kind not in (kinds := placeable_kinds(shared)):
        raise InvalidInput(f"{names.quote(kind)} is not a kind of machine; use one of {', '.join(kinds)}")
    return kind


def placeable_kinds(shared: State) -> list[str]:
    """The kinds of machine that a controller can be asked to make."""
    added = {kind: info.traits for run in shared.all(ControllerRun) for kind, info in sorted(run.providers.items())}
    return [kind for kind, traits in (machine_kinds.BUILT_IN | added).items() if not traits.manual]


def _needs_host(name: str, value: Value) -> bool:
    """A shared folder counts, since one such as the owner's home gives a charm all that a host machine does."""
    if name == "shared-folders":
        return bool(value.text)
    return (name, value.text) == ("default-machine", machine_kinds.HOST)


def _still_on_host(shared: Txn) -> Iterator[str]:
    for each in sorted(shared.all(ModelName), key=lambda each: each.name):
        state = shared.change.partition(each.uuid)
        if found := [machine.name for machine in state.all(Machine) if machine.provider == machine_kinds.HOST]:
            yield f"model {each.name} keeps its host machines until they are removed: {names.listing(found)}"
        if settings.text(state.get(Model, "model") or Model(), "shared-folders"):
            yield f"model {each.name} no longer gets its shared-folders"
