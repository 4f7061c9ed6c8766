"""OpenSSH's command lines: those that we write, and the options that users give us in the same spelling."""

import dataclasses
import re
import shutil
from collections.abc import Sequence

from charmwire import names
from charmwire.errors import InvalidInput, Refused
from charmwire.v1.records_pb2 import SshAccess

# The options that take a value.
SSH_VALUED = "BbcDEeFIiJLlmOoPpQRSWw"
SCP_VALUED = "cDFiJloPSX"

_DESTINATION = re.compile(
    r"(?:(?P<user>\w[\w.@$+-]*)@)?(?:\[(?P<ipv6>[0-9a-f:.]+(?:%\w+)?)\]|(?P<host>\w[\w.-]*))(?::(?P<port>[0-9]{1,5}))?",
    re.IGNORECASE,
)
_NO_HOST_KEY_CHECKS = ("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "LogLevel=ERROR")


@dataclasses.dataclass(frozen=True)
class Option:
    letter: str
    value: str | None = None

    def words(self) -> list[str]:
        return [f"-{self.letter}", *([] if self.value is None else [self.value])]


def parse_destination(text: str) -> SshAccess:
    """[USER@]HOST[:PORT]."""
    match = _DESTINATION.fullmatch(text.removeprefix("//"))
    if not match or (match["port"] and not 0 < int(match["port"]) < 65536):
        raise InvalidInput(f"invalid host {names.quote(text)}: write it like ssh:USER@HOST or ssh:USER@HOST:PORT")
    host = match["ipv6"] or match["host"]
    return SshAccess(destination=f"{match['user']}@{host}" if match["user"] else host, port=int(match["port"] or 0))


def split_options(words: Sequence[str], valued: str) -> tuple[list[Option], list[str]]:
    """The leading options, and the words after them."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        if (word := rest.pop(0)) == "--":
            break
        for index, letter in enumerate(word[1:], start=2):
            if not letter.isalnum():
                raise InvalidInput(f"unknown option {names.quote(word)}; ctl's own options go before the target")
            if letter not in valued:
                options.append(Option(letter))
                continue
            if not (word[index:] or rest):
                raise InvalidInput(f"the option -{letter} needs a value")
            options.append(Option(letter, word[index:] or rest.pop(0)))
            break
    return options, rest


def command(program: str, access: SshAccess, options: Sequence[Option] = (), *, check_keys: bool = True) -> list[str]:
    """An ssh or scp command up to its operands. The user's options come first, since OpenSSH takes the first value."""
    if not shutil.which(program):
        raise Refused(f"cannot find {program}; install the package openssh-client")
    words = [program, *(word for option in options for word in option.words())]
    if access.port:
        words += ["-o", f"Port={access.port}"]
    if access.private_key:
        words += ["-i", access.private_key]
    return [*words, *(() if check_keys else _NO_HOST_KEY_CHECKS), "--"]


def destination(access: SshAccess, user: str, *, for_scp: bool = False) -> str:
    own_user, _, host = access.destination.rpartition("@")
    host = f"[{host}]" if for_scp and ":" in host else host
    return f"{user or own_user}@{host}".removeprefix("@")
