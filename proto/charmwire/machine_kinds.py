"""The kinds of machine that come with charmwire. A kind is the name of the provider that makes such machines."""

from collections.abc import Mapping

from charmwire.v1.records_pb2 import Machine, MachineTraits

LOCAL = "local"
# Like a local machine, but not confined.
HOST = "host"
CONTAINER = "container"
LXD = "lxd"
REMOTE = "remote"

BUILT_IN = {
    LOCAL: MachineTraits(),
    HOST: MachineTraits(),
    CONTAINER: MachineTraits(own_system=True),
    LXD: MachineTraits(own_system=True, outside_home=True, storage=MachineTraits.VOLUME),
    REMOTE: MachineTraits(own_system=True, outside_home=True, manual=True, storage=MachineTraits.ON_MACHINE),
}

_LXD_CONSTRAINTS = {"cores", "mem", "root-disk", "root-disk-source", "virt-type", "zones", "image-id", "instance-type"}


def traits(kind: str) -> MachineTraits:
    """The traits of a built-in kind."""
    return BUILT_IN[kind]


def api_kind(of: MachineTraits) -> "Machine.Kind.ValueType":
    """The value of the API's `kind` fields for a machine with these traits."""
    return Machine.REMOTE if of.outside_home else Machine.CONTAINER if of.own_system else Machine.LOCAL


def ignored_constraints(kind: str, constraints: Mapping[str, str]) -> set[str]:
    """Those that a built-in kind only records. `arch` is never one, since it also chooses the charm."""
    given = {name for name, value in constraints.items() if value and name != "arch"}
    return given - _LXD_CONSTRAINTS if kind == LXD else given if kind in BUILT_IN else set()


def can_be_abandoned(kind: str) -> bool:
    """Whether its provider depends on something that may be gone for good: a daemon, or another package."""
    return kind not in ("", LOCAL, HOST, CONTAINER, REMOTE)
