"""What removals say, and the relation context of a command."""

import pytest

from charmwire.errors import NotFound, Refused
from charmwire.v1.operator_pb2 import EnqueueRequest, RelationRequest, RemoveRequest
from charmwire_controller.model import lookup, removal, tasks


def test_a_dry_run_lists_what_would_go_and_changes_nothing(related):
    def preview(txn, remove, request):
        notes = remove(txn, request).notes
        assert not txn.changes and not txn.events
        return [note.removeprefix("will remove ") for note in notes]

    assert related.do(preview, removal.remove_applications, RemoveRequest(names=["db"], dry_run=True)) == [
        "application db",
        "unit db/0",
        "relation web:sql db:sql",
    ]
    request = RelationRequest(endpoints=["db", "web"], dry_run=True)
    assert related.do(preview, removal.remove_relation, request) == ["relation web:sql db:sql"]
    with pytest.raises(Refused, match="it hosts db/0"):
        related.do(preview, removal.remove_machines, RemoveRequest(names=["0"], dry_run=True))


def test_a_removal_that_adds_force_says_so(related):
    notes = [related.do(removal.remove_units, RemoveRequest(names=["db/0"], force=bool(n))).notes for n in range(3)]
    joined = "unit db/0 is already being removed"
    assert list(map(list, notes)) == [[], [f"{joined}; from now on by force"], [joined]]


def test_a_removed_name_is_not_taken_for_a_misspelling(related):
    related.do(removal.remove_applications, RemoveRequest(names=["db"]))
    related.settle()
    for find, name in ((lookup.application, "db"), (lookup.unit, "db/0")):
        with pytest.raises(NotFound, match="not found: it has been removed"):
            find(related.state, name)


@pytest.mark.parametrize(
    ("fields", "remote_unit", "refusal"),
    [
        ({}, "db/0", ""),
        ({"remote_application": "db"}, "", ""),
        ({"force_remote_unit": True}, "", ""),
        ({"remote_unit": "db/7", "force_remote_unit": True}, "db/7", ""),
        ({"remote_unit": "db/7"}, None, "has db/0; pass --force-remote-unit"),
        ({"remote_application": "cache"}, None, 'is with db, not "cache"'),
    ],
)
def test_the_remote_unit_of_a_command(related, fields, remote_unit, refusal):
    reply = related.do(tasks.enqueue, EnqueueRequest(units=["web/0"], command="true", relation="0", **fields))
    assert [task.remote_unit for task in reply.tasks] == ([] if refusal else [remote_unit])
    assert refusal in "".join(reply.refusals)
