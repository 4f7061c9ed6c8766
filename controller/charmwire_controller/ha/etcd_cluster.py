"""Changing which members the private etcd has. A call that fails raises Unavailable, and may be made again."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aetcd import rpc  # type: ignore[import-untyped]


class ClusterMember(NamedTuple):
    id: int
    # Empty until it has first started.
    name: str
    peer_url: str
    # It copies the data but has no vote, so the cluster does not depend on it.
    is_learner: bool


class EtcdCluster:
    def __init__(self, call: Callable[[str, object], Awaitable[Any]]) -> None:
        self._call = call

    async def members(self) -> list[ClusterMember]:
        """As one member knows them, which may be a moment behind."""
        return _members(await self._call("MemberList", rpc.MemberListRequest()))

    async def add_learner(self, peer_url: str) -> list[ClusterMember]:
        """Returns all members. etcd takes one learner at a time."""
        return _members(await self._call("MemberAdd", rpc.MemberAddRequest(peerURLs=[peer_url], isLearner=True)))

    async def promote(self, member: ClusterMember) -> None:
        """Fails until the learner has caught up."""
        await self._call("MemberPromote", rpc.MemberPromoteRequest(ID=member.id))

    async def move(self, member: ClusterMember, peer_url: str) -> None:
        await self._call("MemberUpdate", rpc.MemberUpdateRequest(ID=member.id, peerURLs=[peer_url]))

    async def remove(self, member: ClusterMember) -> None:
        await self._call("MemberRemove", rpc.MemberRemoveRequest(ID=member.id))


def _members(reply: Any) -> list[ClusterMember]:
    return [ClusterMember(each.ID, each.name, each.peerURLs[0], each.isLearner) for each in reply.members]
