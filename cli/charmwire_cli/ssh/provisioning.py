"""Making another host a machine: over SSH, or by a command that is run there. Both end in the same installer."""

import base64
import contextlib
import gzip
import shlex
import subprocess
import tempfile
import time
from typing import IO

from charmwire.client import tls
from charmwire.errors import CharmwireError, NotFound, Refused
from charmwire.v1.hosts_pb2 import FindMachineRequest, InstallerRequest, Invitation, InviteRequest
from charmwire.v1.hosts_pb2_grpc import HostsStub
from charmwire.v1.operator_pb2 import RemoveRequest
from charmwire.v1.operator_pb2_grpc import MachinesStub
from charmwire_cli import terminal
from charmwire_cli.session import Session
from charmwire_cli.ssh import openssh

_SCRATCH = 'd=$(mktemp -d) && trap "rm -f $d/?; rmdir $d" EXIT && cd "$d" || exit'
# curl makes one gRPC call: an empty request is five zero bytes, and ten bytes come before the reply's content.
_JOIN = "; ".join(
    (
        _SCRATCH,
        'echo "$0" | base64 -di | gunzip >t || { echo ERROR the token is cut short or changed >&2; exit 1; }',
        "head -c 5 /dev/zero >q; : >h",
        'for a; do curl -sS --http2 --noproxy "*" --connect-timeout 5 --cacert t --cert t --connect-to "::$a"'
        " -H content-type:application/grpc -H te:trailers --data-binary @q -D h -o r"
        f" https://{tls.SERVER_NAME}/charmwire.v1.Hosts/GetInstaller && break; done",
        'grep -q "^grpc-status: 16" h && { echo ERROR the token has expired or was withdrawn >&2; exit 1; }',
        'grep -q "^grpc-status: 0" h ||'
        ' { echo ERROR cannot get the agent from "$@" $(sed -n s/^grpc-message//p h) >&2; exit 1; }',
        'tail -c +11 r >i && sh "$d/i" "$d/t" "$@"',
    )
)
_READY = "charmwire is ready"
# Nothing secret is among the arguments, which other users of the host could read.
_RECEIVE = "; ".join(
    (
        _SCRATCH,
        f"echo; echo {_READY}",
        'read -r t && read -r a && echo "$t" | base64 -d >t && cat >i && sh "$d/i" "$d/t" $a',
    )
)


def join_command(invitation: Invitation) -> str:
    """The command line that makes a host a machine. Its token is the ticket with the CA's certificate."""
    token = base64.b64encode(gzip.compress(invitation.ticket, mtime=0)).decode()
    return shlex.join(["sh", "-c", _JOIN, token, *invitation.addresses])


def over_ssh(session: Session, request: InviteRequest) -> str:
    """Install the agent, and return the machine's name. With one connection, a passphrase is asked for once."""
    host, hosts = request.ssh.destination, session.stub(HostsStub)
    installer = hosts.GetInstaller(InstallerRequest()).content
    command = [*openssh.command("ssh", request.ssh, [openssh.Option("T")]), host, shlex.join(["sh", "-c", _RECEIVE])]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors) as ssh,
    ):
        assert ssh.stdin and ssh.stdout
        if not any(line.strip() == _READY.encode() for line in ssh.stdout):  # A login script may print too.
            ssh.wait()
            raise Refused(f"cannot log in to {host}: {_complaint(errors)}; `ssh {host}` must work first")
        invitation = hosts.Invite(request)
        try:
            terminal.note(f"Installing the agent on {host}")
            lines = [base64.b64encode(invitation.ticket), " ".join(invitation.addresses).encode(), installer]
            said, _ = ssh.communicate(b"\n".join(lines))
            if ssh.returncode:
                raise Refused(f"cannot add {host}: {_complaint(errors)}")
        except BaseException:
            ssh.terminate()
            _withdraw(session, invitation.machine)
            raise
    terminal.note(*(line for line in said.decode(errors="replace").splitlines() if line.startswith("WARNING")))
    return str(invitation.machine)


def _complaint(errors: IO[bytes]) -> str:
    errors.seek(0)
    lines = errors.read().decode(errors="replace").strip().splitlines()
    return lines[-1].strip().removeprefix("ERROR ").rstrip(".") if lines else "the connection was closed"


def _withdraw(session: Session, machine: str) -> None:
    with contextlib.suppress(CharmwireError):
        session.stub(MachinesStub).Remove(RemoveRequest(model=session.model, names=[machine], force=True))
        deadline = time.monotonic() + 5
        with contextlib.suppress(NotFound):
            while time.monotonic() < deadline:
                session.stub(HostsStub).Find(FindMachineRequest(model=session.model, target=machine))
                time.sleep(0.02)
