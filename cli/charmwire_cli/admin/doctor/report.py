"""Running the checks, causes before their effects, so that the first problem's remedy is the one to start with."""

import concurrent.futures
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from charmwire import names
from charmwire.errors import CharmwireError
from charmwire_cli.admin.doctor import host, store
from charmwire_cli.admin.doctor.findings import Finding, Verdict, problem
from charmwire_cli.output import without_empty
from charmwire_host.home import Home


@dataclasses.dataclass(frozen=True)
class Report:
    findings: list[Finding]
    logs: list[Path]

    @property
    def is_healthy(self) -> bool:
        return all(each.verdict != Verdict.PROBLEM for each in self.findings)

    @property
    def next_step(self) -> str:
        ranked = (
            each for verdict in (Verdict.PROBLEM, Verdict.WARNING) for each in self.findings if each.verdict == verdict
        )
        return next((each.remedy for each in ranked), "")

    def document(self) -> dict[str, Any]:
        checks = [
            {"check": each.check, "status": each.verdict.value, "message": each.text}
            | without_empty({"remedy": each.remedy, "log": each.log and str(each.log)})
            for each in self.findings
        ]
        return {"healthy": self.is_healthy, "checks": checks, "logs": [*map(str, self.logs)], "next": self.next_step}

    def text(self) -> str:
        lines = []
        for each in self.findings:
            verdict = each.verdict.value if each.verdict == Verdict.OK else each.verdict.upper()
            lines.append(f"{verdict:<9}{each.check:<14}{each.text}")
            lines += [f"{'':<23}{more}" for more in (each.remedy, each.log and f"log: {each.log}") if more]
        lines += ["", "Logs:", *(f"  {path}" for path in self.logs)] if self.logs else []
        lines += ["", f"Next: {self.next_step}" if self.next_step else "Nothing is wrong."]
        return "\n".join(map(names.printable, lines))


def examine(home: Home) -> Report:
    if not home.client.exists():
        remedy = (
            "run `ctl bootstrap --restore FILE`" if home.machines() else "run `ctl bootstrap`, or set CHARMWIRE_HOME"
        )
        return Report([problem("home", f"there is no controller in {home.path}", remedy)], [])
    logs = [path for each in home.controllers() for path in (each.log, each.output, each.etcd / "etcd.log")]
    logs = [path for path in logs if path.exists()]
    if home.machines():
        logs.append(home.machines_root / "*/*/agent.log")
    return Report(list(_findings(home)), logs)


def _findings(home: Home) -> Iterator[Finding]:
    local = {}
    for directory in home.controllers():
        try:
            local[directory.config().address] = directory
        except CharmwireError as error:
            yield problem("home", str(error), store.RESTORE)
            return
    if not local and home.builds_root.exists():
        yield problem("home", f"the controller's files are gone from {home.controllers_root}", store.RESTORE)
    addresses = list(dict.fromkeys([*local, *home.client.addresses()]))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        stored = threads.submit(_safely, "store", lambda: store.examine(list(local.values())) if local else ())
        answers = list(threads.map(lambda address: _probe(home, address), addresses))
    skew = max((each.skew for each in answers if each.skew is not None), default=None)
    yield from _safely("disk", lambda: host.disk(home))
    yield from _safely("clock", lambda: host.clock(home, time.time(), skew))
    yield from _safely("certificates", lambda: host.certificates(home, time.time()))
    yield from _safely("build", lambda: host.build(home))
    yield from _safely("containers", lambda: host.privileged_containers(home))
    yield from stored.result()
    yield from _safely("controller", lambda: map(host.controller, addresses, map(local.get, addresses), answers))
    yield from _safely("agents", lambda: host.agents(home, next((e.details for e in answers if e.details), None)))
    if serving := [address for address, answer in zip(addresses, answers, strict=True) if answer.details]:
        yield from _safely("units", lambda: host.units(host.list_models(home, serving[0])))


def _probe(home: Home, address: str) -> host.Probe:
    try:
        return host.probe_controller(home, address)
    except CharmwireError as error:
        return host.Probe(str(error))


def _safely(check: str, work: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """What keeps a check from running is a finding too, and the others go on."""
    try:
        return list(work())
    except (CharmwireError, OSError) as error:
        return [problem(check, f"cannot check: {error}", "mend that, and run `ctl doctor` again")]
