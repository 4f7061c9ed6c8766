import pytest

from charmwire.charm import directives
from charmwire.errors import InvalidInput
from charmwire_cli.charms import search


def test_constraints_add_up_and_come_back_in_jujus_forms():
    constraints = directives.parse_constraints(["mem=1.5G, cpu-cores=2", r"tags=a,b\ c arch=x86_64", "root-disk="])
    text = directives.format_constraints(constraints)
    assert text == r"arch=amd64 cores=2 mem=1536M root-disk= tags=a,b\ c"
    assert directives.parse_constraints(text) == constraints
    data = {"arch": "amd64", "cores": 2, "mem": 1536, "root-disk": 0, "tags": ["a", "b c"]}
    assert directives.constraints_data(constraints) == data


@pytest.mark.parametrize(
    ("text", "count", "size"), [("3", 3, 0), ("10G", 1, 10240), ("ebs,1GiB,2", 2, 1024), ("rootfs", 1, 0), ("0", 0, 0)]
)
def test_storage(text, count, size):
    wish = directives.parse_storage(text)
    assert (wish.count, wish.size_mib) == (count, size)
    assert directives.parse_storage(directives.format_storage(wish)) == wish


def test_a_pool_is_not_ignored_in_silence():
    warnings = []
    assert list(directives.parse_storage_flags(["data=ebs,1G", "logs"], warnings)) == ["data", "logs"]
    assert warnings == ['the storage pool "ebs" is ignored: storage goes where its machine is']


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("web-2a", ("web-2a", None, "")),
        ("ch:amd64/jammy/web-3", ("web", 3, "ubuntu@22.04")),
        ("cs:~someone/web-0", ("web", 0, "")),
        ("local:trusty/web", ("web", None, "ubuntu@14.04")),
    ],
)
def test_charm_references(text, parts):
    assert search.parse_reference(text) == search.Reference(*parts)


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (directives.parse_constraints, "memory=4G", 'did you mean "mem"'),
        (directives.parse_constraints, "mem", "malformed"),
        (directives.parse_constraints, "mem=-1", "not a size"),
        (directives.parse_constraints, "mem=1,5G", "not a size"),
        (directives.parse_constraints, "cores=1 cpu-cores=2", "twice"),
        (directives.parse_storage, "1,2", "invalid storage directive"),
        (directives.parse_storage, "", "invalid storage directive"),
        (directives.parse_storage, "2048", "give a size a unit"),
        (directives.parse_base, "jammy", "write ubuntu@22.04"),
        (directives.base_of_series, "someday", "unknown series"),
        (search.parse_reference, "charms/web", "start a path with ./"),
    ],
)
def test_refusals(parse, text, message):
    with pytest.raises(InvalidInput, match=message):
        parse(text)
