"""What is asked of a store and what it offers: channels, bases, revisions and their files."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from charmwire import names
from charmwire.errors import InvalidInput, Refused
from charmwire_host.charmhub.replies import Reply

RISKS = ("stable", "candidate", "beta", "edge")
_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,99}")
# Charms are released for these systems only, whatever the machine runs.
_SYSTEMS = ("ubuntu", "centos")


def parse_channel(text: str) -> str:
    """[TRACK/]RISK[/BRANCH]. No track is added, since a charm's default track need not be `latest`."""
    parts = text.split("/") if text else ["stable"]
    if len(parts) == 1 and parts[0] not in RISKS:
        parts.append("stable")
    from_risk = parts if parts[0] in RISKS else parts[1:]
    if from_risk[0] not in RISKS or len(from_risk) > 2 or not all(map(_WORD.fullmatch, parts)):
        raise InvalidInput(
            f"invalid channel {names.quote(text)}: write [TRACK/]RISK[/BRANCH], with a risk of {', '.join(RISKS)}"
        )
    return "/".join(parts)


def with_track(channel: str) -> str:
    """A channel as a reply names it, where no track means `latest`."""
    return f"latest/{channel}" if channel.partition("/")[0] in RISKS else channel


def may_answer(released: str, asked: str) -> bool:
    """Whether a release in that TRACK/RISK could answer for the channel: on its track, and no riskier."""
    track, _, risk = released.partition("/")
    parts = asked.split("/")
    asked_track, asked_risk = (track, parts[0]) if parts[0] in RISKS else parts[:2]  # Any may be the default track.
    return track == asked_track and risk.partition("/")[0] in RISKS[: RISKS.index(asked_risk) + 1]


def is_store_base(base: str) -> bool:
    return base.partition("@")[0] in _SYSTEMS


def read_bases(bases: Sequence[Reply], architecture: str) -> list[str]:
    """Those for the architecture, each like ubuntu@22.04, or "all"."""
    found = []
    for base in bases:
        name, version = base["name"].text(), base["channel"].text().partition("/")[0]
        is_ours = architecture == "all" or base["architecture"].text() in (architecture, "all")
        if is_ours and _WORD.fullmatch(name) and _WORD.fullmatch(version):
            found.append("all" if "all" in (name, version) else f"{name}@{version}")
    return list(dict.fromkeys(found))


def best_base(bases: Sequence[str]) -> str:
    """The newest Ubuntu LTS, or else the first."""
    return max((base for base in bases if re.fullmatch(r"ubuntu@[0-9][02468]\.04", base)), default=bases[0])


@dataclasses.dataclass(frozen=True)
class Query:
    """A wish for a charm or a bundle. A revision decides the charm, and the channel then decides only its resources."""

    name: str
    architecture: str
    channel: str = "stable"
    revision: int | None = None
    # Empty to leave the choice to the store.
    base: str = ""
    # Resources whose revisions are not to be the channel's.
    pins: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The store's own key for the charm, which outlives a change of name.
    id: str = ""


@dataclasses.dataclass(frozen=True)
class File:
    url: str
    size: int
    sha256: str


@dataclasses.dataclass(frozen=True)
class Resource:
    revision: int
    file: File


@dataclasses.dataclass(frozen=True)
class Release:
    """One revision of a charm or a bundle, with the resources that go with it."""

    id: str
    name: str
    revision: int
    is_bundle: bool
    # What it was chosen for, among `bases`. Empty if any will do.
    base: str
    bases: Sequence[str]
    file: File
    resources: Mapping[str, Resource]
    metadata_yaml: str
    # The store's own description of all this, from which `read_release` makes it again.
    result: Reply

    def supports(self, base: str) -> bool:
        return not base or base in self.bases or "all" in self.bases


def read_release(result: Reply, query: Query, base: str) -> Release:
    """From one result of the store's `refresh` call, which was asked for that base or for none."""
    charm = result["charm"]
    name = result["name"].text() or charm["name"].text()
    name = name if names.is_valid("application", name) else query.name
    revision = _revision(charm, name)
    bases = read_bases(charm["bases"].elements(), query.architecture) if charm["bases"] else [base or "all"]
    if not bases:
        built = names.listing({each["architecture"].text()[:20] for each in charm["bases"].elements()})
        raise Refused(f"revision {revision} of {name} is built for {built}, not {query.architecture}; choose another")
    return Release(
        id=(result["id"].text() or charm["id"].text())[:100],
        name=name,
        revision=revision,
        is_bundle=charm["type"].text() == "bundle",
        base=base or ("" if "all" in bases else best_base(bases)),
        bases=bases,
        file=_file(charm, name),
        resources={
            key: Resource(_revision(each, what), _file(each, what))
            for each in charm["resources"].elements()
            if each["type"].text() in ("file", "")
            for key in [each["name"].text()]
            for what in [f"resource {names.quote(key)} of {name}"]
        },
        metadata_yaml=charm["metadata-yaml"].text(),
        result=result,
    )


def _revision(entity: Reply, what: str) -> int:
    if (revision := entity["revision"].count()) is None:
        raise Refused(f"the store's answer gives no revision for {what}; check that its address is a Charmhub's")
    return revision


def _file(entity: Reply, what: str) -> File:
    download = entity["download"]
    url, size, sha256 = download["url"].text(), download["size"].count(), download["hash-sha-256"].text().lower()
    if size is None or not re.fullmatch(r"[0-9a-f]{64}", sha256) or not url.startswith(("https://", "http://")):
        raise Refused(f"the store gives no web address, size and SHA-256 for {what}, so it cannot be downloaded safely")
    return File(url, size, sha256)
