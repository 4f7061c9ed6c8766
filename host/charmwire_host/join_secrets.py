"""The keys and settings that a controller hands to a new one of its control plane, and installing that one."""

from charmwire.client import private_files, tls
from charmwire.v1.controller_pb2 import ControllerJoinSecrets
from charmwire_host import ca, etcd_versions, ports
from charmwire_host.home import METRICS_OFF, ControllerConfig, ControllerDir, EtcdLogin


def pack(directory: ControllerDir) -> ControllerJoinSecrets:
    config, authority = directory.config(), tls.Credentials.load(directory.authority)
    secrets = ControllerJoinSecrets(
        uuid=config.uuid,
        name=config.name,
        operator=config.operator,
        prefix=config.prefix,
        machine_network=config.machine_network,
        etcd_endpoints=config.etcd_endpoints,
        private_etcd=config.has_private_etcd,
        etcd_quota=config.etcd_quota,
        etcd_maintenance=config.etcd_maintenance,
        etcd_version=str(directory.etcd_version() or ""),
        no_metrics=config.metrics == METRICS_OFF,
        authority=authority.certificate,
        authority_key=authority.key,
        secrets_key=directory.secrets_key.read_bytes(),
    )
    if not config.has_private_etcd:
        paths = tls.Credentials.paths(directory.store_tls)
        secrets.store_ca, secrets.store_certificate, secrets.store_key = (
            p.read_bytes() if p.exists() else b"" for p in paths
        )
    if login := directory.etcd_login():
        secrets.etcd_user, secrets.etcd_password = login.user, login.password
    return secrets


def install(
    secrets: ControllerJoinSecrets, directory: ControllerDir, host: str, *, sibling: ControllerConfig | None = None
) -> None:
    """Write a controller with that address, which joins the others by itself when it is run.

    `sibling` is another in the same home. Without one, this is on a machine.
    """
    taken = [port for each in directory.home.controllers() if each.exists() for port in _ports(each.config())]
    port, endpoints, peer_port = ports.pick(host, avoid=taken), list(secrets.etcd_endpoints), 0
    version = etcd_versions.parse(secrets.etcd_version)
    program = etcd_versions.choose(sibling.etcd_program if sibling else "", version) if secrets.private_etcd else ""
    authority = tls.Credentials(secrets.authority, secrets.authority, secrets.authority_key)
    authority.save(directory.authority)
    ca.issue(authority, "controller", [tls.SERVER_NAME, "localhost", host]).save(directory.server_tls)
    private_files.write_private(directory.secrets_key, secrets.secrets_key)
    directory.save_etcd_login(EtcdLogin(secrets.etcd_user, secrets.etcd_password) if secrets.etcd_user else None)
    if program:
        directory.save_etcd_version(version)
        client_port = ports.pick(host, avoid=[*taken, port])
        peer_port = ports.pick(host, avoid=[*taken, port, client_port])
        endpoints.insert(0, f"https://{host}:{client_port}")
        ca.issue(authority, "store", [tls.STORE_NAME, host]).save(directory.store_tls)
    given = secrets.store_ca, secrets.store_certificate, secrets.store_key
    for path, content in zip(
        tls.Credentials.paths(private_files.make_private_directory(directory.store_tls)), given, strict=True
    ):
        if content:
            private_files.write_private(path, content)
    config = ControllerConfig(
        uuid=secrets.uuid,
        name=secrets.name,
        operator=secrets.operator,
        host=host,
        port=port,
        machine_network=secrets.machine_network,
        store="etcd",
        prefix=secrets.prefix,
        etcd_endpoints=endpoints,
        etcd_program=program,
        etcd_peer_port=peer_port,
        seated=True,
        etcd_quota=secrets.etcd_quota,
        etcd_maintenance=secrets.etcd_maintenance,
        metrics=METRICS_OFF if secrets.no_metrics else "",
        on_machine=sibling is None,
        listen=sibling.listen if sibling else "",
        fixed_port=sibling.fixed_port if sibling else True,
    )
    directory.save_config(config)  # Last: with this, the controller exists.


def _ports(config: ControllerConfig) -> list[int]:
    """Those of a sibling, which may not be listening now."""
    own_member = [int(config.etcd_endpoints[0].rpartition(":")[2])] if config.has_private_etcd else []
    return [config.port, config.etcd_peer_port, *own_member]
