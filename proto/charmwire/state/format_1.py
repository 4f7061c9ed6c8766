"""How format 1 named and spelled records: for the migration, and for agents that have yet to upgrade themselves.

Such an agent goes on running hooks, and would repeat them if it could not read what its units have already seen.
"""

from google.protobuf.message import Message

from charmwire import names
from charmwire.state.snapshot import copy
from charmwire.v1.steps_pb2 import ConfigVersion, Progress, Step

# Format 1's names for tables, and today's.
RENAMED_TABLES = {
    "Seat": "ControllerMember",
    "Told": "SeenRemoteUnit",
    "Change": "ModelChange",
    "Gone": "Tombstone",
    "Attachment": "DebuggerSession",
    "StandingValues": "EndpointDefaults",
    "Overtakes": "OutOfBandWrites",
}
_OLD_NAMES = {new: old for old, new in RENAMED_TABLES.items()}


def table_name(table: type[Message]) -> str:
    return _OLD_NAMES.get(table.__name__, table.__name__)


def upgrade_step(step: Step) -> None:
    """Move a config-changed step's packed digest, if it has one, into `config`."""
    if step.kind == Step.CONFIG_CHANGED and step.digest:
        step.config.CopyFrom(_unpack(step.digest))
        step.ClearField("digest")


def upgrade_progress(progress: Progress) -> None:
    """Unpack `config_digest`, and the steps that the record holds."""
    seen = _unpack(progress.config_digest)
    progress.address = seen.address
    if seen.digest:
        progress.config.CopyFrom(seen)
    else:
        progress.upgraded_since_config = progress.started
    progress.ClearField("config_digest")
    for step in (progress.running.step, progress.unfinished, progress.pause.step, progress.pause.run.step):
        upgrade_step(step)


def downgraded(record: Message) -> Message:
    """The record with the fields that a format 1 agent chooses its hooks by."""
    if not isinstance(record, Progress):
        return record
    old = copy(record)
    old.config_digest = pack(record.config if record.HasField("config") else ConfigVersion(address=record.address))
    return old


def pack(config: ConfigVersion) -> str:
    """The version as "DIGEST[+GRANTS]@ADDRESS"."""
    grants = f"+{config.grants}" if config.grants else ""
    return f"{config.digest}{grants}@{config.address}"


def _unpack(packed: str) -> ConfigVersion:
    config, _, address = packed.partition("@")
    digest, _, grants = config.partition("+")
    return ConfigVersion(digest=digest, grants=int(grants) if names.is_number(grants) else 0, address=address)
