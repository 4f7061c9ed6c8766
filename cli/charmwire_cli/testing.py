"""A throwaway controller and its models, for the pytest plugin."""

import contextlib
import functools
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from charmwire.client.home import MODEL_VARIABLES
from charmwire.errors import CharmwireError
from charmwire_cli import shim_scripts
from charmwire_host import files
from charmwire_host.home import Home

if TYPE_CHECKING:
    import jubilant

    from charmwire.client.client import Client

_LOG_LINES = 200


class CommandFailed(subprocess.CalledProcessError):
    def __str__(self) -> str:
        return f"`{shlex.join(self.cmd)}` exited {self.returncode}:\n{self.stderr}"


class Sandbox:
    """A temporary folder with a home and the shims."""

    def __init__(self, default_machine: str | None = None) -> None:
        self._flags = [f"--default-machine={default_machine}"] if default_machine else []
        self._folder = Path(tempfile.mkdtemp(prefix="charmwire-pytest-"))
        self.home = Home(self._folder / "home")
        self.shims = self._folder / "bin"
        shim_scripts.write(self.shims)
        self._numbers = itertools.count(1)
        self._is_started = False

    def variables(self) -> dict[str, str | None]:
        """What to change in the environment. None is for a variable to remove."""
        return {
            **dict.fromkeys(MODEL_VARIABLES),
            "CHARMWIRE_HOME": str(self.home.path),
            "PATH": os.pathsep.join((str(self.shims), os.environ.get("PATH", os.defpath))),
            # A test's process may hold a Client and start programs. gRPC reads this when it is first imported.
            "GRPC_ENABLE_FORK_SUPPORT": "0",
        }

    def ctl(self, *arguments: object, model: str | None = None, input: str = "") -> str:
        words = [str(argument) for argument in arguments]
        merged = os.environ | self.variables() | {"CHARMWIRE_MODEL": model}
        result = subprocess.run(
            [sys.executable, "-P", "-m", "charmwire_cli", *words],
            env={name: value for name, value in merged.items() if value is not None},
            input=input,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode:
            raise CommandFailed(result.returncode, ["ctl", *words], result.stdout, result.stderr)
        return result.stdout

    def start(self) -> None:
        if not self._is_started:
            self.ctl("bootstrap", *self._flags)
            self._is_started = True

    @contextlib.contextmanager
    def model(self) -> Iterator["Model"]:
        """A new model, which is the current one until the block ends and destroys it."""
        self.start()
        model, before = Model(self, f"test-{next(self._numbers)}"), self.home.current_model()
        self.ctl("add-model", model.model)
        try:
            yield model
        finally:
            self.home.set_current_model(before)
            if "client" in vars(model):
                model.client.close()
            self.ctl("destroy-model", model.model, "--no-prompt", "--force", "--destroy-storage")

    def evidence(self) -> list[tuple[str, str]]:
        """The status and the end of the log of every model that has either, under titles."""
        if not self._is_started:
            return []
        sections = []
        try:
            for model in json.loads(self.ctl("models", "--format", "json"))["models"]:
                name = model["short-name"]
                log = self.ctl("debug-log", "--limit", _LOG_LINES, model=name)
                if log or model.get("machines"):
                    sections.append((f"charmwire status of {name}", self.ctl("status", "--relations", model=name)))
                    sections.append((f"charmwire log of {name}", log))
        except CommandFailed as failure:
            sections.append(("charmwire log", str(failure)))
        return sections

    def close(self) -> None:
        if self.home.marker.exists():
            self.ctl("destroy-controller", "--no-prompt", "--force", "--destroy-storage")
        self._is_started = False
        files.remove_tree(self._folder)


class Model:
    """What the `charmwire` fixture gives a test."""

    def __init__(self, sandbox: Sandbox, name: str) -> None:
        self._sandbox = sandbox
        self.model = name
        self.home = sandbox.home.path

    def ctl(self, *arguments: object, input: str = "") -> str:
        """Run ctl on this model and return its stdout. Raises CalledProcessError, with its stderr, if it fails."""
        return self._sandbox.ctl(*arguments, model=self.model, input=input)

    def wait(self, *applications: str, status: str = "", timeout: float = 180, fail_on_error: bool = False) -> None:
        """Return as soon as no hook is running or due, and the workloads have that status."""
        __tracebackhide__ = True
        try:
            self.client.wait(*applications, status=status, timeout=timeout, fail_on_error=fail_on_error)
        except CharmwireError as error:
            raise error.with_traceback(None) from None  # The message is the news, and our frames are not.

    @functools.cached_property
    def client(self) -> "Client":
        from charmwire.client.client import Client

        return Client(self.model, home=self.home)

    @functools.cached_property
    def juju(self) -> "jubilant.Juju":
        """This model in jubilant, which must be installed."""
        import jubilant

        return jubilant.Juju(model=self.model, cli_binary=self._sandbox.shims / "juju")
