"""The controller's errors and replies as ctl shows them, with its advice added."""

import contextlib

import pytest

from charmwire_cli import advice


@contextlib.contextmanager
def raises(kind, match):
    """Like `pytest.raises`, but the pattern is for the message with its advice."""
    with pytest.raises(kind) as caught:
        yield
    advice.add_to(caught.value)
    caught.match(match)


def added_to(reply):
    advice.add_to(reply)
    return reply
