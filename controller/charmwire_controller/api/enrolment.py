"""The calls that sign: issuing a user's token, trading a ticket for a certificate, and renewing or replacing one."""

import functools
import hashlib
from collections.abc import Callable
from typing import TypeVar

from charmwire.client import tls
from charmwire.state.tables import SHARED
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.enrolment_pb2 import (
    AddUserReply,
    CertificateRequest,
    Enrolled,
    FinishReplacementRequest,
)
from charmwire.v1.records_pb2 import Identity
from charmwire_controller import certificates
from charmwire_controller.api.call import ApiCall, Handler, Routes
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import grants, tickets, users
from charmwire_host import ca

Request = TypeVar("Request")


def routes(authority: tls.Credentials, controller_name: str) -> Routes:
    return {
        "Enrolment.Enrol": Handler(functools.partial(_enrol, authority, controller_name), "register"),
        "Enrolment.Renew": Handler(functools.partial(_renew, authority, controller_name), "renew"),
        "Enrolment.BeginReplacement": Handler(
            functools.partial(_begin_replacement, authority, controller_name), "replace-key"
        ),
        "Enrolment.FinishReplacement": Handler(_finish_replacement, "replace-key"),
        "Users.Add": Handler(functools.partial(_give_token, authority, grants.add_user), "add-user"),
        "Users.ResetKey": Handler(functools.partial(_give_token, authority, users.reset_key), "replace-key"),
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


async def _begin_replacement(
    authority: tls.Credentials, controller_name: str, call: ApiCall, request: CertificateRequest
) -> Enrolled:
    ca.requested_key(request.request)
    successor = await call.change(users.begin_replacement, call.identity.name)
    return _enrolled(authority, controller_name, call, successor, request)


async def _finish_replacement(call: ApiCall, _: FinishReplacementRequest) -> Notes:
    return await call.change(lambda shared: users.finish_replacement(shared, call.identity), once=False)


async def _give_token(
    authority: tls.Credentials, rule: Callable[[Txn, Request], Identity], call: ApiCall, request: Request
) -> AddUserReply:
    # The receipt keeps this reply, so it is the ticket's record and not the token.
    ticket = await call.change(rule, request)
    return AddUserReply(token=tickets.token(authority, call.current(), ticket), expires=ticket.expires)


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
