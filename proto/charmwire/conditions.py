"""The conditions that relation data can be tied to: reading and describing them, and finding a write's tie."""

import dataclasses
import enum
import functools
import re
import urllib.parse
from collections.abc import Iterable, Mapping

from charmwire import durations, names
from charmwire.errors import InvalidInput
from charmwire.v1.events_pb2 import TieChanged
from charmwire.v1.reports_pb2 import TieStatus
from charmwire.v1.steps_pb2 import BagWrite
from charmwire.v1.ties_pb2 import Condition, Tie

MAX_LENGTH = 4096
MAX_FAILURES = 1000
MIN_INTERVAL = 0.05
MIN_TTL = 1.0
MAX_DURATION = 30 * 86400.0
# A tie is flapping while it has been withdrawn this often within FLAP_WINDOW seconds.
FLAP_COUNT = 5
FLAP_WINDOW = 60.0
# How long a flapping tie's condition must hold before its values return.
FLAP_HOLD = 10.0
# An observation that is older, as from a frozen agent or through an outage, publishes nothing.
FRESH = 3.0
# The `Condition.process` of a pid that no process had.
NO_PROCESS = "none"

# The controller writes these itself, when a unit enters a relation and when its address changes.
_ADDRESS_KEYS = frozenset({"ingress-address", "private-address", "egress-subnets"})
_FORMS = "tcp:[HOST:]PORT, http://[HOST][:PORT]/PATH, https://..., service:NAME, pid:N, exec:COMMAND or agent"
_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.?){0,64}+|[0-9a-f]*:[0-9a-f:.]+(?:%[\w.-]+)?", re.ASCII)
_SERVICE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9:_.@\\-]{0,254}")
_MAX_PID = 2**22
_LONGEST_SHOWN = 200


class Kind(enum.Enum):
    TCP = "tcp"
    HTTP = "http"
    HTTPS = "https"
    SERVICE = "service"
    PID = "pid"
    EXEC = "exec"
    AGENT = "agent"
    TTL = "ttl"


@dataclasses.dataclass(frozen=True)
class Check:
    """What a condition asks about."""

    kind: Kind
    # A service's name, a pid, a command, or a URL's path and query.
    subject: str = ""
    # Empty for the unit's address.
    host: str = ""
    port: int = 0


def parse(condition: Condition) -> Check:
    """Raises InvalidInput unless the condition and its options make sense together."""
    if condition.ttl and condition.check:
        raise InvalidInput("cannot use --ttl with --while; choose one")
    if not (condition.ttl or condition.check):
        raise InvalidInput(f"no condition specified; give --ttl, or --while with {_FORMS}")
    check = Check(Kind.TTL) if condition.ttl else _parse_check(condition.check)
    if (condition.interval or condition.failures) and check.kind in (Kind.PID, Kind.AGENT, Kind.TTL):
        raise InvalidInput(f"cannot use --interval or --failures with {describe(condition)}, which is not polled")
    for flag, seconds, least in (("--ttl", condition.ttl, MIN_TTL), ("--interval", condition.interval, MIN_INTERVAL)):
        if seconds and not least <= seconds <= MAX_DURATION:
            raise _out_of_range(flag, durations.describe(least), "30d")
    if condition.failures > MAX_FAILURES:
        raise _out_of_range("--failures", 1, MAX_FAILURES)
    if len(condition.process) > MAX_LENGTH or (condition.process and check.kind != Kind.PID):
        raise InvalidInput("invalid condition: only the agent names a process, and only for pid:N")
    return check


def make(check: str | None, ttl: float | None, interval: float | None, failures: int | None) -> Condition | None:
    """The condition of a relation-set's options, or None for a plain write. An option that is not given is None."""
    if check is None and ttl is None:
        if interval is None and failures is None:
            return None
        raise InvalidInput("--interval and --failures need a condition; add --while")
    # In the message, zero stands for an option that is not given.
    if ttl == 0:
        raise _out_of_range("--ttl", durations.describe(MIN_TTL), "30d")
    if interval == 0:
        raise _out_of_range("--interval", durations.describe(MIN_INTERVAL), "30d")
    if failures is not None and not 1 <= failures <= MAX_FAILURES:
        raise _out_of_range("--failures", 1, MAX_FAILURES)
    condition = Condition(check=check or "", ttl=ttl or 0, interval=interval or 0, failures=failures or 0)
    parse(condition)
    return condition


def check_write(condition: Condition, values: Mapping[str, str], application: bool) -> None:
    """Raises InvalidInput unless those values can be tied to the condition."""
    parse(condition)
    if application:
        raise InvalidInput(
            "cannot tie an application's data to one unit's condition, since any unit may come to lead; "
            "leave out --app, and have consumers look for a unit that has the key"
        )
    if reserved := [key for key in _ADDRESS_KEYS if values.get(key)]:
        raise InvalidInput(f"cannot tie {names.listing(reserved)}, which the controller maintains; use another key")


def describe(condition: Condition, *, private: bool = False) -> str:
    """Such as "tcp:8102" or "ttl 10s". A command and a URL's query may hold secrets, so they need `private`."""
    if condition.ttl:
        return f"ttl {durations.describe(condition.ttl)}"
    if private:
        return condition.check
    return "exec" if condition.check.startswith("exec:") else re.split("[?#]", condition.check)[0]


def summary(tie: TieStatus, now: float) -> str:
    """Such as "ready withdrawn 12s ago: connection refused on 8102 (tied to tcp:8102)"."""
    keys, ago = names.listing(tie.keys, 4), durations.describe(round(now - tie.since))
    if is_withdrawn(tie):
        state = f"withdrawn {ago} ago: {tie.reason}"
    else:
        state = f"published {ago} ago" if tie.state == Tie.HOLDING else "not checked yet"
    cut = "..." if len(tie.condition) > _LONGEST_SHOWN else ""
    return names.printable(f"{keys} {state} (tied to {tie.condition[:_LONGEST_SHOWN]}{cut})")


def is_withdrawn(tie: Tie | TieStatus | TieChanged) -> bool:
    return tie.state not in (Tie.UNCHECKED, Tie.HOLDING)


def is_flapping(tie: Tie, now: float) -> bool:
    return sum(now - time < FLAP_WINDOW for time in tie.withdrawals) >= FLAP_COUNT


def place_of(write: BagWrite | Tie.Entry) -> int | str:
    """An endpoint's name, or a relation's id."""
    return write.endpoint or write.relation


def tie_of(ties: Iterable[Tie], write: BagWrite) -> Tie | None:
    """The one of a unit's ties that a write with a condition repeats or joins, if there is one.

    Writes with one condition share a tie, and so a probe. A heartbeat speaks only for its own keys in its own place.
    """
    wanted = write.condition
    beats_for = {(place_of(write), key) for key, value in write.values.items() if value} if wanted.ttl else set()
    for tie in ties:
        stored = tie.condition
        if _options(stored) != _options(wanted):
            continue
        if wanted.ttl and beats_for != {(place_of(entry), entry.key) for entry in tie.entries}:
            continue
        # A caller that is not on the machine names no process. It means whichever has the pid now.
        if wanted.process in (stored.process, NO_PROCESS if tie.state == Tie.FAILING else ""):
            return tie
    return None


def visible_values(ties: Iterable[Tie], write: BagWrite) -> Mapping[str, str]:
    """A buffered write's values as its own hook reads them: those of a condition not known to hold are unset."""
    if not write.HasField("condition") or ((tie := tie_of(ties, write)) and tie.state == Tie.HOLDING):
        return write.values
    return dict.fromkeys(write.values, "")


def _options(condition: Condition) -> tuple[str, float, float, int]:
    return condition.check, condition.ttl, condition.interval, condition.failures


def _out_of_range(flag: str, least: object, most: object) -> InvalidInput:
    return InvalidInput(f"invalid value for option {flag}: it must be from {least} to {most}")


@functools.lru_cache(maxsize=256)
def _parse_check(text: str) -> Check:
    def invalid(why: str) -> InvalidInput:
        return InvalidInput(f"invalid condition {names.quote(text)}: {why}")

    if len(text) > MAX_LENGTH or "\0" in text:
        raise invalid(f"it may have {MAX_LENGTH} characters, and no NUL; put a long command in a script")
    scheme, _, rest = text.partition(":")
    match scheme:
        case "agent" if text == scheme:
            return Check(Kind.AGENT)
        case "exec" if rest.strip():
            return Check(Kind.EXEC, rest)
        case "service" if _SERVICE.fullmatch(rest):
            return Check(Kind.SERVICE, rest)
        case "pid" if re.fullmatch(r"[1-9][0-9]{0,6}", rest) and int(rest) <= _MAX_PID:
            return Check(Kind.PID, rest)
        case "tcp":
            found = _parse_url(f"tcp://{'' if ':' in rest else ':'}{rest}")
            if found is None or not found.port or re.search("[/?#]", rest):
                raise invalid("write it like tcp:8102, tcp:db.example:5432 or tcp:[::1]:8102")
            return dataclasses.replace(found, subject="")
        case "http" | "https":
            if not rest.startswith("//") or (found := _parse_url(text)) is None:
                raise invalid(f"write it like {scheme}://:8080/health or {scheme}://HOST/, with no user or password")
            return found
    raise invalid(f"write it as {_FORMS}")


def _parse_url(text: str) -> Check | None:
    try:
        url = urllib.parse.urlsplit(text)
        host, port = url.hostname or "", url.port
    except ValueError:
        return None
    if "@" in url.netloc or port == 0 or not (text.isprintable() and _HOST.fullmatch(host)):
        return None
    target = urllib.parse.quote(f"{url.path or '/'}{'?' if url.query else ''}{url.query}", safe="%/:=&?~+!$,;'@()*[]")
    return Check(Kind(url.scheme), target, host, port or {"http": 80, "https": 443}.get(url.scheme, 0))
