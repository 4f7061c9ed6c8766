"""A command's notes for the operator, some of which are hints that a client can add its advice to."""

from collections.abc import Sequence
from typing import TypedDict

from charmwire.v1.common_pb2 import Hint

Note = str | Hint


class _Fields(TypedDict):
    notes: list[str]
    hints: list[Hint]


def note_fields(notes: Sequence[Note]) -> _Fields:
    """The `notes` and `hints` of a reply. A hint's text is among the notes, for clients that know no hints."""
    return {
        "notes": [note.text if isinstance(note, Hint) else note for note in notes],
        "hints": [note for note in notes if isinstance(note, Hint)],
    }
