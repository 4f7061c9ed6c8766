"""`ctl demo --dashboard`: the same story, told in the dashboard's captions at the pace of reading them."""

import contextlib
import itertools
import threading

import click

from charmwire_cli import terminal
from charmwire_cli.dashboard import server
from charmwire_cli.demo import story
from charmwire_cli.invocation import Runner
from charmwire_host.home import Home

_WORDS_A_SECOND = 3.5
# For the eye to find a new view, and to see what a command has done.
_GLANCE = 2.0
_AFTERMATH = 3.0
_MODEL = "#/models/default"


def tell(run: Runner) -> None:
    """It begins when the page is open, and afterwards leaves the model to be explored, until Ctrl-C."""
    with story.throwaway_home():
        story.bootstrap(run)
        with server.serving(Home()) as dashboard:
            story.say("The story goes on in the dashboard, as soon as this address is open:")
            click.echo(dashboard.address)
            dashboard.open_browser()
            dashboard.opened.wait()
            _play(_Narrator(dashboard, run))
            with contextlib.suppress(KeyboardInterrupt):
                terminal.note("Ctrl-C ends the demo and removes its controller.")
                threading.Event().wait()


class _Narrator:
    def __init__(self, dashboard: server.Dashboard, run: Runner) -> None:
        self._dashboard, self._run = dashboard, run
        self._numbers = itertools.count(1)

    def scene(self, view: str, text: str, *commands: str, is_last: bool = False) -> None:
        """Show a view and a caption. Once there has been time to read that, run its commands."""
        self._dashboard.hurried.clear()
        story.say(text)
        caption = {"text": text, "command": "\n".join(f"ctl {each}" for each in commands), "isLast": is_last}
        self._dashboard.narrate({"number": next(self._numbers), "address": f"{_MODEL}/{view}", **caption})
        if not is_last:
            self._rest(_GLANCE + len(text.split()) / _WORDS_A_SECOND)
        for command in commands:
            story.ctl(self._run, command)
        self._rest(_AFTERMATH if commands else 0)

    def _rest(self, seconds: float) -> None:
        self._dashboard.hurried.wait(seconds)


def _play(narrator: _Narrator) -> None:
    scene = narrator.scene
    scene(
        "topology",
        "Three charms: compute needs identity, and identity needs database.",
        *(f"deploy ./{charm}" for charm in ("compute", "identity", "database")),
    )
    scene(
        "topology",
        "Relate them in the “wrong” order: compute meets identity before identity has a database.",
        "add-relation compute identity",
        "wait",
    )
    scene("units/compute/0", "compute is waiting, and nothing has failed. Its page says what it is waiting for.")
    scene(
        "topology",
        "Now give identity its database. Watch each write travel along its relation and wake the other side.",
        "add-relation identity database",
        "wait --status active --fail-on-error",
    )
    scene(
        "timeline",
        "The timeline has each hook that ran, an arrow from the write that caused it, and the critical path.",
    )
    scene("relations/0", "identity tied ready=true to its port. compute has that value only while the server answers.")
    scene(
        "topology",
        "Now kill identity's server. It would be back in a blink, so a breakpoint holds the hook that restarts it.",
        "break identity update-status --once",
        "exec --unit identity/0 'kill -9 $(head -1 server.lock)'",
    )
    scene(
        "topology", "No command followed, yet readiness is withdrawn from the relation, and compute is waiting again."
    )
    scene("debugger", "The held hook is in the debugger's inbox, where you could continue it or step through.")
    scene(
        "topology",
        "Let it go on. The server starts, readiness returns, and compute wakes by itself.",
        "continue --all",
        "wait --status active --fail-on-error",
    )
    scene(
        "topology",
        "That is the story. The model is yours to explore, until you press Ctrl-C in the terminal.",
        is_last=True,
    )
