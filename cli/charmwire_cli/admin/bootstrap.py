"""Making a new controller in a home. It either ends up answering, or leaves nothing."""

import dataclasses
import os
import uuid

from charmwire.client import tls
from charmwire.errors import AlreadyExists, CharmwireError, Refused
from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire_cli.admin import building, listening, locking, running, teardown
from charmwire_cli.admin.store_choice import StoreChoice
from charmwire_host import builds, files, ports
from charmwire_host.home import DEFAULT_MODEL, ControllerConfig, ControllerDir, Home, Marker

_HOST = "127.0.0.1"


def bootstrap(home: Home, config: ControllerConfig, store: StoreChoice) -> ControllerDetails:
    with locking.exclusive(home, create=True) as created:
        claim(home, created)
        try:
            builds.make_current(home, building.install(home))
            _write(home, config, store)
            details = running.start_controllers(home)
            building.keep_bytecode(home)
            return details
        except BaseException as error:
            teardown.undo_bootstrap(home)
            if isinstance(error, CharmwireError):  # It may point to a log that has just been removed.
                raise type(error)(str(error).partition(f"; see {home.path}")[0]) from None
            raise


def claim(home: Home, created: bool) -> None:
    """Mark the home as ours, if nothing that we would later delete is somebody else's."""
    if home.registration.exists():
        raise AlreadyExists(
            f"cannot bootstrap: {home.path} is registered with a controller; "
            "`ctl unregister` forgets that, and CHARMWIRE_HOME chooses another home"
        )
    if home.marker.exists():
        if any(each.exists() for each in home.controllers()):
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
        raise locking.unusable(home, error) from None


def new_config(name: str, store: StoreChoice, metrics: str = "", listen: str | None = None) -> ControllerConfig:
    identifier = str(uuid.uuid4())
    listener = listening.choose(listen)
    port = listener.port
    endpoints, peer_port = list(store.endpoints), 0
    if store.program:
        client_port = ports.pick(_HOST, avoid=[port])
        endpoints, peer_port = [f"https://{_HOST}:{client_port}"], ports.pick(_HOST, avoid=[port, client_port])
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
    authority = tls.new_authority(f"charmwire {config.uuid}")
    write_keys(directory, config, store, authority, os.urandom(32))
    files.write_private(directory.fresh, "")
    home.client.create(tls.issue(authority, config.operator), [config.address])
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
    tls.issue(authority, "controller", [tls.SERVER_NAME, "localhost", config.host]).save(directory.server_tls)
    files.write_private(directory.secrets_key, secrets_key)
    directory.save_etcd_login(store.login)
    if store.program:
        tls.issue(authority, "store", [tls.STORE_NAME, _HOST]).save(directory.store_tls)
    for path, content in zip(tls.Credentials.paths(directory.store_tls), store.tls, strict=True):
        if content:
            files.make_private_directory(path.parent)
            files.write_private(path, content)
