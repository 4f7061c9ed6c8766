"""The systemd service that runs the agent of a container or a remote machine."""

from pathlib import Path

# The agent exits with this when its machine has been removed, and is then not started again.
RETIRED = 3


def name(machine: Path) -> str:
    return f"charmwire-{machine.name}.service"


def command(machine: Path) -> list[str]:
    return [str(machine / "kit/bin/python"), "-I", "-m", "charmwire_agent", str(machine)]


def text(machine: Path) -> str:
    """For a machine directory under /var/lib/charmwire, whose path needs no quoting."""
    return f"""\
[Unit]
Description=charmwire machine agent
After=network.target
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(command(machine))}
Restart=always
RestartSec=500ms
RestartPreventExitStatus={RETIRED}
SuccessExitStatus={RETIRED}
TimeoutStopSec=10
# What hooks leave running outlives the agent.
KillMode=process

[Install]
WantedBy=multi-user.target
"""
