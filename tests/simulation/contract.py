"""The order of hooks that charms rely on, as a checker that is fed one unit's history."""

import collections
import dataclasses

TEARDOWN = ("-departed", "-broken", "stop", "remove")


@dataclasses.dataclass
class Relation:
    peer: bool
    members: set = dataclasses.field(default_factory=set)
    owed: str = ""
    broken: bool = False
    unknown: bool = False


class UnitHistory:
    def __init__(self):
        self.done = []
        self.relations = {}
        self.needs_config = False
        # How often it has entered each relation again.
        self._returns = collections.Counter()

    def check_start(self, hook, relation_id, remote):
        """Whether the hook may run after all that the unit has committed so far."""
        done = self.done
        assert "remove" not in done, "a hook ran after remove"
        assert ("install" in done) != (hook == "install"), "install must come first, and once"
        assert "stop" not in done or hook == "remove", "only remove may follow stop"
        if hook == "start" and "start" not in done:
            assert "config-changed" in done, "start ran before config-changed"
            assert {"leader-elected", "leader-settings-changed"} & set(done), "start ran before a leadership hook"
        if hook == "update-status" or hook.endswith(("-joined", "-relation-changed")):
            assert "start" in done, "it ran before start"
        if hook == "update-status" or hook.endswith("-joined"):
            assert not self.needs_config, "upgrade-charm was not followed by config-changed"
        if hook == "stop":
            assert "start" in done, "stop ran without start"
        if hook in ("stop", "remove"):
            assert hook == "stop" or "stop" in done or "start" not in done, "remove ran before stop"
            for relation in self.relations.values():
                assert not relation.members or relation.unknown, "a member never departed"
                assert relation.broken or relation.peer, "a relation was never broken"
        if relation_id is not None:
            self._check_relation(hook.rpartition("-")[2], self.relations.get(relation_id), remote)

    def commit(self, hook, relation_id, remote):
        self.done.append(hook)
        self.needs_config = hook == "upgrade-charm" or (self.needs_config and hook != "config-changed")
        if relation_id is None:
            return
        relation = self.relations.setdefault(relation_id, Relation(peer=hook.startswith("ring")))
        match hook.rpartition("-")[2]:
            case "joined":
                relation.members.add(remote)
                relation.owed = remote
            case "changed":
                relation.owed = ""
            case "departed":
                relation.members.remove(remote)
            case "broken":
                relation.broken = True

    def resume(self, relation_id, resumptions):
        """relation-created is about to run, and may follow relation-broken once for each resumption."""
        if (
            (relation := self.relations.get(relation_id))
            and relation.broken
            and self._returns[relation_id] < resumptions
        ):
            self._returns[relation_id] += 1
            del self.relations[relation_id]

    def lose_peers(self):
        """The unit has code without the peer endpoint, which hears no more of those relations."""
        for relation in self.relations.values():
            relation.unknown |= relation.peer

    def members_during(self, hook, relation_id, remote):
        members = self.relations[relation_id].members if relation_id in self.relations else set()
        return sorted(members - {remote} if hook.endswith("-departed") else (members | {remote}) - {""})

    def _check_relation(self, kind, relation, remote):
        assert (relation is None) == (kind == "created"), "created must come first in a relation, and once"
        if relation is None:
            return
        assert not relation.broken, "a hook ran after broken"
        if relation.unknown:
            return
        if relation.owed:
            assert (kind, remote) == ("changed", relation.owed), "joined was not followed by changed"
        if kind == "broken":
            assert not relation.peer, "a peer relation gave broken"
            assert not relation.members, "broken ran before every member had departed"
        elif remote:
            assert (remote in relation.members) != (kind == "joined"), "joined must come first for a unit, and once"
