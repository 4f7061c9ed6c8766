"""How long certificates last, inviting a machine to get one, and renewing those on the controller's own host."""

import asyncio
import datetime
import logging
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from charmwire.client import private_files, tls
from charmwire.errors import Refused
from charmwire.state.snapshot import State
from charmwire.v1.hosts_pb2 import Invitation
from charmwire.v1.records_pb2 import Identity
from charmwire_controller.model import tickets
from charmwire_host import ca, interfaces
from charmwire_host.home import ControllerConfig, ControllerDir

logger = logging.getLogger(__name__)

_DAY = 24 * 3600.0
# An agent renews its own every week, so a machine may be off for nearly this long.
MACHINE_DAYS = 365
USER_DAYS = 3650
# Certificates are dated back by this much, because clocks differ.
_LEEWAY = datetime.timedelta(days=1)


async def addresses(config: ControllerConfig, shared: State) -> list[str]:
    """Where the controllers listen: their recorded addresses, then this one's others."""
    hosts = await asyncio.to_thread(interfaces.own_addresses) if config.listen else []
    return list(dict.fromkeys([*tickets.addresses(shared), *(f"{host}:{config.port}" for host in hosts)]))


async def invitation(
    authority: tls.Credentials, config: ControllerConfig, shared: State, ticket: Identity
) -> Invitation:
    """What the agent's installer needs to spend the ticket: its credentials, and everywhere that controllers listen."""
    issued = ca.issue(authority, ticket.id)
    return Invitation(
        machine=ticket.name,
        ticket=issued.certificate + issued.key + issued.ca,
        addresses=await addresses(config, shared),
        expires=ticket.expires,
    )


def renew_in_place(authority: tls.Credentials, directory: Path, now: datetime.datetime | None = None) -> bool:
    """Give the credentials there as long again, if they are the authority's and half spent. Returns whether it did."""
    now = now or datetime.datetime.now(datetime.UTC)
    ca_file, certificate_file, _ = tls.Credentials.paths(directory)
    try:
        held = tls.Credentials.load(directory)
        old, issuer = map(x509.load_pem_x509_certificate, (held.certificate, authority.certificate))
    except (Refused, ValueError):
        return False  # Another's etcd may come with any files, or none.
    if old.issuer != issuer.subject:
        return False
    life = old.not_valid_after_utc - old.not_valid_before_utc
    if now < old.not_valid_before_utc + life / 2:
        if held.ca != authority.certificate:
            private_files.write_private(ca_file, authority.certificate)
        return False
    draft = x509.CertificateBuilder(
        old.issuer,
        old.subject,
        tls.load_key(held.key).public_key(),
        x509.random_serial_number(),
        now - _LEEWAY,
        now - _LEEWAY + life,
        list(old.extensions),
    )
    renewed = draft.sign(tls.load_key(authority.key), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    private_files.write_private(certificate_file, renewed)
    private_files.write_private(ca_file, renewed if old == issuer else authority.certificate)
    return True


def renew_certificates(directory: ControllerDir) -> None:
    """Renew the half-spent certificates of a controller and its home. A process takes them when it next starts."""
    for path in (directory.authority, directory.server_tls, directory.store_tls, directory.home.client.path):
        if renew_in_place(tls.Credentials.load(directory.authority), path):
            logger.info("renewed the certificate in %s", path)


async def renew_daily(directory: ControllerDir) -> NoReturn:
    while True:
        await asyncio.sleep(_DAY)
        try:
            await asyncio.to_thread(renew_certificates, directory)
        except OSError as error:
            logger.warning("cannot renew the certificates today: %s", error)
