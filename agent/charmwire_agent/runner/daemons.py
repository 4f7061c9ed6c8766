"""The processes that a unit's hooks leave running.

`Leftovers` knows them by their environment. Some servers overwrite that with their title, so we also note whatever is
still in a hook's process group when the hook ends.
"""

import asyncio
import contextlib
import logging
from pathlib import Path

from charmwire.errors import Refused
from charmwire_agent.runner import groups
from charmwire_host import processes
from charmwire_host.leftovers import Leftovers

logger = logging.getLogger(__name__)


class Daemons:
    def __init__(self, unit_directory: Path) -> None:
        self._directory = unit_directory
        self._noted = unit_directory / "daemons"
        self._all_ended = False

    def note(self, group: int) -> None:
        self._all_ended = False
        if members := groups.members(group):
            with contextlib.suppress(OSError):
                self._noted.write_bytes(b"".join(map(groups.identity, [*self._still_running(), *members])))

    async def end(self) -> None:
        if self._all_ended:
            return  # Looking means reading about every process of the host.
        try:
            await asyncio.to_thread(self._end)
            self._all_ended = True
        except Refused as error:
            logger.warning("%s", error)

    def _end(self) -> None:
        leftovers = Leftovers(self._directory, ancestors=self._still_running())
        processes.terminate(lambda: [*leftovers.find(), *self._still_running()], groups.GRACE)

    def _still_running(self) -> list[int]:
        try:
            lines = self._noted.read_bytes().splitlines(keepends=True)
        except OSError:
            return []
        return [pid for pid in map(groups.identified, lines) if pid]
