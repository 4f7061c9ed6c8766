"""--destroy-storage takes only what is still the unit's."""

from charmwire.state import queries
from charmwire.v1.charm_pb2 import StorageSpec
from charmwire.v1.operator_pb2 import AddStorageRequest, RemoveRequest
from charmwire.v1.records_pb2 import Storage
from charmwire_controller.model import removal, storage


def test_storage_that_is_being_detached_outlives_its_unit(bench):
    bench.deploy("db", storage={"data": StorageSpec(minimum=1)})
    bench.do(storage.add_requested, AddStorageRequest(unit="db/0", storage={"data": {}}))
    bench.settle()
    bench.do(storage.detach_requested, RemoveRequest(names=["data/1"]))
    bench.do(removal.remove_units, RemoveRequest(names=["db/0"], destroy_storage=True, force=True))
    bench.settle()
    assert {each.name: queries.is_dying(each) for each in bench.state.all(Storage)} == {"data/0": True, "data/1": False}
