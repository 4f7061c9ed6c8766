"""Format 1 had three fixed kinds of machine in place of providers."""

import pytest

from charmwire import machine_kinds
from charmwire.v1.records_pb2 import Machine, Storage
from charmwire_controller import migration
from charmwire_controller.store.base import Entry


def converted(record):
    key = f"{migration.RECORDS}m/{type(record).__name__}/{record.name}"
    (entry,) = (each for each in migration.convert([Entry(key, record.SerializeToString(), 1)]) if each.key == key)
    return type(record).FromString(entry.value)


@pytest.mark.parametrize(("kind", "provider"), [("LOCAL", "host"), ("CONTAINER", "container"), ("REMOTE", "remote")])
def test_a_machine_gets_its_provider_and_the_api_reports_the_same_kind(kind, provider):
    machine = converted(Machine(name="0", kind=kind))
    assert (machine.provider, machine.traits) == (provider, machine_kinds.traits(provider))
    assert machine_kinds.api_kind(machine.traits) == Machine.Kind.Value(kind)


@pytest.mark.parametrize(("remote", "provider"), [(False, ""), (True, "remote")])
def test_storage_stays_with_whoever_has_its_files(remote, provider):
    assert converted(Storage(name="data/0", remote=remote)).provider == provider
