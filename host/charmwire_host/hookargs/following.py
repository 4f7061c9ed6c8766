"""What `relation-get --wait` and `--follow` make of a stream of bags, which starts again after every outage."""

import hashlib

from charmwire import durations, names
from charmwire.errors import TimedOut
from charmwire.v1.relation_data_pb2 import BagValues
from charmwire_host.hookargs import output
from charmwire_host.hookargs.relations import Read

_DIGEST = 8
# Tries come more often than this during an outage. A stream may then be silent, with no bag to send.
_OUTAGE_SECONDS = 1.5


class Follower:
    def __init__(self, read: Read, form: str, bookmark: bytes = b"") -> None:
        self.read, self._form = read, form
        # --wait has its value.
        self.done = False
        # When the stream last failed, unless it has brought a bag since.
        self.failed_at: float | None = None
        digests = [bookmark[start : start + _DIGEST] for start in range(0, len(bookmark), _DIGEST)]
        self._printed = dict(zip(digests[::2], digests[1::2], strict=False))

    @property
    def bookmark(self) -> bytes:
        """What has been printed, for a follower that takes over from this one."""
        return b"".join(bag + content for bag, content in self._printed.items())

    def take(self, bag: BagValues) -> str:
        """The text to print: none unless the value is news. A value that was never set is not."""
        self.failed_at = None
        value = self.read.pick(bag.values)
        name, content = _digest(f"{bag.relation}/{bag.owner}"), _digest(output.render(value, "json"))
        if content == self._printed.get(name) or (not value and name not in self._printed):
            return ""
        self._printed[name] = content
        text = output.render(value, self._form)
        if self.read.wait:
            self.done = True
            return text
        if self._form == "json":
            return text
        # A deleted key is an empty line, so that a shell's `while read` loop sees it go.
        return (text or "\n") if self.read.key and self._form == "smart" else f"---\n{text}"

    def time_is_up(self, timeout: float, now: float) -> None:
        """Raise, unless following for that long is all that was asked."""
        outage = self.failed_at is not None and now - self.failed_at < _OUTAGE_SECONDS
        if self.read.wait or outage:
            why = "the controller does not answer" if outage else "it is not set"
            waiting = f"waiting for {names.quote(self.read.key)}" if self.read.wait else "following the relation"
            raise TimedOut(f"timed out after {durations.describe(timeout)} {waiting}: {why}")


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=_DIGEST).digest()
