"""The calls that let users and machines in. They sign certificates, so they are apart from the core."""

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
from charmwire_controller.api.call import Call
from charmwire_controller.api.router import Route, Router
from charmwire_controller.model import tickets, users


def routes(authority: tls.Credentials, controller_name: str) -> dict[str, Route]:
    router = Router()

    def enrolled(call: Call, identity: Identity, request: CertificateRequest) -> Enrolled:
        days = certificates.MACHINE_DAYS if identity.kind == Identity.MACHINE else certificates.USER_DAYS
        return Enrolled(
            authority=authority.certificate,
            certificate=tls.certify(authority, identity.id, tls.requested_key(request.request), days=days),
            identity=identity,
            addresses=tickets.addresses(call.database.partition(SHARED)),
            controller_name=controller_name,
        )

    @router.unary("Enrolment.Enrol", "register")
    async def enrol(call: Call, request: CertificateRequest) -> Enrolled:
        point = tls.requested_key(request.request).public_numbers()
        digest = hashlib.sha256(f"{point.x},{point.y}".encode()).digest()
        # Not once by request id: that would give the first reply to whoever repeats the id with another key.
        identity = await call.change(lambda shared: tickets.spend(shared, call.identity.id, digest), once=False)
        return enrolled(call, identity, request)

    @router.unary("Enrolment.Renew")
    async def renew(call: Call, request: CertificateRequest) -> Enrolled:
        await call.read()
        return enrolled(call, call.identity, request)

    @router.unary("Users.Add", "add-user")
    async def add(call: Call, request: AddUserRequest) -> AddUserReply:
        # The journal keeps this reply, so it is the ticket's record and not the token.
        ticket = await call.change(lambda shared: users.add(shared, request))
        return AddUserReply(token=tickets.token(authority, call.current(), ticket), expires=ticket.expires)

    @router.unary("Users.Remove", "remove-user")
    async def remove(call: Call, request: RemoveUserRequest) -> Notes:
        return await call.change(lambda shared: users.remove(shared, request.name))

    @router.unary("Users.List")
    async def list_users(call: Call, request: ListUsersRequest) -> ListUsersReply:
        return users.listing(await call.read(), call.identity, call.database.now())

    return router.routes
