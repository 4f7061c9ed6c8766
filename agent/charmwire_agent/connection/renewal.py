"""The agent keeps its certificate fresh. It lasts a year, so a machine may be off for nearly that long."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from charmwire.client import tls
from charmwire.client.access import AccessDir
from charmwire.errors import CharmwireError
from charmwire.v1.enrolment_pb2 import CertificateRequest
from charmwire.v1.enrolment_pb2_grpc import EnrolmentStub
from charmwire_agent.connection.link import Link

logger = logging.getLogger(__name__)

_RENEW_AFTER = 7 * 24 * 3600.0
_LOOK_EVERY = 3600.0


async def run(link: Link, access: AccessDir, use: Callable[[tls.Credentials], None]) -> NoReturn:
    """`use` is given the credentials for later connections."""
    while True:
        try:
            if access.certificate_age() > _RENEW_AFTER:
                request = CertificateRequest(request=tls.signing_request(access.credentials().key))
                renewed = await link.stub(EnrolmentStub).Renew(request)
                access.renew(renewed.authority, renewed.certificate)
                use(access.credentials())
                logger.info("renewed the certificate")
        except (CharmwireError, OSError) as error:
            logger.warning("cannot renew the certificate, and will try again in an hour: %s", error)
        await asyncio.sleep(_LOOK_EVERY)
