"""The result of one of doctor's checks: a verdict, a message and a remedy."""

import dataclasses
import enum
from pathlib import Path


class Verdict(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclasses.dataclass(frozen=True)
class Finding:
    # "home", "disk", "clock", "certificates", "build", "etcd", "store", "quorum", "compaction", "controller",
    # "agents" or "units".
    check: str
    verdict: Verdict
    text: str
    remedy: str = ""
    log: Path | None = None


def ok(check: str, text: str) -> Finding:
    return Finding(check, Verdict.OK, text)


def warning(check: str, text: str, remedy: str, log: Path | None = None) -> Finding:
    return Finding(check, Verdict.WARNING, text, remedy, log)


def problem(check: str, text: str, remedy: str, log: Path | None = None) -> Finding:
    return Finding(check, Verdict.PROBLEM, text, remedy, log)
