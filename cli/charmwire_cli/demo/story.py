"""compute needs identity, identity needs database, and they are related in the wrong order."""

import http.client
import time

import click

from charmwire.errors import Refused
from charmwire.v1.reports_pb2 import StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli.demo.stage import ctl, say, show, throwaway_home
from charmwire_cli.session import Session

# The default in charms/compute/config.yaml.
_COMPUTE_PORT = 8103


def tell() -> None:
    began = time.monotonic()
    with throwaway_home():
        say("A throwaway controller and three charms: compute needs identity, and identity needs database.")
        ctl("bootstrap")
        for charm in ("compute", "identity", "database"):
            ctl(f"deploy ./{charm}")

        say('Relate them in the "wrong" order: compute meets identity before identity has a database.')
        ctl("add-relation compute identity")
        ctl("wait")
        ctl("status")

        say("compute is waiting, and nothing has failed. Now give identity its database.")
        ctl("add-relation identity database")
        ctl("wait --status active --fail-on-error")
        settled = time.monotonic() - began

        say("Once it really answered, identity's server ran `relation-set ready=true` outside any hook.")
        ctl("show-relation compute identity")

        say("That woke compute.")
        ctl("status")

        say("One request through all three servers.")
        _request(_address_of("compute"), "/admin")

        say(f"From nothing to settled took {settled:.1f} s. Clean up.")
        ctl("destroy-controller --no-prompt")


def _address_of(application: str) -> str:
    session = Session()
    try:
        status = session.stub(ReportsStub).GetStatus(StatusRequest(model=session.model))
    finally:
        session.close()
    return next(str(unit.address) for each in status.applications if each.name == application for unit in each.units)


def _request(host: str, path: str) -> None:
    show(f"curl http://{host}:{_COMPUTE_PORT}{path}")
    connection = http.client.HTTPConnection(host, _COMPUTE_PORT, timeout=20)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise Refused(f"compute answered {response.status} {response.reason}")
        click.echo(response.read(), nl=False)
    except (OSError, http.client.HTTPException) as error:
        raise Refused(f"cannot reach compute at {host}:{_COMPUTE_PORT}: {error}") from None
    finally:
        connection.close()
