"""The relation tools' arguments, the out-of-band requests that they stand for, and what --wait and --follow print."""

import dataclasses
import hashlib
from collections.abc import Mapping

from charmwire import conditions, durations, limits, names, values
from charmwire.errors import InvalidInput, TimedOut
from charmwire.v1.relation_data_pb2 import (
    Actor,
    BagValues,
    GetBagRequest,
    ListRelationsReply,
    ListRelationsRequest,
    SetBagRequest,
)
from charmwire.v1.ties_pb2 import Condition
from charmwire_host.hookargs import output, pairs
from charmwire_host.hookargs.flags import Arguments, Flag, Spec, invalid_value

DEFAULT_TIMEOUT = 60
_DIGEST = 8
# Tries come more often than this during an outage. A stream may then be silent, with no bag to send.
_OUTAGE_SECONDS = 1.5

RELATION = Flag("r relation", "The relation: 7, db:7, or an endpoint that has only one. By default, the hook's.", "")
TIMEOUT = Flag(
    "timeout", "Out of band, how long to keep trying through an outage; 0 for no end.", f"{DEFAULT_TIMEOUT}s"
)

GET = Spec(
    "relation-get",
    "[KEY|-] [UNIT|APPLICATION]",
    "Print a relation's data: one value, or with - the whole bag.",
    (
        RELATION,
        Flag("app", "Read an application's bag."),
        Flag("wait", "Wait until KEY is set. Not inside a hook."),
        Flag("follow", "Print the data now and after each change. Not inside a hook."),
        Flag("timeout", "How long to wait or follow (by default, for ever) or to try through an outage (60s).", ""),
        *output.FORMATS,
    ),
    "With no name it reads the other side's data.",
)
SET = Spec(
    "relation-set",
    "[KEY=VALUE ...]",
    "Merge values into the unit's bag. An empty value deletes its key.",
    (
        RELATION,
        Flag("app", "Write the application's bag. Only the leader may."),
        Flag("all", "Write to every relation of the endpoint that -r names, present and future."),
        Flag("expect", "Write only if the bag holds this KEY=VALUE; KEY= expects it unset. May be repeated.", ""),
        Flag(
            "while",
            "Keep the values in the bag only while this holds: tcp:[HOST:]PORT, http://[HOST][:PORT]/PATH, "
            "https://..., service:NAME, pid:N, exec:COMMAND or agent.",
            "",
        ),
        Flag("ttl", "Keep the values in the bag only for this long after each repetition of the call.", ""),
        Flag("interval", "With --while, the time between probes. By default 1.5s, and 200ms while withdrawn.", ""),
        Flag("failures", "With --while, how many probes in a row must fail to withdraw the values. By default 3.", ""),
        pairs.FILE,
        TIMEOUT,
        output.IGNORED_FORMAT,
    ),
    "A hook's writes appear when it succeeds. Out of band, a write is stored when the call returns.",
)
IDS = Spec("relation-ids", "[ENDPOINT]", "List the ids of an endpoint's relations.", (TIMEOUT, *output.FORMATS))
LIST = Spec(
    "relation-list",
    "",
    "List the units on a relation's other side.",
    (RELATION, Flag("app", "Print the other side's application instead."), TIMEOUT, *output.FORMATS),
)


def reference(arguments: Arguments) -> str:
    """What -r says: an id, an endpoint, or "" if it is absent. All up to the last colon is ignored."""
    text = arguments.text("relation")
    tail = text.rpartition(":")[2]
    if is_id(tail):
        return str(int(tail))
    if text and not names.is_valid("endpoint", text):
        raise invalid_value("-r", text, "invalid relation id; write it like 7, db:7 or db")
    return text


def is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def timeout(arguments: Arguments) -> float | None:
    """How many seconds the tool may take, or None for no end."""
    if "timeout" in arguments.given:
        return arguments.seconds("timeout") or None
    return None if arguments.on("wait") or arguments.on("follow") else DEFAULT_TIMEOUT


@dataclasses.dataclass(frozen=True)
class Read:
    """One relation-get."""

    relation: str
    # Empty for the whole bag.
    key: str
    owner: str
    application: bool
    wait: bool
    follow: bool

    @classmethod
    def parse(cls, arguments: Arguments) -> "Read":
        key, owner = map(values.text, arguments.operands(optional=2))
        key = "" if key == "-" else key
        application, wait, follow = arguments.on("app"), arguments.on("wait"), arguments.on("follow")
        if owner and not (names.is_valid("unit", owner) or names.is_valid("application", owner)):
            raise InvalidInput(f"invalid unit or application name {names.quote(owner)}")
        if owner and not application and not names.is_unit(owner):
            raise InvalidInput(f"expected unit name, got application name {names.quote(owner)}; add --app for its bag")
        if wait and follow:
            raise InvalidInput("cannot use --wait with --follow, which waits too; choose one")
        if wait and not key:
            raise InvalidInput("--wait needs the key to wait for")
        owner = names.application_of(owner) if application else owner
        return cls(reference(arguments), key, owner, application, wait, follow)

    def request(self, actor: Actor) -> GetBagRequest:
        return GetBagRequest(
            actor=actor, relation=self.relation, owner=self.owner, application=self.application, key=self.key
        )

    def pick(self, bag: Mapping[str, str]) -> str | dict[str, str] | None:
        return bag.get(self.key) if self.key else dict(bag)


def write(arguments: Arguments, files: Mapping[str, bytes], relation: str = "", endpoint: str = "") -> SetBagRequest:
    """One relation-set, without its actor. The relation and its endpoint stand in for an absent -r."""
    target = reference(arguments) or (endpoint if arguments.on("all") else relation)
    expect = pairs.from_words(arguments.given.get("expect", ()))
    new = pairs.from_arguments(arguments, files)
    limits.check_map_size("the relation data", new)
    application, condition = arguments.on("app"), _condition(arguments)
    if condition:
        conditions.check_write(condition, new, application)
    return SetBagRequest(
        relation=target,
        application=application,
        all=arguments.on("all"),
        values=new,
        expect=expect,
        condition=condition,
    )


def _condition(arguments: Arguments) -> Condition | None:
    given = arguments.given
    if len(given.get("while", ())) > 1:
        raise InvalidInput("cannot take several conditions; use one --while exec:COMMAND that checks them all")
    if "failures" in given and not is_id(arguments.text("failures")):
        raise invalid_value("--failures", arguments.text("failures"), "give a whole number")
    return conditions.make(
        values.text(arguments.text("while")) if "while" in given else None,
        arguments.seconds("ttl") if "ttl" in given else None,
        arguments.seconds("interval") if "interval" in given else None,
        int(arguments.text("failures")) if "failures" in given else None,
    )


def ids_request(arguments: Arguments, actor: Actor, endpoint: str = "") -> ListRelationsRequest:
    return ListRelationsRequest(actor=actor, endpoint=values.text(arguments.operands(optional=1)[0]) or endpoint)


def ids(reply: ListRelationsReply) -> list[str]:
    return sorted(f"{relation.endpoint}:{relation.id}" for relation in reply.relations)


def members_request(arguments: Arguments, actor: Actor, relation: str = "") -> ListRelationsRequest:
    arguments.operands()
    return ListRelationsRequest(actor=actor, relation=reference(arguments) or relation)


def members(arguments: Arguments, reply: ListRelationsReply) -> str | list[str]:
    (relation,) = reply.relations
    return relation.remote_application if arguments.on("app") else sorted(relation.remote_units)


class BagFollower:
    """What `relation-get --wait` and `--follow` print of a stream of bags, which starts again after every outage."""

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
