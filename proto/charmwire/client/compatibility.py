"""Which versions work together: those of one series, such as 1.4, and of two that follow each other."""

import re

from charmwire.errors import Refused


def release(version: str) -> tuple[int, int, int]:
    """The numbers of a version or of a build's name. Whatever follows them, such as "rc1", orders nothing."""
    numbers = re.match(r"(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", version)
    return (int(numbers[1]), int(numbers[2]), int(numbers[3] or 0)) if numbers else (0, 0, 0)


def are_neighbours(one: str, other: str) -> bool:
    (old_major, old_minor, _), (major, minor, _) = sorted((release(one), release(other)))
    return minor - old_minor <= 1 if major == old_major else (major, minor) == (old_major + 1, 0)


def check_upgrade(running: str, installed: str) -> None:
    if release(installed) < release(running):
        raise Refused(
            f"cannot upgrade from {running} to {installed}: that is a downgrade, and stored data moves only forward; "
            f"install charmwire {running} or later, or restore a backup that {installed} made"
        )
    if not are_neighbours(running, installed):
        raise Refused(
            f"cannot upgrade from {running} to {installed}: an upgrade goes one series at a time; "
            f"install charmwire {_next_series(running, installed)} and run `ctl upgrade` with that first"
        )


def check_client(client: str, controller: str) -> None:
    if client == controller or are_neighbours(client, controller):
        return
    series = "{}.{}".format(*release(controller))
    if release(client) < release(controller):
        raise Refused(
            f"this client ({client}) is too old for the controller ({controller}); install charmwire {series}"
        )
    raise Refused(
        f"this client ({client}) is too new for the controller ({controller}); install charmwire {series}, "
        f"or {_next_series(controller, client)} and run `ctl upgrade`"
    )


def _next_series(start: str, goal: str) -> str:
    major, minor, _ = release(start)
    return f"{major}.{minor + 1}" if release(goal)[0] == major else f"{major + 1}.0"
