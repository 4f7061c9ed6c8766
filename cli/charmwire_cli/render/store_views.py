"""What `info` and `find` print, with Juju's keys. All of it is a store's text, and none of it is trusted."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from charmwire import names
from charmwire.charm import yaml_files
from charmwire.errors import CharmwireError
from charmwire_cli import terminal
from charmwire_cli.output import to_yaml, without_empty
from charmwire_host.charmhub import releases
from charmwire_host.charmhub.replies import Reply

Document = dict[str, Any]

COLUMNS: dict[str, tuple[str, Callable[[Document], str]]] = {
    "n": ("Name", lambda each: each["name"]),
    "b": ("Bundle", lambda each: "Y" if each["type"] == "bundle" else "-"),
    "v": ("Version", lambda each: each["version"]),
    "p": ("Publisher", lambda each: each["publisher"]),
    "s": ("Summary", lambda each: " ".join(each["summary"].split())),
    "a": ("Architectures", lambda each: ",".join(each["architectures"])),
    "o": ("OS", lambda each: ",".join(each["os"])),
}


@dataclasses.dataclass(frozen=True)
class Choice:
    """Which entries of a channel map to show."""

    track: str
    revision: int | None
    base: str
    architecture: str

    def admits(self, entry: Reply) -> bool:
        bases = releases.read_bases([entry["channel"]["base"]], self.architecture)
        return (
            self.track in ("", _track(entry))
            and self.revision in (None, entry["revision"]["revision"].count())
            and (self.architecture == "all" or bool(bases))
            and (not self.base or self.base in bases or "all" in bases)
        )


def _track(entry: Reply) -> str:
    return entry["channel"]["track"].text() or "latest"


def _identity(reply: Reply) -> Document:
    result = reply["result"]
    return {
        **{key: reply[key].text() for key in ("type", "id", "name")},
        "publisher": result["publisher"]["display-name"].text(),
        **{key: result[key].text() for key in ("summary", "store-url")},
    }


def summary_document(reply: Reply) -> Document:
    revision = reply["default-release"]["revision"]
    bases = revision["bases"].elements()
    return _identity(reply) | {
        "version": revision["version"].text(),
        "architectures": sorted({base["architecture"].text() for base in bases}),
        "os": sorted({base["name"].text() for base in bases}),
    }


def found_text(found: Sequence[Document], columns: str) -> str:
    chosen = [COLUMNS[initial] for initial in columns]
    return terminal.table([title for title, _ in chosen], ([cell(each)[:80] for _, cell in chosen] for each in found))


def info_document(reply: Reply, choice: Choice) -> Document:
    result, channels = reply["result"], _channels(reply["channel-map"].elements(), choice)
    document = _identity(reply) | {
        "description": result["description"].text(),
        "tags": [each["name"].text() for each in result["categories"].elements()],
        "tracks": list(channels),
        "channels": channels,
    }
    if document["type"] == "bundle":
        charms = [{"name": each["name"].text()} for each in result["contains-charms"].elements()]
        return document | {"bundle": {"charms": charms}}
    return document | {"charm": _charm(reply["default-release"]["revision"])}


def _charm(revision: Reply) -> Document:
    """As much as can be read of the two files."""
    document: Document = {}
    with contextlib.suppress(CharmwireError):
        declared = yaml_files.parse(revision["metadata-yaml"].text(), "metadata.yaml")
        document["subordinate"] = declared["subordinate"].boolean()
        document["relations"] = {
            role: {name: (node["interface"] if node.is_map else node).text() for name, node in endpoints.items()}
            for role in ("provides", "requires")
            if (endpoints := declared[role].entries())
        }
    with contextlib.suppress(CharmwireError):
        if options := yaml_files.parse(revision["config-yaml"].text(), "config.yaml")["options"].data():
            document["config"] = {"options": options}
    return document


def _channels(entries: Sequence[Reply], choice: Choice) -> dict[str, dict[str, list[Document]]]:
    """Track, then risk, then one entry for each revision, the newest first. A store lists each base apart."""
    merged: dict[tuple[str, str, int], Document] = {}
    for entry in filter(choice.admits, entries):
        channel, revision = entry["channel"], entry["revision"]
        key = _track(entry), channel["risk"].text(), revision["revision"].count() or 0
        found = merged.setdefault(
            key,
            dict(zip(("track", "risk", "revision"), key, strict=True))
            | {
                "version": revision["version"].text(),
                "released-at": channel["released-at"].text(),
                "size": revision["download"]["size"].count() or 0,
                "architectures": [],
                "bases": [],
            },
        )
        base = {field: channel["base"][field].text() for field in ("name", "channel")}
        for field, value in (("architectures", channel["base"]["architecture"].text()), ("bases", base)):
            if value not in found[field]:
                found[field].append(value)
    channels: dict[str, dict[str, list[Document]]] = {track: {} for track, _, _ in merged}
    order = {risk: rank for rank, risk in enumerate(releases.RISKS)}
    for track, risk, number in sorted(merged, key=lambda key: (order.get(key[1], len(order)), -key[2])):
        channels[track].setdefault(risk, []).append(merged[track, risk, number])
    return channels


def info_text(document: Document, *, with_config: bool) -> str:
    charm = document.get("charm", {})
    facts = {key: document[key] for key in ("name", "publisher", "summary", "store-url")} | {
        "tags": ", ".join(document["tags"]),
        "subordinate": charm.get("subordinate") or None,
        "relations": charm.get("relations"),
        "charms": [each["name"] for each in document.get("bundle", {}).get("charms", ())],
        "config": charm.get("config", {}).get("options") if with_config else None,
    }
    rows = [
        (
            f"{each['track']}/{each['risk']}",
            each["revision"],
            each["version"][:40],
            each["released-at"][:10],
            ",".join(each["architectures"]),
            ",".join(f"{base['name']}@{base['channel']}" for base in each["bases"]),
        )
        for risks in document["channels"].values()
        for revisions in risks.values()
        for each in revisions
    ]
    header = ("Channel", "Rev", "Version", "Released", "Architectures", "Bases")
    description = "\n".join(f"  {names.printable(line)}".rstrip() for line in document["description"].splitlines())
    parts = (
        to_yaml(without_empty(facts)).rstrip(),
        description,
        terminal.table(header, rows) if rows else "No channel has such a release.",
    )
    return "\n\n".join(filter(None, parts))
