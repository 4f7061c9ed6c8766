"""Which store a new controller uses."""

import dataclasses
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from charmwire.errors import InvalidInput, Refused


@dataclasses.dataclass(frozen=True)
class StoreChoice:
    kind: str
    # Another's etcd, with the PEM of its CA, our certificate and our key, each if it was given.
    endpoints: Sequence[str] = ()
    tls: Sequence[bytes | None] = dataclasses.field(default=(None, None, None), repr=False)
    # The program of a private etcd.
    program: str = ""


def choose(
    kind: str | None, endpoints: Sequence[str], ca: Path | None, certificate: Path | None, key: Path | None
) -> StoreChoice:
    if endpoints:
        if kind == "embedded":
            raise InvalidInput("cannot use --etcd with --store embedded; give one of them")
        if bool(certificate) != bool(key):
            raise InvalidInput("--etcd-cert and --etcd-key go together; give both")
        tls = _pem(ca, "CERTIFICATE"), _pem(certificate, "CERTIFICATE"), _pem(key, "PRIVATE KEY")
        if certificate and key:
            _check_pair(certificate, key)
        return StoreChoice("etcd", endpoints, tls)
    if ca or certificate or key:
        raise InvalidInput("the etcd TLS options are for an existing cluster; name it with --etcd URL")
    if kind != "embedded" and (program := shutil.which("etcd")):
        return StoreChoice("etcd", program=os.path.abspath(program))
    if kind == "etcd":
        raise Refused("cannot start etcd: there is none on PATH; install it (Debian: etcd-server), or give --etcd URL")
    return StoreChoice("embedded")


def _pem(path: Path | None, label: str) -> bytes | None:
    if path is None:
        return None
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    if f"{label}-----".encode() not in content:
        raise InvalidInput(f"cannot use {path}: it holds no {label.lower()} in PEM form")
    return content


def _check_pair(certificate: Path, key: Path) -> None:
    """gRPC would only say that it cannot connect."""
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise InvalidInput(f"cannot use {key}: it is encrypted, or is not the key of {certificate}") from None
