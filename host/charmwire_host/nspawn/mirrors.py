"""How this host reaches its package mirrors, so that a container can do the same."""

import dataclasses
import os
import re
import ssl
from pathlib import Path

from charmwire_host import interfaces, system


@dataclasses.dataclass
class AptSource:
    uri: str
    release: str
    components: list[str]

    def line(self) -> str:
        return f"deb {self.uri} {self.release} {' '.join(self.components)}\n"


def of_suite(suite: str) -> dict[str, AptSource]:
    """The host's own sources for the suite, its updates and its security fixes, by release."""
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    listed = system.run("apt-get", "indextargets", "--no-release-info", "--format", fields, check=False)
    return choose_sources(listed, suite)


def choose_sources(listed: str, suite: str) -> dict[str, AptSource]:
    """The suite's official sources in apt's list. A vendor's may use its name too, but has no updates beside it."""
    rows = [row for row in map(str.split, listed.splitlines()) if len(row) == 3 and row[2].startswith("http")]
    official = {uri for release, _, uri in rows if release == f"{suite}-updates"}
    official = official or {uri for _, _, uri in rows if uri.rstrip("/").endswith(("/debian", "/ubuntu"))}
    sources: dict[str, AptSource] = {}
    for release, component, uri in rows:
        if release in (f"{suite}-updates", f"{suite}-security") or (release == suite and uri in official):
            source = sources.setdefault(release, AptSource(uri, release, []))
            if source.uri == uri and component not in source.components:
                source.components.append(component)
    return sources


def proxies() -> dict[str, str]:
    """The host's proxies, as environment variables. apt's own settings win over our environment."""
    wanted = ("http_proxy", "https_proxy", "no_proxy")
    found = {name: value for name in wanted if (value := os.environ.get(name) or os.environ.get(name.upper()))}
    configured = system.run("apt-config", "dump", "Acquire", check=False)
    for scheme, url in re.findall(r'^Acquire::(https?)::Proxy "(http[^"]+)";', configured, re.MULTILINE | re.I):
        found[f"{scheme.lower()}_proxy"] = url
    return found


def authorities() -> str:
    """The CAs that the host trusts, in PEM."""
    return _read(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")


def resolvers() -> str:
    """A resolv.conf for a network of its own, where the host's loopback resolver is out of reach."""
    return reachable_resolvers([_read("/etc/resolv.conf"), _read("/run/systemd/resolve/resolv.conf")])


def settings() -> dict[str, str]:
    """The host's apt and pip settings, as files by their path in a root."""
    found = {}
    lines = [
        f'Acquire::{name.removesuffix("_proxy")}::Proxy "{url}";\n'
        for name, url in proxies().items()
        if name != "no_proxy"
    ]
    if lines:
        found["etc/apt/apt.conf.d/90charmwire-proxy"] = "".join(lines)
    if pip := _read("/etc/pip.conf"):
        found["etc/pip.conf"] = pip
    return found


def trust() -> dict[str, str]:
    """The host's CAs as files of a Debian root. Its own additions outlive an `update-ca-certificates` there."""
    found = {str(path)[1:]: _read(path) for path in Path("/usr/local/share/ca-certificates").glob("*.crt")}
    return found | ({"etc/ssl/certs/ca-certificates.crt": bundle} if (bundle := authorities()) else {})


def named_hosts() -> str:
    """The lines of /etc/hosts that hold for a container too."""
    rows = [line.partition("#")[0].split() for line in _read("/etc/hosts").splitlines()]
    return "".join(" ".join(row) + "\n" for row in rows if len(row) > 1 and not interfaces.is_loopback(row[0]))


def reachable_resolvers(candidates: list[str]) -> str:
    """The first resolv.conf that still names a server once those on loopback are left out."""

    def is_local(line: str) -> bool:
        words = line.split()
        return len(words) > 1 and words[0] == "nameserver" and interfaces.is_loopback(words[1])

    kept = ("".join(f"{line}\n" for line in text.splitlines() if not is_local(line)) for text in candidates)
    return next((text for text in kept if re.search(r"^nameserver\s", text, re.MULTILINE)), "")


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
