"""Who the users are, and what they may do. The calls that make their tokens and keys are in enrolment.py."""

from charmwire.v1.enrolment_pb2 import ListUsersReply, ListUsersRequest
from charmwire_controller.api.call import ApiCall, Handler, Routes, Write
from charmwire_controller.model import grants, users


def routes() -> Routes:
    return {
        "Users.Grant": Write(grants.grant, "grant"),
        "Users.Revoke": Write(grants.revoke, "revoke"),
        "Users.Remove": Write(grants.remove_user, "remove-user"),
        "Users.List": Handler(_list_users),
    }


async def _list_users(call: ApiCall, _: ListUsersRequest) -> ListUsersReply:
    await call.read()
    return users.listing(call.database.partition, call.identity, call.database.now())
