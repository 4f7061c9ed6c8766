"""The dashboard."""

import contextlib
import signal
import threading

import click

from charmwire_cli import options, terminal
from charmwire_cli.session import open_session


@click.command(epilog=options.examples("ctl dashboard", "ctl dashboard --port 8080 --no-browser"))
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: any that is free.")
@click.option("--browser/--no-browser", default=True, help="Open the address, as by default, or only print it.")
def dashboard(port: int, browser: bool) -> None:
    """Show your models in a browser, live: their topology, timeline, relation data and breakpoints.

    It runs on this computer with your certificate and your rights, until Ctrl-C. It listens only on loopback, and
    whoever has the address that it prints can act as you.
    """
    from charmwire.client import enrolment
    from charmwire_cli.dashboard import server

    home = open_session().home
    if home.registration.exists():
        enrolment.renew_if_old(home.client)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), server.serving(home, port) as running:
        click.echo(running.address)
        terminal.note("Keep that address to yourself: it acts with your rights. Ctrl-C ends the dashboard.")
        if browser:
            running.open_browser()
        threading.Event().wait()
