"""Which store a new controller uses."""

import dataclasses
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from charmwire.errors import InvalidInput, Refused
from charmwire_host import etcd_versions
from charmwire_host.home import EtcdLogin

PASSWORD_VARIABLE = "CHARMWIRE_ETCD_PASSWORD"
_LONGEST_PASSWORD = 4096


@dataclasses.dataclass(frozen=True)
class StoreChoice:
    kind: str
    # Another's etcd, with the PEM of its CA, our certificate and our key, each if it was given.
    endpoints: Sequence[str] = ()
    tls: Sequence[bytes | None] = dataclasses.field(default=(None, None, None), repr=False)
    # The program of a private etcd.
    program: str = ""
    # These two only for another's etcd.
    login: EtcdLogin | None = None
    maintenance: bool = False


def choose(
    kind: str | None,
    endpoints: Sequence[str],
    ca: Path | None,
    certificate: Path | None,
    key: Path | None,
    *,
    user: str | None = None,
    password_file: Path | None = None,
    maintenance: bool = False,
) -> StoreChoice:
    if endpoints:
        if any("@" in endpoint for endpoint in endpoints):  # Not quoted, since it may hold a password.
            raise InvalidInput("cannot use an etcd endpoint with a user name in it; give that with --etcd-user")
        if password_file and user is None:
            raise InvalidInput("--etcd-password-file is for a user; name one with --etcd-user")
        if kind == "embedded":
            raise InvalidInput("cannot use --etcd with --store embedded; give one of them")
        if bool(certificate) != bool(key):
            raise InvalidInput("--etcd-cert and --etcd-key go together; give both")
        tls = _pem(ca, "CERTIFICATE"), _pem(certificate, "CERTIFICATE"), _pem(key, "PRIVATE KEY")
        if certificate and key:
            _check_pair(certificate, key)
        login = None if user is None else read_login(user, password_file)
        return StoreChoice("etcd", endpoints, tls, login=login, maintenance=maintenance)
    if user is not None or password_file or maintenance:
        raise InvalidInput("the etcd user and maintenance options are for an existing cluster; name it with --etcd URL")
    if ca or certificate or key:
        raise InvalidInput("the etcd TLS options are for an existing cluster; name it with --etcd URL")
    if kind != "embedded" and (program := shutil.which("etcd")):
        try:
            etcd_versions.check(program)
        except Refused as refusal:
            raise Refused(f"{refusal}, or give --store embedded") from None
        return StoreChoice("etcd", program=os.path.abspath(program))
    if kind == "etcd":
        raise Refused("cannot start etcd: there is none on PATH; install it (Debian: etcd-server), or give --etcd URL")
    return StoreChoice("embedded")


def read_login(user: str, password_file: Path | None) -> EtcdLogin:
    """The password is the file's first line, or else in the environment, or else asked for."""
    if not user or ":" in user:  # Not quoted, since etcdctl takes NAME:PASSWORD.
        raise InvalidInput(f"give the etcd user's name alone, and the password in a file or in ${PASSWORD_VARIABLE}")
    if password_file:
        try:
            with password_file.open(encoding="utf-8-sig") as file:
                password = file.readline(_LONGEST_PASSWORD).rstrip("\n")
        except OSError as error:
            # Nor is this quoted: it may be the password itself, given by mistake.
            raise InvalidInput(f"cannot read the etcd password file: {error.strerror}") from None
        except UnicodeError:
            raise InvalidInput(f"cannot read {password_file}: it is not UTF-8; save it as that") from None
        if not password or "\0" in password:
            raise InvalidInput(f"cannot use {password_file}: its first line must be the password, in UTF-8")
    elif not (password := os.environ.get(PASSWORD_VARIABLE, "")):
        if not sys.stdin.isatty():
            raise InvalidInput(f"the etcd user needs a password; give it in a file, or in ${PASSWORD_VARIABLE}")
        password = click.prompt("The etcd user's password", hide_input=True, err=True)
    return EtcdLogin(user, password)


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
