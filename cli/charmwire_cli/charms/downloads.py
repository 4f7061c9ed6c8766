"""A folder of what a store has answered and sent. The cache is one, and `ctl download BUNDLE` fills another."""

import contextlib
import dataclasses
import hashlib
import json
import os
from pathlib import Path

from charmwire.errors import CharmwireError
from charmwire_host import files
from charmwire_host.charmhub import releases
from charmwire_host.charmhub.releases import File, Query, Release
from charmwire_host.charmhub.replies import Reply

# Its name inside the folder that `ctl download BUNDLE` makes.
SUBFOLDER = "charmhub"


@dataclasses.dataclass(frozen=True)
class Downloads:
    """Each file is SHA256.data, and each answer KEY.NAME.json."""

    folder: Path
    # Only this store's answers count. Empty for any store's.
    address: str = ""

    def path(self, file: File) -> Path:
        return self.folder / f"{file.sha256}.data"

    def find(self, file: File) -> Path | None:
        """The file, if it is here and whole."""
        path = self.path(file)
        with contextlib.suppress(OSError), path.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256:
                return path
        return None

    def remember(self, query: Query, release: Release) -> None:
        asked = dataclasses.asdict(query) | {"store": self.address}
        text = json.dumps({"asked": asked, "base": release.base, "result": release.result.value}, indent=1)
        files.write_public(self.folder / f"{hashlib.sha256(text.encode()).hexdigest()}.{query.name}.json", text)

    def recall(self, query: Query) -> Release | None:
        """The latest answer that fits the query and whose charm is here."""
        answers = []
        for path in self.folder.glob(f"*.{query.name}.json"):
            with contextlib.suppress(OSError, ValueError, RecursionError, CharmwireError):
                answer = Reply(json.loads(path.read_bytes()))
                release = releases.read_release(answer["result"], query, query.base or answer["base"].text())
                if self._fits(answer["asked"], release, query) and os.path.isfile(self.path(release.file)):
                    is_same_channel = answer["asked"]["channel"].text() == query.channel
                    answers.append(((is_same_channel, path.stat().st_mtime, release.revision), release))
        return max(answers, key=lambda each: each[0])[1] if answers else None

    def _fits(self, asked: Reply, release: Release, query: Query) -> bool:
        if query.revision is None:
            is_wanted = asked["revision"].count() is None and asked["channel"].text() == query.channel
        else:
            is_wanted = release.revision == query.revision
        pinned = asked["pins"].value
        return (
            is_wanted
            and self.address in ("", asked["store"].text())
            and query.id in ("", release.id)
            and release.supports(query.base)
            and query.pins.items() <= {name: each.revision for name, each in release.resources.items()}.items()
            and isinstance(pinned, dict)
            and pinned.keys() <= query.pins.keys()
        )
