"""The kinds of machine that come with charmwire. A kind is the name of the provider that makes such machines."""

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


def traits(kind: str) -> MachineTraits:
    """The traits of a built-in kind."""
    return BUILT_IN[kind]


def api_kind(of: MachineTraits) -> "Machine.Kind.ValueType":
    """The value of the API's `kind` fields for a machine with these traits."""
    return Machine.REMOTE if of.outside_home else Machine.CONTAINER if of.own_system else Machine.LOCAL
