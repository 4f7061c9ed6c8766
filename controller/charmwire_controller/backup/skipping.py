"""Moving a restored model's numbers ahead, so that nothing from after the backup passes for something new.

A version and every note of having seen it move by the same amount, so no hook becomes due.
"""

import dataclasses

from charmwire.v1.records_pb2 import Application, Bag, Counter, LeaderSettings, Leadership
from charmwire.v1.secrets_pb2 import Secret
from charmwire.v1.steps_pb2 import Progress, Scope, SeenRemoteUnit, Step
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import bookkeeping

_NAME_STEP = 1000
# Faster than any one record can change.
_VERSIONS_A_SECOND = 1000
_NAMED_COUNTERS = ("machine", "relation", "storage", "task", "gate", "change")
_VERSIONED_STEPS = (Step.RELATION_CHANGED, Step.LEADER_ELECTED, Step.LEADER_SETTINGS_CHANGED)


@dataclasses.dataclass(frozen=True)
class Skip:
    # For the numbers that people type: of units, machines, relations, storage, tasks and secrets' revisions.
    names: int
    # For ids, attempts, epochs and versions.
    versions: int

    @classmethod
    def after(cls, seconds: float, highest_name: int) -> "Skip":
        """Past the highest number that is seen in use, and past an earlier restore of the same backup."""
        return cls((highest_name // _NAME_STEP + 1) * _NAME_STEP, int((max(seconds, 0) + 1000) * _VERSIONS_A_SECOND))

    def version(self, number: int) -> int:
        """0 stands for "never", and stays."""
        return number and number + self.versions


def skip_ahead(txn: Txn, skip: Skip) -> None:
    _skip_names(txn, skip)
    for table, field in (
        (Bag, "version"),
        (SeenRemoteUnit, "version"),
        (Scope, "application_version"),
        (Leadership, "epoch"),
        (LeaderSettings, "version"),
    ):
        for record in txn.all(table):
            with txn.edit(record) as draft:
                setattr(draft, field, skip.version(getattr(record, field)))
    for progress in txn.all(Progress):
        with txn.edit(progress) as moved:
            _skip_progress(moved, skip)


def _skip_names(txn: Txn, skip: Skip) -> None:
    for counter, amount in {**dict.fromkeys(_NAMED_COUNTERS, skip.names), "id": skip.versions}.items():
        txn.put(Counter(name=counter, next=bookkeeping.peek_number(txn, counter) + amount))
    for application in txn.all(Application):
        with txn.edit(application) as moved_application:
            moved_application.next_unit += skip.names
    for gone in bookkeeping.gone(txn, "application"):
        with txn.edit(gone) as moved_gone:
            moved_gone.next_unit += skip.names
    for secret in txn.all(Secret):
        with txn.edit(secret) as moved_secret:
            moved_secret.highest += skip.names


def _skip_progress(progress: Progress, skip: Skip) -> None:
    progress.version += skip.versions  # And with it every later attempt.
    progress.leader_epoch = skip.version(progress.leader_epoch)
    if progress.HasField("leader_settings_version"):
        progress.leader_settings_version = skip.version(progress.leader_settings_version)
    for step in (progress.unfinished, progress.pause.step, progress.pause.run.step):
        if step.kind in _VERSIONED_STEPS:
            step.version = skip.version(step.version)
    if progress.pause.writes.leader_epoch:
        progress.pause.writes.leader_epoch += skip.versions
