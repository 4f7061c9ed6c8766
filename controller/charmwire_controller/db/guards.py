"""From what changes read to the guards that prove it still holds."""

import collections
import dataclasses
from collections.abc import Iterator

from google.protobuf.message import Message

from charmwire_controller.db.layout import Layout
from charmwire_controller.db.mirror import Mirror
from charmwire_controller.store.base import Guard, Limits, NoneNewer, Unchanged

# A partition, a table, and a key or the start of some keys.
Place = tuple[str, type[Message], str]


@dataclasses.dataclass
class Reads:
    keys: set[Place] = dataclasses.field(default_factory=set)
    scans: set[Place] = dataclasses.field(default_factory=set)

    def guards(self, layout: Layout, mirror: Mirror, limits: Limits) -> list[Guard]:
        """The narrowest guards that fit the limits. A wider one is as safe, but slower and likelier to conflict."""
        for guards in self._ever_wider(layout, mirror, limits.operations):
            if limits.allow(guards, []):
                return sorted(guards, key=lambda guard: guard.key)
        return [NoneNewer(layout.records, mirror.revision), NoneNewer(layout.deletions, mirror.revision)]

    def _ever_wider(self, layout: Layout, mirror: Mirror, most: int) -> Iterator[list[Guard]]:
        whole = {(partition, table) for partition, table, start in self.scans if not start}
        counts = collections.Counter(place[:2] for place in self.keys | self.scans if place[:2] not in whole)
        remaining = counts.total()
        if remaining <= most:
            yield self._exact_but_for(whole, layout, mirror)
        for table in sorted(counts, key=lambda table: (-counts[table], table[0], table[1].__name__)):
            whole.add(table)
            remaining -= counts[table]
            if remaining + len(whole) <= most:
                yield self._exact_but_for(whole, layout, mirror)
        prefixes = {layout.partition(partition) for partition, _ in whole} | {layout.deletions}
        yield [NoneNewer(prefix, mirror.revision) for prefix in prefixes]

    def _exact_but_for(self, whole: set[tuple[str, type[Message]]], layout: Layout, mirror: Mirror) -> list[Guard]:
        scans = {place for place in self.scans if place[:2] not in whole} | {(*table, "") for table in whole}
        keys = {layout.record(*place) for place in self.keys if place[:2] not in whole}
        keys |= {layout.deletion(table) for _, table, _ in scans}
        return [
            *(Unchanged(key, mirror.revision_of(key)) for key in keys),
            *(NoneNewer(layout.record(*place), mirror.revision) for place in scans),
        ]
