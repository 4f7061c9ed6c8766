"""Times as Juju prints them."""

import datetime

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def moment(seconds: float, utc: bool = False) -> datetime.datetime:
    found = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    return found if utc else found.astimezone()


def clock(seconds: float, utc: bool = False) -> str:
    """The time of day with its zone, such as "12:11:53+12:00"."""
    return _with_zone(moment(seconds, utc))


def since(seconds: float, utc: bool = False) -> str:
    """A status's date and time, such as "09 Jun 2025 11:15:00+12:00", or "" for 0."""
    if not seconds:
        return ""
    found = moment(seconds, utc)
    return f"{found.day:02} {_MONTHS[found.month - 1]} {found.year} {_with_zone(found)}"


def ago(seconds: float, now: float) -> str:
    """Such as "5 minutes ago", or the date after a day, or "" for 0."""
    if not seconds:
        return ""
    if now - seconds >= 86400:
        return moment(seconds).date().isoformat()
    for unit, length in (("hour", 3600), ("minute", 60), ("second", 1)):
        if (amount := int((now - seconds) // length)) >= 1:
            return f"{amount} {unit}{'s' if amount > 1 else ''} ago"
    return "just now"


def precise_clock(seconds: float, utc: bool = False) -> str:
    """The time of day to the millisecond, such as "12:11:53.042"."""
    return moment(seconds, utc).time().isoformat("milliseconds")


def iso(seconds: float) -> str:
    """ISO 8601 in UTC to the millisecond, such as "2025-06-03T11:39:23.042Z"."""
    return moment(seconds, utc=True).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _with_zone(found: datetime.datetime) -> str:
    return found.timetz().isoformat("seconds").replace("+00:00", "Z")
