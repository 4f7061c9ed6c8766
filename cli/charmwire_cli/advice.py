"""What to type next: ctl's advice for each reason that the controller gives with an error or a hint."""

import functools
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from charmwire.errors import CharmwireError, Reason

if TYPE_CHECKING:
    from charmwire.client.connection import Connection

# `text` is what the controller said, `force` is the flag if the fact `required` is true, and the rest are facts.
# Of several clauses, one whose facts were not given is left out.
ADVICE: dict[str, str | tuple[str, ...]] = {
    # Models, applications and machines.
    Reason.NO_MODELS: "{text}; make one with `ctl add-model NAME`",
    Reason.MODEL_DESTROYED: "{text}; choose from {models} with -m or `ctl switch`",
    Reason.MODEL_HAS_STORAGE: "{text}; pass --destroy-storage to delete it, or --release-storage to leave it on disk",
    Reason.APPLICATION_EXISTS: "{text}; give the new one another name, or use `ctl refresh` or `ctl add-unit`",
    Reason.NO_UNITS: "{text}; run `ctl add-unit {application}`",
    Reason.NEVER_EXISTED: "{text}; `ctl status` shows what there is",
    Reason.TOO_MANY_PLACEMENTS: "{text}; pass -n {placements}",
    Reason.NO_IMAGE: (
        "{text}; import one with `ctl add-image {base} --from FILE`",
        ", or ask for another, as with --base {instead}",
    ),
    Reason.TOO_MANY_MACHINES: "{text}; add fewer, or share machines with --to",
    Reason.MACHINE_HAS_UNITS: "{text}; remove those units first, or pass --force",
    Reason.MACHINE_HAS_CONTROLLER: (
        "{text}; move that with `ctl enable-ha --replace {controller} --to MACHINE`, or pass --force"
    ),
    Reason.MACHINE_DISCONNECTED: "{text}; see `ctl status`",
    Reason.UNIT_DISCONNECTED: "{text}; see `ctl why {unit}`",
    Reason.AGENT_LOST: "{text}, see 'ctl why {unit}'",
    # Confinement.
    Reason.CANNOT_CONFINE: (
        "{text}; to run charms unconfined, use `--to host`, `ctl model-config default-machine=host` "
        "or `ctl bootstrap --default-machine host`"
    ),
    Reason.NEEDS_REAL_MACHINE: (
        "{text}; `ctl add-unit {application} --to lxd` (or, as root, `--to container`) gives it a real machine, "
        "and `ctl remove-unit {unit} --force` removes this one"
    ),
    Reason.HOST_FORBIDDEN: "{text}; use another kind of machine, or ask for `ctl controller-config allow-host=true`",
    Reason.BUNDLE_WANTS_HOST: "{text}; pass --allow-host if you trust it with this host",
    Reason.DEFAULT_NEEDS_HOST: "{text}; first run `ctl model-defaults --reset {key}`",
    # Relations.
    Reason.RELATION_IN_THE_WAY: "{text}; first run `ctl remove-relation {relation}`",
    Reason.OFFER_NOT_FOUND: "{text}; `ctl find-offers` lists those that you may see",
    Reason.OFFER_IN_USE: "{text}; remove the relations first, or end them with `ctl remove-offer {offer} --force`",
    Reason.CANNOT_CONSUME: "{text}; an admin of the offer can run `ctl grant {user} consume {url}`",
    Reason.SAAS_IN_THE_WAY: "{text}; `ctl remove-saas {saas}` removes it",
    Reason.RELATION_NOT_FOUND: "{text}",  # It already lists the unit's relations.
    Reason.NOT_RELATED: "{text}; `ctl status --relations` lists them all",
    Reason.MORE_REMOTE_UNITS: "{endpoint}: `ctl show-relation {relation}` shows all {units} units' data",
    # Refresh and rollback.
    Reason.OTHER_CHARM: "{text}; to change its charm, run `ctl refresh {application} --switch CHARM`",
    Reason.REVISION_NOT_HELD: (
        "{text}; give its files with `ctl refresh {application} --path CHARM --revision {revision}`"
    ),
    Reason.BATCH_UNUSED: "--batch has no effect, since no charm, resource or option changes",
    Reason.OPTION_DROPPED: "{text}; `ctl rollback` brings back both",
    Reason.CHANGE_NOT_UNDOABLE: "{text}; give the earlier bundle to `ctl apply BUNDLE --prune`",
    Reason.ALREADY_ROLLED_BACK: (
        "{text}; `ctl rollback --to {change}` undoes it",
        ", and `ctl rollback --to {earlier}` goes further back",
    ),
    # Storage.
    Reason.STORAGE_NEVER_EXISTED: "{text}; `ctl storage` shows what there is",
    Reason.STORAGE_COUNT_TOO_HIGH: "{text}; pass --storage {storage}={most}, or say so in the bundle",
    Reason.STORAGE_FOR_NEW_UNITS: "{text}; `ctl add-storage UNIT {storage}` adds to the others",
    Reason.STORAGE_LEFT_BEHIND: "{text}, which stays detached; units added with --reuse-storage take it again",
    Reason.STORAGE_IN_THE_WAY: (
        "{text}; first run `ctl detach-storage {storage}{force}`",
        ", and likewise for {more} more",
        ", which keeps the files",
    ),
    Reason.STORAGE_TAKEN: "{text}; first run `ctl detach-storage {storage}{force}`",
    Reason.STORAGE_REQUIRED: "{text}; to leave the unit without it, run `ctl detach-storage {storage} --force`",
    Reason.STORAGE_ATTACHED: "{text}; first run `ctl detach-storage {storage}{force}`, or pass --force",
    # Hooks, breakpoints and tasks.
    Reason.HOOK_FAILED: "`ctl resolved {unit}` retries now; with --no-retry it skips the hook",
    Reason.UNIT_PAUSED: "`ctl continue {unit}` lets it go on",
    Reason.UNIT_NOT_AT_HOOK: "{text}; `ctl why {unit}` says what it is doing",
    Reason.NOTHING_TO_RERUN: "{text}; continue without --rerun",
    Reason.BREAKPOINT_NOT_FOUND: "{text}; `ctl breakpoints` lists them",
    Reason.TEARDOWN_AGENT_LOST: "{text}; --force removes it without",
    Reason.TEARDOWN_PAUSED: "`ctl continue {unit}`",
    Reason.TEARDOWN_FAILED: "{text}; `ctl resolved --no-retry {unit}` skips it",
    Reason.TASK_NOT_FOUND: "{text}; `ctl operations` lists those that are kept",
    Reason.TOO_MANY_TASKS: "{text}; see `ctl operations`",
    Reason.INVALID_CURSOR: "{text}: take one from `ctl events --format json`",
    # Restores.
    Reason.RESTORE_HOLD: "{text}; see `ctl show-drift`, then run `ctl continue --all`",
    Reason.GATE_IS_RESTORE_HOLD: "{text}; `ctl continue --all` ends that",
    Reason.NEWER_KEPT: "{text}; `ctl continue --all --delete-newer -m {model}` deletes that",
    Reason.DELETE_NEWER_NEEDS_ALL: "{text}; use --delete-newer with --all",
    Reason.AGENT_WOULD_DELETE: "{text}; run `ctl upgrade` first, or pass --delete-newer",
    # Secrets and users.
    Reason.SECRET_EXISTS: "{text}; change it with update-secret",
    Reason.ROTATION_WITH_CHANGES: (
        "cannot combine --rotate-now with other changes: the secret's charm makes the new content"
    ),
    Reason.USER_EXISTS: "{text}; `ctl remove-user {user}` frees the name",
    Reason.NO_ACCESS: "{text}; ask a model's admin for `ctl grant {user} read MODEL`",
    Reason.NEEDS_ACCESS: "{text}; ask one of its admins for `ctl grant {user} {level} {model}`",
    Reason.SUPERUSER_ONLY: "{text}; ask one to do it",
    # Controllers and their store.
    Reason.NO_QUORUM: "{text} (`ctl doctor` says what to do)",
    Reason.STORE_FULL: "{text} (for a private one, with `ctl controller-config etcd-quota=SIZE`)",
    Reason.STORE_FULL_UNMAINTAINED: (
        "{text} (`ctl controller-config etcd-maintenance=true` leaves the first three to the controller, "
        "from its next start)"
    ),
    Reason.STORE_EMBEDDED: (
        "{text}; move to etcd with "
        "`ctl create-backup --filename F`, `ctl stop`, then `ctl bootstrap --restore F --store etcd`"
    ),
    Reason.LOOPBACK_ONLY: (
        "{text}; move to an address with "
        "`ctl create-backup --filename F`, `ctl stop`, then `ctl bootstrap --restore F --listen ADDRESS`"
    ),
    Reason.NO_CONTROLLER_HERE: "{text}; name machines with --to, or run it there",
    Reason.TOO_FEW_CONTROLLERS: "{text}; `ctl show-controller` shows which are down, and those must go first",
    Reason.ENOUGH_CONTROLLERS: "{text}; --replace moves one",
    Reason.WRONG_MACHINE_COUNT: "cannot have three controllers: --to must name {missing} more, and names {named}",
    Reason.MACHINE_NOT_REMOTE: (
        "{text}; leave --to out, or add another host with `ctl add-machine ssh:USER@HOST` or `--join`"
    ),
}


def attach(connection: "Connection") -> "Connection":
    """Have the connection add ctl's advice to each of the controller's errors and replies."""
    connection.on_receive = add_to
    return connection


def add_to(received: Any) -> None:
    """Put the advice into an error's message, or into the texts of a reply that its hints are about."""
    if isinstance(received, CharmwireError):
        received.args = (render(str(received), received.reason, received.facts),)
    elif descriptor := getattr(received, "DESCRIPTOR", None):  # A health check's reply is bytes.
        if "hints" in descriptor.fields_by_name and received.hints:
            _render_hints(received)
        for field in _fields_with_hints(descriptor):
            value = getattr(received, field.name)
            for each in (value,) if hasattr(value, "DESCRIPTOR") else value:
                add_to(each)


def render(text: str, reason: str, facts: Mapping[str, str]) -> str:
    """The controller's text with the advice for its reason. A reason that this ctl does not know adds nothing."""
    values = {**facts, "text": text, "force": " --force" if facts.get("required") == "true" else ""}
    advice = ADVICE.get(reason, "{text}")
    clauses = [advice] if isinstance(advice, str) else advice
    given = [clause for clause in clauses if values.keys() >= set(re.findall(r"{(\w+)}", clause))]
    return "".join(given).format_map(values) if clauses[0] in given else text


def _render_hints(message: Any) -> None:
    advised = {hint.text: render(hint.text, hint.reason, hint.facts) for hint in message.hints}
    # In one pass and the longest first, since one hint's text can begin another's.
    pattern = re.compile("|".join(map(re.escape, sorted(advised, key=len, reverse=True))))
    for field, value in message.ListFields():
        if field.type == field.TYPE_STRING and not isinstance(value, str):
            value[:] = [pattern.sub(lambda found: advised[found[0]], each) for each in value]
        elif field.type == field.TYPE_STRING:
            setattr(message, field.name, pattern.sub(lambda found: advised[found[0]], value))


@functools.cache
def _fields_with_hints(descriptor: Any) -> list[Any]:
    """The fields under which a message of this type can have hints, so that a large reply is not walked whole."""

    def leads_to_hints(kind: Any, seen: set[Any]) -> bool:
        if kind is None or kind in seen or kind.GetOptions().map_entry:
            return False
        seen.add(kind)
        return "hints" in kind.fields_by_name or any(leads_to_hints(each.message_type, seen) for each in kind.fields)

    return [field for field in descriptor.fields if leads_to_hints(field.message_type, set())]
