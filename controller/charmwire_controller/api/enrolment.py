"""The Enrolment and Users services: trading a ticket for a certificate, renewing one, and who the users are."""

import functools
import hashlib

from charmwire.client import tls
from charmwire.state.tables import SHARED
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.enrolment_pb2 import (
    AddUserReply,
    AddUserRequest,
    CertificateRequest,
    Enrolled,
    ListUsersReply,
    ListUsersRequest,
    RemoveUserRequest,
)
from charmwire.v1.records_pb2 import Identity
from charmwire_controller import certificates
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.model import tickets, users
from charmwire_host import ca


def routes(authority: tls.Credentials, controller_name: str) -> Routes:
    return {
        "Enrolment.Enrol": Handler(functools.partial(_enrol, authority, controller_name), "register"),
        "Enrolment.Renew": Handler(functools.partial(_renew, authority, controller_name)),
        "Users.Add": Handler(functools.partial(_add, authority), "add-user"),
        "Users.Remove": Handler(_remove, "remove-user"),
        "Users.List": Handler(_list_users),
    }


async def _enrol(
    authority: tls.Credentials, controller_name: str, call: ApiCall, request: CertificateRequest
) -> Enrolled:
    point = ca.requested_key(request.request).public_numbers()
    digest = hashlib.sha256(f"{point.x},{point.y}".encode()).digest()
    # Not once by request id: that would give the first reply to whoever repeats the id with another key.
    identity = await call.change(tickets.spend, call.identity.id, digest, once=False)
    return _enrolled(authority, controller_name, call, identity, request)


async def _renew(
    authority: tls.Credentials, controller_name: str, call: ApiCall, request: CertificateRequest
) -> Enrolled:
    await call.read()
    return _enrolled(authority, controller_name, call, call.identity, request)


async def _add(authority: tls.Credentials, call: ApiCall, request: AddUserRequest) -> AddUserReply:
    # The journal keeps this reply, so it is the ticket's record and not the token.
    ticket = await call.change(users.add, request)
    return AddUserReply(token=tickets.token(authority, call.current(), ticket), expires=ticket.expires)


async def _remove(call: ApiCall, request: RemoveUserRequest) -> Notes:
    return await call.change(users.remove, request.name)


async def _list_users(call: ApiCall, request: ListUsersRequest) -> ListUsersReply:
    return users.listing(await call.read(), call.identity, call.database.now())


def _enrolled(
    authority: tls.Credentials, controller_name: str, call: ApiCall, identity: Identity, request: CertificateRequest
) -> Enrolled:
    days = certificates.MACHINE_DAYS if identity.kind == Identity.MACHINE else certificates.USER_DAYS
    return Enrolled(
        authority=authority.certificate,
        certificate=ca.certify(authority, identity.id, ca.requested_key(request.request), days=days),
        identity=identity,
        addresses=tickets.addresses(call.database.partition(SHARED)),
        controller_name=controller_name,
    )
