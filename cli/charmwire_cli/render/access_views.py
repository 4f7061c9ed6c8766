"""Levels of access, as words."""

from charmwire.v1.access_pb2 import Access
from charmwire.v1.enrolment_pb2 import ListUsersReply


def level_name(level: "Access.Level.ValueType") -> str:
    return Access.Level.Name(level).lower()


def controller_access(user: ListUsersReply.User) -> str:
    """One who reads every model is shown with "read"."""
    return "read" if user.read_only and user.access else level_name(user.access)
