"""Charmhub's calls: choosing a revision, looking for a newer one, describing, searching, and libraries."""

import dataclasses
import hashlib
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Mapping, Sequence

from charmwire import names
from charmwire.errors import NotFound, Refused
from charmwire.v1.charm_pb2 import Origin
from charmwire_host.charmhub import releases
from charmwire_host.charmhub.releases import Query, Release
from charmwire_host.charmhub.replies import Reply
from charmwire_host.charmhub.transport import Transport, refusal

_MOST_BASES_TRIED = 5
_FIELDS = ("bases", "download", "id", "metadata-yaml", "name", "resources", "revision", "type")
_SUMMARY_FIELDS = (
    *("result.summary", "result.publisher.display-name", "result.store-url"),
    *("default-release.revision.version", "default-release.revision.bases"),
)
_INFO_FIELDS = (
    *(*_SUMMARY_FIELDS, "result.description", "result.categories", "result.contains-charms", "channel-map"),
    *("default-release.revision.metadata-yaml", "default-release.revision.config-yaml"),
)


class Charmhub(Transport):
    def resolve(self, query: Query, preferred_base: str = "") -> Release:
        """The release that answers the query. `preferred_base` counts only where the query leaves the base open."""
        try:
            if query.revision is None:
                release = self._in_channel(query, preferred_base)
                if not query.pins:
                    return release
                return self._by_revision(query, release.revision, release.base, release)
            return self._by_revision(query, query.revision, query.base)
        except (NotFound, Refused) as error:
            raise error.reworded(f"cannot get {query.name} from {self.address}: {error}") from None

    def _in_channel(self, query: Query, preferred_base: str = "") -> Release:
        base = query.base
        result = self._ask(query, channel=query.channel, base=_base(base, query.architecture))
        # Asked for no base, the store fails and names some. Those may be another channel's, and then it fails again.
        tried: list[str] = []
        while not query.base and len(tried) < _MOST_BASES_TRIED:
            if not (offered := [each for each in _offered_bases(result["error"], query) if each not in tried]):
                break
            tried.append(base := preferred_base if preferred_base in offered else offered[0])
            result = self._ask(query, channel=query.channel, base=_base(base, query.architecture))
        if result["error"]:
            raise _not_released(result["error"], query)
        return releases.read_release(result, query, "" if base == "all" else base)

    def _by_revision(self, query: Query, revision: int, base: str, in_channel: Release | None = None) -> Release:
        """A revision has no resources of its own: they are the pinned ones, and otherwise the channel's."""
        pins = [{"name": name, "revision": number} for name, number in query.pins.items()]
        result = self._ask(query, revision=revision, **({"resource-revisions": pins} if pins else {}))
        if result["error"]:
            raise refusal(result["error"])
        release = releases.read_release(result, query, base)
        found = {name: each for name, each in _resources(result).items() if name in query.pins}
        for name, number in query.pins.items():
            if found.get(name, Reply())["revision"].count() != number:
                raise NotFound(f"its resource {names.quote(name)} has no revision {number}")
        if in_channel is None and not release.is_bundle:
            try:
                in_channel = self._in_channel(dataclasses.replace(query, base=release.base))
            except NotFound:
                in_channel = release  # A revision outlives its channel.
        found = _resources((in_channel or release).result) | found
        described = {key: result["charm"][key].value for key in _FIELDS}
        described["resources"] = [each.value for each in found.values()]
        return releases.read_release(Reply({"id": release.id, "name": release.name, "charm": described}), query, base)

    def _ask(self, query: Query, **choice: object) -> Reply:
        subject = {"action": "download", "id": query.id} if query.id else {"action": "install", "name": query.name}
        body = {"context": [], "actions": [{**subject, "instance-key": "0", **choice}], "fields": _FIELDS}
        if result := self._refresh(body).get("0"):
            return result
        raise Refused("its answer leaves out what was asked for")

    def _refresh(self, body: object) -> dict[str, Reply]:
        results = self.call("/v2/charms/refresh", body=body)["results"].elements()
        return {result["instance-key"].text(): result for result in results}

    def newest(self, installed: Sequence[tuple[Origin.Store, str, int]]) -> list[int | None]:
        """For each origin, channel and revision, the revision that the channel has now, if the store says."""
        context = [
            {
                "instance-key": str(key),
                "id": origin.id,
                "revision": revision,
                "base": _base(origin.base or "all", origin.architecture),
                "tracking-channel": channel,
            }
            for key, (origin, channel, revision) in enumerate(installed)
        ]
        actions = [{"action": "refresh", "instance-key": each["instance-key"], "id": each["id"]} for each in context]
        results = self._refresh({"context": context, "actions": actions, "fields": ["revision"]})
        return [results.get(str(key), Reply())["charm"]["revision"].count() for key in range(len(installed))]

    def info(self, name: str, channel: str = "") -> Reply:
        query = {"fields": ",".join(_INFO_FIELDS)} | ({"channel": channel} if channel else {})
        try:
            return self.call(f"/v2/charms/info/{_segment(name)}", query=query)
        except (NotFound, Refused) as error:
            raise error.reworded(f"cannot describe {name}: {error}") from None

    def find(self, text: str, filters: Mapping[str, str]) -> list[Reply]:
        query = {"q": text, "fields": ",".join(_SUMMARY_FIELDS)} | {key: each for key, each in filters.items() if each}
        return self.call("/v2/charms/find", query=query)["results"].elements()

    def library(self, charm: str, name: str, api: int, patch: int | None) -> str:
        """The text of a charm's library: that patch, or the newest of its API version."""
        wanted = {"charm-name": charm, "library-name": name, "api": api} | ({} if patch is None else {"patch": patch})
        listed = self.call("/v1/charm/libraries/bulk", body=[wanted])["libraries"].elements()
        entry = next((each for each in listed if all(each[key].value == wanted[key] for key in wanted)), None)
        if entry is None:
            raise NotFound(f"the store {self.address} does not have it")
        path = f"/v1/charm/libraries/{_segment(charm)}/{_segment(entry['library-id'].text())}"
        content = self.call(path, query={"api": str(api), "patch": str(entry["patch"].count())})["content"].text()
        if library_hash(content) != entry["hash"].text():
            raise Refused("what came does not have the hash that the store announced")
        return content


def library_hash(content: str) -> str:
    """Charmhub's hash of a library, which leaves out its three version lines and how lines end."""
    kept = re.sub(r"(?m)^LIB(ID|API|PATCH).*\n?", "", content.replace("\r\n", "\n"))
    return hashlib.sha256(kept.encode()).hexdigest()


def _segment(text: str) -> str:
    return urllib.parse.quote(text, safe="")


def _resources(result: Reply) -> dict[str, Reply]:
    return {each["name"].text(): each for each in result["charm"]["resources"].elements()}


def _base(base: str, architecture: str) -> dict[str, str]:
    """A base for a request. With none the store is meant to refuse, and for a charm of all bases any will do."""
    name, _, version = {"": "NA@NA", "all": "ubuntu@24.04"}.get(base, base).partition("@")
    return {"name": name, "channel": version, "architecture": architecture}


def _by_channel(error: Reply, architecture: str) -> dict[str, list[str]]:
    """The bases of each channel that a `revision-not-found` lists."""
    found = defaultdict(list)
    for each in error["extra"]["releases"].elements():
        for base in releases.read_bases([each["base"]], architecture):
            found[releases.with_track(each["channel"].text())].append(base)
    return found


def _offered_bases(error: Reply, query: Query) -> list[str]:
    defaults = releases.read_bases(error["extra"]["default-bases"].elements(), query.architecture)
    return defaults or [
        base
        for channel, bases in _by_channel(error, query.architecture).items()
        if releases.may_answer(channel, query.channel)
        for base in bases
    ]


def _not_released(error: Reply, query: Query) -> NotFound | Refused:
    if error["code"].text() not in ("revision-not-found", "invalid-charm-base", "invalid-charm-platform"):
        return refusal(error)
    channels = _by_channel(error, query.architecture)
    choices = [f"{channel[:100]} ({' '.join(sorted(set(bases)))})" for channel, bases in channels.items()]
    choices = choices or _offered_bases(error, query)
    wanted = f"{query.base} on {query.architecture}" if query.base else query.architecture
    remedy = f"; choose a channel and a base among {names.listing(choices, 12)}" if choices else ""
    return NotFound(f"channel {query.channel} has no release for {wanted}{remedy}")
