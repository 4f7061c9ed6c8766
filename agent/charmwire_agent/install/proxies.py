"""The model's proxy settings, as hooks, shells, apt and snapd each take them."""

import asyncio
import logging
import re
import shlex
import shutil
import threading
from pathlib import Path
from typing import NoReturn

from charmwire import settings
from charmwire.client import private_files
from charmwire.errors import CharmwireError
from charmwire.state.snapshot import State
from charmwire.v1.records_pb2 import Model
from charmwire_agent.connection import wakeups
from charmwire_agent.connection.view import View
from charmwire_host import files, system
from charmwire_host.machine_dir import MachineConfig, MachineDir
from charmwire_host.supervision import wait_for_event

logger = logging.getLogger(__name__)

_SCHEMES = ("http", "https", "ftp")
_SNAP_SCHEMES = ("http", "https")


def variables(model: Model) -> dict[str, str]:
    """The standard variables, in both cases. The juju- settings never set them: a charm uses those where it chooses."""
    found = {f"{scheme}_proxy": url for scheme in _SCHEMES if (url := settings.text(model, f"{scheme}-proxy"))}
    if (found or "no-proxy" in model.settings) and (hosts := settings.text(model, "no-proxy")):
        found["no_proxy"] = hosts
    return found | {name.upper(): value for name, value in found.items()}


def apt_configuration(model: Model) -> str:
    """As in Juju, an apt- setting that is empty falls back on the juju- one, and that on the plain one."""
    bypass = settings.text(model, "apt-no-proxy") or ",".join(
        settings.text(model, name) for name in ("juju-no-proxy", "no-proxy")
    )
    # apt takes only single hosts here, and no IPv6 address.
    hosts = [host for host in dict.fromkeys(re.split(r"[,\s]+", bypass)) if re.fullmatch(r"\w[\w.-]*", host)]
    lines = []
    for scheme in _SCHEMES:
        urls = (settings.text(model, f"{prefix}{scheme}-proxy") for prefix in ("apt-", "juju-", ""))
        if url := next(filter(None, urls), ""):
            url = url if "://" in url else f"http://{url}"
            lines.append(f'Acquire::{scheme}::Proxy "{_for_apt(url)}";\n')
            lines += [f'Acquire::{scheme}::Proxy::{host} "DIRECT";\n' for host in hosts]
    return "".join(lines)


def _for_apt(url: str) -> str:
    """apt's strings have no escapes, but a URL has."""
    return re.sub(r'["\s]', lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), url)


class MachineProxies:
    """Keeps a machine in step with the settings. One that is not ours alone is changed only in its own directory."""

    def __init__(self, machine: MachineDir, config: MachineConfig, state: State, etc: Path = Path("/etc")) -> None:
        self._state = state
        self._is_owned = config.owned
        name = f"charmwire-proxy-{config.model_uuid[:8]}-{config.name}"  # A host can be several machines.
        self._apt = etc / f"apt/apt.conf.d/95{name}" if config.owned else machine.path / "apt.conf"
        self._profile = etc / f"profile.d/{name}.sh"
        self._snap_notes = machine.path / "snap-proxies"
        self._lock = threading.Lock()
        self._applied: Model | None = None
        # The record that the variables were last worked out from, and those variables.
        self._variables: tuple[Model, dict[str, str]] | None = None

    async def follow(self, view: View) -> NoReturn:
        """Apply each change at once, for the workloads and timers that use apt between hooks."""
        wake = asyncio.Event()
        with view.watching(wakeups.MACHINE, wake):
            await view.ready.wait()
            while True:
                await self.prepare()
                await wait_for_event(wake, None)

    async def prepare(self) -> dict[str, str]:
        """Bring the machine up to date, and return the variables for a hook, a command or a shell."""
        model = self._state.get(Model, "model") or Model()
        if not self._is_current(model):
            try:
                await asyncio.to_thread(self.apply, model)
            except (CharmwireError, OSError) as error:
                logger.warning("cannot apply the model's proxy settings: %s", error)
        if self._variables is None or self._variables[0] is not model:
            needs_pointer = not self._is_owned and apt_configuration(model)
            pointer = {"APT_CONFIG": str(self._apt)} if needs_pointer else {}
            self._variables = model, variables(model) | pointer
        return dict(self._variables[1])

    def _is_current(self, model: Model) -> bool:
        """While a snap proxy is set it never is, since a hook may have just installed snapd."""
        wants_snapd = self._is_owned and any(settings.text(model, f"snap-{each}-proxy") for each in _SNAP_SCHEMES)
        if wants_snapd or (applied := self._applied) is None:
            return False
        return applied is model or dict(applied.settings) == dict(model.settings)

    def apply(self, model: Model) -> None:
        """Blocks. It writes only what has changed, and `Model()` undoes it all."""
        with self._lock:
            _keep(self._apt, apt_configuration(model))
            if self._is_owned:
                exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables(model).items())
                _keep(self._profile, "".join(exports))
                self._tell_snapd(model)
            self._applied = model

    def _tell_snapd(self, model: Model) -> None:
        """Our notes say what we have set, so that a proxy which someone else gave snapd is left alone."""
        for scheme in _SNAP_SCHEMES:
            url, note = settings.text(model, f"snap-{scheme}-proxy"), self._snap_notes / scheme
            if url != _read(note) and shutil.which("snap"):
                system.run("snap", "set", "system", f"proxy.{scheme}={url}")
                private_files.make_private_directory(self._snap_notes)
                _keep(note, url)


def _keep(path: Path, text: str) -> None:
    """Make the file hold the text, or go if there is none."""
    if text == _read(path):
        return
    if text:
        files.write_public(path, text)
    else:
        path.unlink()


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""
