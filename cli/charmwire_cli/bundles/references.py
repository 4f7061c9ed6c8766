"""Charms named as a store would have them, such as mysql, ch:mysql or cs:~user/trusty/mysql-12."""

import dataclasses
import re

from charmwire import names
from charmwire.charm import directives
from charmwire.errors import InvalidInput

_FORM = re.compile(r"(?P<store>cs:|ch:|local:)?(?P<folders>(?:[^/]+/)*)(?P<name>[^/]+?)(?:-(?P<revision>[0-9]{1,9}))?")


@dataclasses.dataclass(frozen=True)
class Reference:
    name: str
    revision: int | None = None
    base: str = ""


def parse(text: str) -> Reference:
    match = _FORM.fullmatch(text) if len(text) < 1000 else None
    folders = match["folders"].split("/")[:-1] if match else []
    # Without a store in front, charms/web is far more likely to be a path.
    is_path = any(folder not in directives.SERIES and not folder.startswith("~") for folder in folders)
    if not match or not names.is_valid("application", match["name"]) or (is_path and not match["store"]):
        raise InvalidInput(f"invalid charm name {names.quote(text)}: use a-z, 0-9 and hyphens, or start a path with ./")
    return Reference(
        name=match["name"],
        revision=int(match["revision"]) if match["revision"] else None,
        base=next((directives.SERIES[folder] for folder in folders if folder in directives.SERIES), ""),
    )
