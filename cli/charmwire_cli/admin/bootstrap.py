"""Bootstrap a controller in a home: choose its store and address, write its keys, and start it or leave nothing."""

import dataclasses
import ipaddress
import os
import re
import shutil
import socket
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from charmwire import machine_kinds, names
from charmwire.client import private_files, tls
from charmwire.client.home import DEFAULT_MODEL
from charmwire.errors import AlreadyExists, CharmwireError, InvalidInput, Refused
from charmwire.v1.common_pb2 import Value
from charmwire.v1.controller_pb2 import ConfigureControllerRequest, ControllerDetails
from charmwire_cli.admin import lifecycle, teardown
from charmwire_host import builds, ca, etcd_versions, files, interfaces, ports
from charmwire_host.home import ControllerConfig, ControllerDir, EtcdLogin, Home, Marker

PASSWORD_VARIABLE = "CHARMWIRE_ETCD_PASSWORD"
MACHINE_VARIABLE = "CHARMWIRE_DEFAULT_MACHINE"
_LONGEST_PASSWORD = 4096
_LOOPBACK = "127.0.0.1"
_EVERYWHERE = "0.0.0.0"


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


@dataclasses.dataclass(frozen=True)
class Listener:
    # The address that others are told.
    host: str
    port: int
    # As in ControllerConfig.
    listen: str = ""
    fixed_port: bool = False


def bootstrap(
    home: Home, config: ControllerConfig, store: StoreChoice, defaults: Mapping[str, Value]
) -> ControllerDetails:
    """`defaults` are the settings of the first model and of every later one."""
    with lifecycle.lock_home(home, create=True) as created:
        claim(home, created)
        try:
            builds.make_current(home, lifecycle.install_build(home))
            _write(home, config, store)
            details = lifecycle.start_controllers(home)
            _set_defaults(home, details, defaults)
            lifecycle.keep_bytecode(home)
            return details
        except BaseException as error:
            teardown.undo_bootstrap(home)
            if isinstance(error, CharmwireError):
                raise teardown.without_log_path(error, home) from None
            raise


def _set_defaults(home: Home, details: ControllerDetails, defaults: Mapping[str, Value]) -> None:
    """Refuses if the controller could not make the machines that its units would get."""
    from charmwire.client.connection import Connection
    from charmwire.v1.controller_pb2_grpc import ControllersStub
    from charmwire.v1.operator_pb2 import ConfigureModelRequest
    from charmwire.v1.operator_pb2_grpc import ModelsStub

    if preset := os.environ.get(MACHINE_VARIABLE):
        defaults = {"default-machine": Value(text=preset), **defaults}
    kind = defaults["default-machine"].text if "default-machine" in defaults else machine_kinds.LOCAL
    is_elsewhere = kind == machine_kinds.LXD and defaults.get("lxd-remote", Value(text="local")).text != "local"
    if not is_elsewhere and (provider := details.controllers[0].providers.get(kind)) and provider.problem:
        other = "`ctl bootstrap --default-machine host` runs charms unconfined"
        remedy = f"; {other}" if kind == machine_kinds.LOCAL else ""
        raise Refused(f"cannot make a machine of kind {kind}: {provider.problem}{remedy}")
    if defaults:
        with Connection.open(home) as connection:
            ControllersStub(connection).Configure(ConfigureControllerRequest(set=defaults))
            ModelsStub(connection).Configure(ConfigureModelRequest(model=DEFAULT_MODEL, set=defaults))


def claim(home: Home, created: bool) -> None:
    """Mark the home as ours, if nothing that we would later delete is somebody else's."""
    if home.registration.exists():
        raise AlreadyExists(
            f"cannot bootstrap: {home.path} is registered with a controller; "
            "`ctl unregister` forgets that, and CHARMWIRE_HOME chooses another home"
        )
    if home.marker.exists():
        if lifecycle.local_controllers(home):
            raise AlreadyExists(
                f"cannot bootstrap: {home.path} already has a controller; `ctl start` starts it, "
                "`ctl destroy-controller` removes it, and CHARMWIRE_HOME chooses another home"
            )
        if home.replaced_controllers():
            raise Refused(
                f"cannot bootstrap: {home.replaced_root} holds a controller that a restore set aside; restore again, "
                "remove it with `ctl destroy-controller --force`, or set CHARMWIRE_HOME to another folder"
            )
        teardown.remove_controller_files(home)  # All that an interrupted bootstrap or destruction left.
        return
    if taken := [path.name for path in home.entries() if os.path.lexists(path)]:
        raise Refused(
            f"cannot bootstrap in {home.path}: its {taken[0]} is not charmwire's; set CHARMWIRE_HOME to another folder"
        )
    try:
        if not any(home.path.iterdir()) and home.path.stat().st_uid == os.geteuid():
            home.path.chmod(0o700)
        files.save_settings(home.marker, Marker(made_directory=created))
    except OSError as error:
        if created:
            files.remove_if_empty(home.path)
        raise lifecycle.unusable_home(home, error) from None


def new_config(name: str, store: StoreChoice, metrics: str = "", listen: str | None = None) -> ControllerConfig:
    identifier = str(uuid.uuid4())
    listener = choose_listener(listen)
    port = listener.port
    endpoints, peer_port = list(store.endpoints), 0
    if store.program:
        client_port = ports.pick(_LOOPBACK, avoid=[port])
        endpoints, peer_port = [f"https://{_LOOPBACK}:{client_port}"], ports.pick(_LOOPBACK, avoid=[port, client_port])
    return ControllerConfig(
        uuid=identifier,
        name=name,
        operator=f"user-{os.urandom(16).hex()}",
        **dataclasses.asdict(listener),
        machine_network=machine_network(port),
        store=store.kind,
        prefix=f"/charmwire/{identifier}",
        etcd_endpoints=endpoints,
        etcd_program=store.program,
        etcd_peer_port=peer_port,
        etcd_maintenance=store.maintenance,
        metrics=metrics,
    )


def machine_network(port: int) -> str:
    """A part of 127.0.0.0/8, clear of 127.0.x.x. Homes that run side by side differ in their ports, and so in this."""
    block = 64 + port % 16_000
    return f"127.{block // 64}.{block % 64 * 4}.0/22"


def _write(home: Home, config: ControllerConfig, store: StoreChoice) -> None:
    directory = home.controller()
    authority = ca.new_authority(f"charmwire {config.uuid}")
    write_keys(directory, config, store, authority, os.urandom(32))
    private_files.write_private(directory.fresh, "")
    home.client.create(ca.issue(authority, config.operator), [config.address])
    home.set_controller_name(config.name)
    home.set_current_model(DEFAULT_MODEL)
    directory.save_config(config)  # Last: with this, the controller exists.


def write_keys(
    directory: ControllerDir,
    config: ControllerConfig,
    store: StoreChoice,
    authority: tls.Credentials,
    secrets_key: bytes,
) -> None:
    authority.save(directory.authority)
    ca.issue(authority, "controller", [tls.SERVER_NAME, "localhost", config.host]).save(directory.server_tls)
    private_files.write_private(directory.secrets_key, secrets_key)
    directory.save_etcd_login(store.login)
    if store.program:
        ca.issue(authority, "store", [tls.STORE_NAME, _LOOPBACK]).save(directory.store_tls)
    for path, content in zip(tls.Credentials.paths(directory.store_tls), store.tls, strict=True):
        if content:
            private_files.make_private_directory(path.parent)
            private_files.write_private(path, content)


def choose_store(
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
    """Refuse a key that is not the certificate's. gRPC would only say that it cannot connect."""
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise InvalidInput(f"cannot use {key}: it is encrypted, or is not the key of {certificate}") from None


def choose_listener(given: str | None) -> Listener:
    """Where a new controller listens: at ADDRESS[:PORT], or on loopback if none is given."""
    if given is None:
        return Listener(_LOOPBACK, ports.pick(_LOOPBACK))
    match = re.fullmatch(r"([\w.-]*)(?::([0-9]{1,5}))?", given, re.ASCII)
    if not given or not match or (match[2] and not 0 < int(match[2]) < 65536):
        raise InvalidInput(f"invalid --listen {names.quote(given)}: give an IPv4 address or a name, and perhaps :PORT")
    try:
        address = socket.gethostbyname(match[1] or _EVERYWHERE)
    except (OSError, UnicodeError):
        raise InvalidInput(f"cannot listen on {match[1]}: no address has that name") from None
    if not ports.is_free(address, 0) or ipaddress.ip_address(address).is_multicast:
        own = names.listing([*interfaces.own_addresses(), _EVERYWHERE])
        raise Refused(f"cannot listen on {address}: it is not an address of this host; choose from {own}")
    port = int(match[2] or ports.pick(address))
    if not ports.is_free(address, port):
        raise Refused(f"cannot listen on {address}:{port}: the port is taken, or needs root; choose another")
    if address == _EVERYWHERE:
        return Listener(next(iter(interfaces.own_addresses()), _LOOPBACK), port, _EVERYWHERE, fixed_port=True)
    return Listener(address, port, fixed_port=True)
