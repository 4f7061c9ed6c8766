import pytest

from charmwire import values
from charmwire.charm import metadata
from charmwire.errors import InvalidInput
from charmwire.v1.charm_pb2 import Endpoint, Option

HEAD = "name: web\nsummary: Pages\ndescription: Serves pages.\n"


def parse(more="", warnings=None, **files):
    texts = {"metadata": HEAD + more, **files}
    return metadata.parse({f"{name}.yaml": text.encode() for name, text in texts.items() if text is not None}, warnings)


def test_endpoints_in_both_forms_among_keys_that_mean_nothing_to_us():
    charm = parse(
        "maintainers: [someone]\nsubordinate: true\npeers:\nextra-bindings: {public: }\nprovides: {site: http}\n"
        "requires:\n  juju-info: {interface: juju-info, scope: container}\n"
        "  db: {interface: mysql, limit: 1, optional: yes, description: Data}\n"
    )
    assert list(charm.endpoints) == [
        Endpoint(name="db", role=Endpoint.REQUIRER, interface="mysql", limit=1, optional=True),
        Endpoint(name="juju-info", role=Endpoint.REQUIRER, interface="juju-info", container_scope=True),
        Endpoint(name="site", role=Endpoint.PROVIDER, interface="http"),
    ]
    assert charm.subordinate
    assert charm.extra_bindings == ["public"]
    assert {"install", "db-relation-broken"} <= set(metadata.hook_names(charm))


@pytest.mark.parametrize(
    ("declaration", "kind", "default"),
    [
        ("{}", Option.STRING, None),
        ("{default: ''}", Option.STRING, ""),
        ("{type: string, default: 1.10}", Option.STRING, "1.10"),
        ("{type: string, default: no}", Option.STRING, "no"),
        ("{type: int, default: 0644}", Option.INT, 420),
        ("{type: int, default: '8'}", Option.INT, 8),
        ("{type: int, default: }", Option.INT, None),
        ("{type: float, default: 2}", Option.FLOAT, 2.0),
        ("{type: boolean, default: False}", Option.BOOLEAN, False),
        ("{type: secret}", Option.SECRET, None),
    ],
)
def test_options(declaration, kind, default):
    option = parse(config=f"options:\n  x: {declaration}").options["x"]
    assert (option.type, repr(values.decode(option.default))) == (kind, repr(default))


@pytest.mark.parametrize("config", ["", "options:", "options: {}", "{}"])
def test_empty_sections(config):
    assert parse(config=config, actions="") == parse()


@pytest.mark.parametrize(
    ("multiple", "counts"),
    [
        ("", (1, 1)),
        ("{range: 2}", (2, 2)),
        ("{range: 0-5}", (0, 5)),
        ("{range: 1+}", (1, None)),
        ("{range: 0-}", (0, None)),
    ],
)
def test_storage(multiple, counts):
    spec = parse(f"storage:\n  data:\n    type: filesystem\n    minimum-size: 1G\n    multiple: {multiple}").storage[
        "data"
    ]
    assert (spec.minimum, spec.maximum if spec.HasField("maximum") else None) == counts
    assert spec.minimum_size_mib == 1024


@pytest.mark.parametrize(
    ("files", "bases"),
    [
        ({"manifest": "bases: [{name: ubuntu, channel: 20.10}]"}, ["ubuntu@20.10"]),
        ({"manifest": "bases: [{name: ubuntu, channel: 22.04/stable}]"}, ["ubuntu@22.04"]),
        ({"charmcraft": "base: ubuntu@24.04\nplatforms: {amd64: }"}, ["ubuntu@24.04"]),
        ({"charmcraft": "platforms:\n  ubuntu@22.04:amd64:\n  ubuntu@22.04:arm64:"}, ["ubuntu@22.04"]),
        ({"charmcraft": "platforms: {noble: {build-for: ['ubuntu@24.04:amd64']}}"}, ["ubuntu@24.04"]),
        ({"charmcraft": "bases: [{run-on: [{name: centos, channel: 7}]}]"}, ["centos@7"]),
        ({"metadata": HEAD + "series: [focal, someday]"}, ["ubuntu@20.04"]),
    ],
)
def test_bases(files, bases):
    assert parse(**files).bases == bases


def test_charmcraft_yaml_stands_in_for_the_other_files():
    recipe = HEAD + "config: {options: {port: {type: int}}}\nactions: {stop: }\n"
    assert parse(metadata=None, charmcraft=recipe) == parse(config="options: {port: {type: int}}", actions="stop:")


def test_what_juju_would_mind_or_pass_over_is_a_warning():
    warnings = []
    assumes = "assumes: [juju >= 3.1, juju >= 4.0, any-of: [k8s-api, all-of: [juju < 4]]]\n"
    charm = parse(assumes + "summary: Again\nresources: {image: {type: oci-image}, app: {filename: a.tgz}}", warnings)
    assert (charm.summary, list(charm.resources)) == ("Again", ["app"])
    assert len(warnings) == 3
    assert 'assumes "juju >= 4.0"' in warnings[1]


def test_a_name_is_all_that_a_charm_needs():
    warnings = []
    assert metadata.parse({"metadata.yaml": b"name: a"}, warnings).name == "a"
    assert warnings == ["the charm has no summary or description, which Juju would require"]


REFUSED = {
    "no metadata": ({"metadata": None}, "no metadata.yaml"),
    "no name": ({"metadata": "summary: a\ndescription: b"}, '"name" is missing'),
    "a list": ({"metadata": "- a"}, "must be a map"),
    "a bad name": ({"metadata": HEAD.replace("web", "Web")}, 'line 1: invalid charm name "Web"'),
    "no interface": ({"more": "requires:\n  db: {limit: 1}"}, "line 5: .* has no interface"),
    "two roles": ({"more": "provides: {a: b}\npeers: {a: b}"}, "two roles"),
    "a reserved name": ({"more": "requires: {juju-info: juju-info}"}, "name .* is reserved"),
    "a reserved interface": ({"more": "provides: {info: juju-info}"}, "interface .* is reserved"),
    "a loose subordinate": ({"more": "subordinate: true\nrequires: {a: b}"}, "scope: container"),
    "a bad scope": ({"more": "requires: {a: {interface: b, scope: local}}"}, "unknown scope"),
    "a bad limit": ({"more": "requires: {a: {interface: b, limit: -1}}"}, '"limit" must be a whole number'),
    "a binding that is an endpoint": ({"more": "peers: {a: b}\nextra-bindings: {a: }"}, "already an endpoint"),
    "untyped storage": ({"more": "storage: {a: {}}"}, "needs a type"),
    "a backward range": ({"more": "storage: {a: {type: block, multiple: {range: 3-1}}}"}, "invalid range"),
    "a resource in a folder": ({"more": "resources: {a: {filename: ../b}}"}, "no folder in it"),
    "containers": ({"more": "containers: {a: {resource: b}}"}, r"Kubernetes charm \(it declares containers"),
    "k8s-api": ({"more": "assumes: [all-of: [k8s-api]]"}, r"Kubernetes charm \(it assumes k8s-api"),
    "a pod spec charm": ({"more": "series: [kubernetes]"}, "Kubernetes charm"),
    "options at the top": ({"config": "port: {type: int}"}, 'config.yaml, line 1: "options" is missing'),
    "an unknown type": ({"config": "options: {a: {type: bool}}"}, 'did you mean "boolean"'),
    "a wrong default": ({"config": "options: {a: {type: int, default: x}}"}, 'default of option "a" expected int'),
    "a bad action name": ({"actions": "do_it:"}, "invalid action name"),
    "a reference": ({"actions": "a:\n  params:\n    b: {$ref: '#/c'}"}, r"line 3: .* cannot use \$ref"),
    "a parameter's type": ({"actions": "a: {params: {b: {type: int}}}"}, 'unknown type "int"'),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED.keys())
def test_refusals(files, message):
    with pytest.raises(InvalidInput, match=message):
        parse(**files)
