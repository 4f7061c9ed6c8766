"""The URLs of offers: [CONTROLLER:][OWNER/]MODEL.OFFER[:ENDPOINT]."""

import dataclasses
import re

from charmwire import names
from charmwire.errors import InvalidInput, Refused

_FORM = "[CONTROLLER:][OWNER/]MODEL.OFFER[:ENDPOINT]"
_CONTROLLER = re.compile(r"[^\s:/]{1,100}")
_OWNER = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9.+@_-]{0,99}")


@dataclasses.dataclass(frozen=True)
class OfferUrl:
    """A part that was left out is empty."""

    controller: str = ""
    owner: str = ""
    model: str = ""
    offer: str = ""
    endpoint: str = ""

    def __str__(self) -> str:
        parts = (
            (self.controller, "{}:"),
            (self.owner, "{}/"),
            (self.model, "{}"),
            (self.offer, ".{}"),
            (self.endpoint, ":{}"),
        )
        return "".join(form.format(part) for part, form in parts if part)

    def require_controller(self, controller: str) -> None:
        """Refuse the URL if it names any controller but that one."""
        if self.controller not in ("", controller):
            raise Refused(
                f"cannot use {names.quote(str(self))}: it is on controller {names.quote(self.controller)}, and only "
                "models of one controller can be related; use an offer of this controller"
            )


def is_url(text: str) -> bool:
    """Whether an argument of `integrate` is meant as a URL. No application or endpoint has a dot."""
    return "." in text


def parse(text: str) -> OfferUrl:
    url = parse_partial(text)
    if not url.model:
        raise InvalidInput(f"application offer URL is missing model: write {names.quote(text)} as {_FORM}")
    if not url.offer:
        raise InvalidInput(f"application offer URL is missing application: write {names.quote(text)} as {_FORM}")
    return url


def parse_partial(text: str) -> OfferUrl:
    """Also takes the start of a URL, such as "ctrl:" or "owner/model"."""
    parts = text.split(":")
    # With one colon, the offer's path is the side that has the dot. So "prod.db:my-endpoint" names no controller.
    if len(parts) == 1 or (len(parts) == 2 and "." in parts[0] and parts[1] and not re.search("[./]", parts[1])):
        parts.insert(0, "")
    elif not parts[0]:
        raise _malformed(text)
    if len(parts) > 3 or (len(parts) == 3 and not parts[2]):
        raise _malformed(text)
    controller, path, endpoint = (*parts, "")[:3]
    owner, slash, rest = path.rpartition("/")
    model, _, offer = rest.partition(".")
    if "/" in owner or "." in offer or (controller and not _CONTROLLER.fullmatch(controller)):
        raise _malformed(text)
    if slash and not _OWNER.fullmatch(owner):
        raise InvalidInput(f"user name {names.quote(owner)} not valid in offer URL {names.quote(text)}")
    for kind, name in (("model", model), ("application", offer), ("endpoint", endpoint)):
        if name and not names.is_valid(kind, name):
            raise InvalidInput(f"{kind} name {names.quote(name)} not valid in offer URL {names.quote(text)}")
    return OfferUrl(controller, owner, model, offer, endpoint)


def _malformed(text: str) -> InvalidInput:
    return InvalidInput(f"application offer URL has invalid form: write {names.quote(text)} as {_FORM}")
