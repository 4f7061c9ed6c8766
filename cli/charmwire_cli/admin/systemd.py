"""A controller as a systemd service, so that it comes back after a crash or a reboot."""

import contextlib
import dataclasses
import os
import pwd
import subprocess
import time
import zlib
from pathlib import Path

from charmwire.errors import CharmwireError, Refused
from charmwire_host import builds, files, processes
from charmwire_host.home import ControllerDir

_SYSTEM_UNITS = Path("/etc/systemd/system")
_START_TIMEOUT = 20.0


@dataclasses.dataclass(frozen=True)
class Service:
    # The unit's file.
    path: str
    # It belongs to the user's own systemd, and not to the system's.
    user: bool

    @property
    def name(self) -> str:
        return Path(self.path).name


def plan(directory: ControllerDir, *, user: bool) -> Service:
    """The unit for a controller. Its name has a digest of the path, since one host may have several homes."""
    name = f"charmwire-controller-{directory.config().name}-{zlib.crc32(bytes(directory.path)):08x}.service"
    chosen = os.environ.get("XDG_CONFIG_HOME", "")
    own = Path(chosen if os.path.isabs(chosen) else "~/.config").expanduser() / "systemd/user"
    return Service(str((own if user else _SYSTEM_UNITS) / name), user)


def installed(directory: ControllerDir) -> Service | None:
    return files.load_settings(directory.service, Service) if directory.service.exists() else None


def unit_text(directory: ControllerDir, service: Service) -> str:
    home = directory.home
    interpreter, *arguments = builds.current_link(home).command("charmwire_controller", "run", directory.path)
    # Through a shell, because systemd refuses quotes and backslashes in a program's own path.
    command = " ".join(_quoted(word).replace("$", "$$") for word in (interpreter, *arguments))
    inherited = processes.daemon_environment()
    of_lxd = (f"{flavour}_{what}" for flavour in ("LXD", "INCUS") for what in ("DIR", "SOCKET", "CONF"))
    variables = {name: inherited[name] for name in ("PATH", "LANG", "CHARMWIRE_CACHE", *of_lxd) if name in inherited}
    variables["CHARMWIRE_HOME"] = str(home.path)
    lines = [
        "[Unit]",
        f"Description=charmwire controller {directory.config().name} ({directory.name})",
        *([] if service.user else ["Wants=network-online.target", "After=network-online.target"]),
        *([] if service.user else [f"RequiresMountsFor={_quoted(str(home.path))}"]),
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        f"ExecStart=/bin/sh -c 'exec \"$$@\"' sh {command}",
        *(f"Environment={_quoted(f'{name}={value}')}" for name, value in variables.items()),
        *([] if service.user else [f"User={_owner(home.path)}"]),
        f"StandardError=append:{str(directory.output).replace('%', '%%')}",
        "Restart=on-failure",
        "RestartSec=2",
        "LimitNOFILE=65536",
        "# etcd, the agents and their workloads outlive the controller's process.",
        "KillMode=process",
        "OOMPolicy=continue",
        "",
        "[Install]",
        f"WantedBy={'default' if service.user else 'multi-user'}.target",
    ]
    return "\n".join(lines) + "\n"


def install(directory: ControllerDir, service: Service) -> None:
    """Write and enable the unit. The caller restarts the controller, which then runs under it."""
    text = unit_text(directory, service)
    _systemctl(service, "show", "--property=Version")  # Before anything is written: is there a systemd to talk to?
    if installed(directory) not in (None, service):
        remove(directory)
    path = Path(service.path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}; use --user, or install what --print shows") from None
    files.save_settings(directory.service, service)
    try:
        _systemctl(service, "daemon-reload")
        _systemctl(service, "enable", service.name)
    except CharmwireError:
        remove(directory)
        raise


def remove(directory: ControllerDir) -> bool:
    """Remove the controller's unit, and return whether it had one. What is running goes on."""
    if (service := installed(directory)) is None:
        return False
    with contextlib.suppress(CharmwireError):  # Without its file, the unit starts no more in any case.
        _systemctl(service, "disable", service.name)
    Path(service.path).unlink(missing_ok=True)
    with contextlib.suppress(CharmwireError):
        _systemctl(service, "daemon-reload")
    directory.service.unlink()
    return True


def start(directory: ControllerDir) -> bool:
    """Have systemd start the controller. False if it has no unit, or systemd cannot be asked."""
    try:
        if (service := installed(directory)) is None:
            return False
        _systemctl(service, "start", service.name)
    except CharmwireError:
        return False
    deadline = time.monotonic() + _START_TIMEOUT
    while not processes.holder(directory.lock) and time.monotonic() < deadline:
        time.sleep(0.01)
    return True


def _systemctl(service: Service, *arguments: str) -> None:
    command = ["systemctl", *(["--user"] if service.user else []), "--no-ask-password", *arguments]
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise Refused("cannot use systemd: this host has no systemctl; run `ctl start` at boot instead") from None
    if result.returncode:
        reason = result.stderr.strip().partition("\n")[0].rstrip(".") or f"systemctl {arguments[0]} failed"
        raise Refused(f"cannot use systemd: {reason}; without it, run `ctl start` at boot")


def _quoted(text: str) -> str:
    if not text.isprintable():
        raise Refused(f"cannot write a systemd unit: {text!r} has a control character; move the home, or mend PATH")
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _owner(path: Path) -> str:
    uid = path.stat().st_uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
