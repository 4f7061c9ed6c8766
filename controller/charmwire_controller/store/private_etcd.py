"""An etcd member of the controller's own, as a daemon. Every call blocks, and nothing here imports gRPC."""

import dataclasses
import json
import shutil
import socket
import ssl
import time
from collections.abc import Mapping
from pathlib import Path

from charmwire.client.tls import STORE_NAME
from charmwire.errors import Refused, Unavailable
from charmwire_controller.store.base import LARGE_LIMITS, MIB
from charmwire_host import etcd_versions, processes
from charmwire_host.home import USUAL_ETCD_QUOTA

# Long enough to replay a large log on a slow disk.
_START_TIMEOUT = 60.0


@dataclasses.dataclass(frozen=True)
class PrivateEtcd:
    """One certificate serves the member and its client. It must name the host and STORE_NAME."""

    data_dir: Path
    log_file: Path
    # The member's lock file, as `charmwire_host.processes` knows it.
    pid_file: Path
    client_port: int
    peer_port: int
    ca_file: Path
    certificate_file: Path
    key_file: Path
    binary: str = "etcd"
    quota: int = USUAL_ETCD_QUOTA
    host: str = "127.0.0.1"
    name: str = "charmwire"
    # It has other members, or may get some.
    clustered: bool = False
    # For the first start of one that joins a cluster: every member's peer URL by name, its own included.
    joins: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Keep the data and drop every other member.
    alone: bool = False
    # The version of its cluster, where that is known.
    data_version: etcd_versions.Version | None = None

    @property
    def endpoint(self) -> str:
        return f"https://{self.host}:{self.client_port}"

    @property
    def peer_url(self) -> str:
        return f"https://{self.host}:{self.peer_port}"

    def has_data(self) -> bool:
        return (self.data_dir / "member" / "wal").is_dir()

    def pid(self) -> int | None:
        return processes.holder(self.pid_file)

    def start(self) -> int:
        """Start the member unless it is running, and return its pid once it serves."""
        pid = self.pid() or self.launch()
        context = self._tls_context()
        deadline = time.monotonic() + _START_TIMEOUT
        while not self._serves(context):
            if self.pid() is None:
                raise Unavailable(f"cannot start etcd: {self._last_words()}; see {self.log_file}")
            if time.monotonic() > deadline:
                raise Unavailable(f"cannot start etcd: process {pid} does not answer; see {self.log_file}")
            time.sleep(0.01)
        return pid

    def stop(self) -> None:
        processes.stop([self.pid_file])

    def versions(self) -> tuple[etcd_versions.Version | None, etcd_versions.Version | None]:
        """Its own and its cluster's, if it says. A cluster's is that of its oldest member, a few seconds later."""
        import http.client

        connection = http.client.HTTPSConnection(self.host, self.client_port, timeout=2, context=self._tls_context())
        try:
            connection.request("GET", "/version")
            said = json.load(connection.getresponse())
            return etcd_versions.parse(said["etcdserver"]), etcd_versions.parse(said["etcdcluster"])
        except (OSError, http.client.HTTPException, ValueError, KeyError):
            return None, None
        finally:
            connection.close()

    def launch(self) -> int:
        """Start it without waiting: a member of a cluster serves only once most of the others are up."""
        binary = shutil.which(self.binary)
        if binary is None:
            raise Refused(
                f"cannot start etcd: {self.binary} is not found; install etcd 3.4 or later and put it on PATH"
            )
        version = etcd_versions.check(binary, self.data_version)
        self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file in (self.log_file, self.pid_file):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        environment = etcd_versions.environment(processes.daemon_environment())
        command = [str(Path(binary).absolute()), *(f"--{flag}={value}" for flag, value in self._flags(version).items())]
        return processes.start(command, self.pid_file, self.log_file, environment)

    def _flags(self, version: etcd_versions.Version) -> dict[str, object]:
        peer = self.peer_url
        tls = {
            "trusted-ca-file": self.ca_file.absolute(),
            "cert-file": self.certificate_file.absolute(),
            "key-file": self.key_file.absolute(),
            "client-cert-auth": "true",
        }
        return {
            "name": self.name,
            "data-dir": self.data_dir.absolute(),
            "listen-client-urls": self.endpoint,
            "advertise-client-urls": self.endpoint,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": ",".join(f"{name}={url}" for name, url in (self.joins or {self.name: peer}).items()),
            "initial-cluster-state": "existing" if self.joins else "new",
            "force-new-cluster": str(self.alone).lower(),
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
            # Machines' and users' certificates come from the same CA, and must not open the store.
            "client-cert-allowed-hostname": STORE_NAME,
            "peer-cert-allowed-hostname": STORE_NAME,
            # That name is what admits a peer. etcd would also want its source address in its certificate, but the
            # kernel chooses that one: 127.0.0.1 for all of loopback, and by the route on a host with several.
            f"{'experimental-' if version < (3, 7) else ''}peer-skip-client-san-verification": "true",
            "enable-grpc-gateway": "false",
            # A lone member has nobody to wait for, and with the defaults takes 1.7 s to elect itself. It wakes for
            # every heartbeat, so a shorter one would cost an idle host more than it saves a start.
            "heartbeat-interval": 100 if self.clustered else 40,
            "election-timeout": 1000 if self.clustered else 200,
            # A member that comes back from a partition then does not depose the leader.
            "pre-vote": "true",
            # It makes each change of members wait 5 s. New ones come as learners, and we count before removing one.
            "strict-reconfig-check": "false",
            "max-txn-ops": LARGE_LIMITS.operations,
            "max-request-bytes": LARGE_LIMITS.size + MIB,
            "quota-backend-bytes": self.quota,
            # Requests stay in memory and in the write-ahead log until a snapshot, by default after 100,000 of them,
            # however large they are. A snapshot is small, since it leaves the keys out.
            "snapshot-count": 200,
            "max-wals": 2,
            "logger": "zap",
            # Why it rejects a peer is only a warning.
            "log-level": "warn",
        }

    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(self.certificate_file, self.key_file)
        return context

    def _serves(self, context: ssl.SSLContext) -> bool:
        """A handshake, because an open port may be another program's, and etcd opens its own before it is ready."""
        try:
            with (
                socket.create_connection((self.host, self.client_port), timeout=1) as connection,
                context.wrap_socket(connection, server_hostname=self.host),
            ):
                return True
        except OSError:
            return False

    def _last_words(self) -> str:
        line = processes.last_words(self.log_file)
        try:
            entry = json.loads(line)
            return str(entry.get("error") or entry["msg"])
        except (ValueError, KeyError, AttributeError):
            return line or "it ended without a word"
