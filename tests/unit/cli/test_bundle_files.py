import pytest

from charmwire import values
from charmwire.errors import InvalidInput
from charmwire.v1.bundles_pb2 import Bundle
from charmwire_cli.charms.bundle_file import check_untrusted, dump_bundle, read_bundle

EXPORTED = """\
default-base: ubuntu@24.04
applications:
  db:
    charm: db
    channel: 14/stable
    revision: 0
    num_units: 1
    to:
    - '0'
    base: ubuntu@22.04
    storage:
      data: 2,1024M
    trust: true
  web:
    charm: web
    num_units: 3
    to:
    - lxd:db/0
    - new
    expose: true
    options:
      debug: false
      motd: |
        Crème
        brûlée
      port: 80
      title: ''
      version: '1.10'
    annotations:
      gui-x: '10'
    constraints: cores=2 mem=4096M
machines:
  '0': {}
relations:
- - web:db
  - db
"""


@pytest.fixture
def read(tmp_path):
    def read(text, *overlays):
        paths = [tmp_path / "bundle.yaml", *(tmp_path / f"site/{index}.yaml" for index in range(len(overlays)))]
        (tmp_path / "site").mkdir(exist_ok=True)
        for path, content in zip(paths, (text, *overlays), strict=True):
            path.write_text(content)
        return read_bundle(paths[0], paths[1:])

    return read


def test_an_export_reads_back_the_same(read):
    bundle, warnings = read(EXPORTED)
    assert warnings == []
    bundle.machines.add(label="7")
    assert dump_bundle(bundle) == EXPORTED
    assert dump_bundle(Bundle()) == "applications: {}\n"


def test_legacy_spellings(read):
    bundle, warnings = read("""
        series: xenial
        variables: {origin: &origin distro}
        machines: {0: }
        services:
          db: {charm: "cs:~someone/trusty/mysql-12", num_units: 2, to: "lxc:0", options: {origin: *origin}}
          web: {charm: "ch:web", scale: 1, to: 0, comment: Front, annotations: {gui-x: 1.50}}
          logs: {charm: "local:logs", options: {version: 1.10, mode: 010, tls: yes, size: 5, reset: }}
    """)
    db, web, logs = bundle.applications
    assert (db.charm, db.revision, db.base, db.placements) == ("mysql", 12, "ubuntu@14.04", ["lxd:0"])
    assert (web.charm, web.units, web.base, web.placements) == ("web", 1, "ubuntu@16.04", ["0"])
    assert (logs.units, logs.HasField("revision"), web.annotations) == (0, False, {"gui-x": "1.50"})
    assert values.decode_map(db.options) == {"origin": "distro"}
    assert values.decode_map(logs.options) == {"version": "1.10", "mode": "010", "tls": "yes", "size": 5, "reset": None}
    assert warnings == []


def test_overlays_apply_in_order(read):
    in_file = "---\napplications:\n  web: {num_units: 5, options: {port: 81, debug: , extra: a}}\n"
    first = """
        series: jammy
        machines: {1: }
        applications:
          db:
          cache: {charm: cache, num_units: 1}
          web: {to: [1], annotations: , expose: false, options: {port: 82}}
        relations: [[web, cache]]
    """
    bundle, _ = read(EXPORTED + in_file, first, "", "applications: {web: {scale: 2}}")
    web, cache = bundle.applications
    assert (web.units, web.placements, web.expose, web.annotations) == (2, ["1"], False, {})
    assert (web.options["port"].integer, sorted(web.options)) == (82, ["extra", "motd", "port", "title", "version"])
    assert (cache.name, cache.base, web.constraints["mem"]) == ("cache", "ubuntu@22.04", "4096M")
    assert [machine.label for machine in bundle.machines] == ["1"]
    assert [relation.endpoints for relation in bundle.relations] == [["web", "cache"]]


def test_paths_are_relative_to_the_file_that_names_them(read, tmp_path):
    (tmp_path / "motd").write_text("007\n")
    (tmp_path / "key").write_bytes(b"\xff\x00")
    bundle, _ = read(
        "applications: {a: {charm: ./a, options: {motd: 'include-file://motd'}}}",
        "applications: {b: {charm: ./b, resources: {r: r.tgz}, options: {key: 'include-base64://../key'}}}",
    )
    a, b = bundle.applications
    assert (a.charm, b.charm, b.resources["r"]) == tuple(str(tmp_path / p) for p in ("a", "site/b", "site/r.tgz"))
    assert (a.options["motd"].text, b.options["key"].text) == ("007\n", "/wA=")
    assert read_bundle(tmp_path)[0].applications[0] == a


def test_what_has_no_effect_is_a_warning(read):
    _, warnings = read(
        "applications:\n  a: {charm: ./a, num-units: 1, bindings: {'': x}, resources: {r: 3}}", "applications: {b: }"
    )
    expected = [
        'no application "b" to remove',
        'did you mean "num_units"',
        '"bindings" is ignored',
        "the charm is local",
    ]
    assert [part in warning for part, warning in zip(expected, warnings, strict=True)] == [True] * 4


TWO = "applications:\n  a: {charm: a, num_units: 1}\n  b: {charm: b, num_units: 1}\n"
REFUSED = {
    "empty": ("", "not a bundle"),
    "no applications": ("applications:", "at least one application"),
    "Kubernetes": (TWO + "bundle: kubernetes", "line 4: this is a Kubernetes bundle"),
    "half a URL": (TWO + "saas: {c: {url: d}}", "line 4: invalid offer URL .* missing application"),
    "no URL": (TWO + "saas: {c: }", "line 4: SAAS application c has no URL"),
    "an endpoint in a URL": (TWO + "saas: {c: {url: 'm.d:db'}}", "name the endpoint in its relation"),
    "a bad SAAS name": (TWO + "saas: {c-1: {url: m.d}}", "invalid SAAS name"),
    "a SAAS name that is taken": (TWO + "saas: {a: {url: m.d}}", "both an application and"),
    "no local end": (TWO + "saas: {c: {url: m.c}, d: {url: m.d}}\nrelations: [[c, d]]", "line 5: two SAAS"),
    "an offer of nothing": (TWO + "  c: {charm: c, offers: {x: }}", "offer x has no endpoints"),
    "a bad level": (TWO + "  c: {charm: c, offers: {x: {endpoints: db, acl: {ann: write}}}}", "read, consume or"),
    "an offer twice": (
        TWO + "---\napplications:\n  a: {offers: {x: {endpoints: p}}}\n  b: {offers: {x: {endpoints: q}}}",
        "line 7: offer x is already in .*line 6",
    ),
    "juju-deployer": ("site:\n  services: {a: {charm: a}}", "juju-deployer"),
    "both names": (TWO + "services: {}", "only one of them"),
    "services in an overlay": (TWO + "---\nservices: {}", "line 5: an overlay cannot"),
    "a repeated application": (TWO + "  a: {charm: a}", "line 4: .* already on line 2"),
    "a bad name": (TWO + "  c-1: {charm: c}", "line 4: invalid application name"),
    "no charm": (TWO + "  c:", "line 4: application c has no charm"),
    "units twice": (TWO + "  c: {charm: c, num_units: 1, scale: 1}", "only one of them"),
    "negative units": (TWO + "  c: {charm: c, num_units: -1}", "whole number"),
    "base against series": (TWO + "  c: {charm: c, base: ubuntu@24.04, series: focal}", "remove the series"),
    "a bad constraint": (TWO + "  c: {charm: c, constraints: mem=much}", 'line 4: bad "mem" constraint'),
    "a list for an option": (TWO + "  c: {charm: c, options: {o: [1]}}", '"o" must be a single value'),
    "a missing include": (TWO + "  c: {charm: c, options: {o: 'include-file://x'}}", "line 4: cannot read .*/x"),
    "too many placements": (TWO + "  c: {charm: c, to: [new]}", "raise num_units"),
    "a bad placement": (TWO + "  c: {charm: c, num_units: 1, to: ['vm:0']}", "invalid placement"),
    "an undeclared machine": (TWO + "  c: {charm: c, num_units: 1, to: [0]}", "machine 0 is not declared"),
    "an unused machine": (TWO + "machines: {0: }", "no unit is placed on machine 0"),
    "an unknown host": (TWO + "  c: {charm: c, num_units: 1, to: [d]}", "not in the bundle"),
    "a unit beyond the last": (TWO + "  c: {charm: c, num_units: 1, to: [a/1]}", "a has num_units 1"),
    "a circle": (TWO + "---\napplications: {a: {to: b}, b: {to: a}}", "circle"),
    "one to many": (TWO + "relations: [[a, [b, b]]]", "list of two"),
    "an unknown application": (TWO + "relations: [[a, 'c:db']]", 'names "c", which is not in the bundle'),
    "itself": (TWO + "relations: [['a:x', 'a:y']]", "related to itself"),
    "a relation twice": (TWO + "relations:\n- [a, b]\n- [b, a]", "line 6: .* already in .*line 5"),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED.keys())
def test_refusals(read, text, message):
    with pytest.raises(InvalidInput, match=f"bundle.yaml, .*{message}"):
        read(text)


NARROWED = "applications: {web: {charm: web, exposed-endpoints: {'': {expose-to-cidrs: [10.0.0.0/24]}, site: }}}"


def test_exposed_endpoints_survive_an_export(read):
    bundle, warnings = read(dump_bundle(read(NARROWED)[0]))
    found = {name: list(each.cidrs) for name, each in bundle.applications[0].exposed_endpoints.items()}
    assert (found, warnings) == ({"": ["10.0.0.0/24"], "site": ["0.0.0.0/0", "::/0"]}, [])


def test_an_overlay_can_close_exposed_endpoints(read):
    bundle, _ = read(NARROWED, "applications: {web: {expose: false}}")
    assert not bundle.applications[0].exposed_endpoints


@pytest.mark.parametrize("key", ["expose-to-spaces", "expose-to-cidr"])
def test_a_limit_on_exposure_is_never_ignored(read, key):
    with pytest.raises(InvalidInput, match="expose-to-cidrs"):
        read(NARROWED.replace("expose-to-cidrs", key))


CROSSING = """\
saas:
  logs:
    url: admin/ops.logs
applications:
  db:
    charm: db
relations:
- - db
  - logs:sink
--- # overlay.yaml
applications:
  db:
    offers:
      shared:
        endpoints:
        - sql
        acl:
          ann: consume
          bob: read
"""


def test_offers_are_written_as_an_overlay_and_read_back_the_same(read):
    bundle, warnings = read(CROSSING)
    assert (dump_bundle(bundle), warnings) == (CROSSING, [])


def test_an_overlay_changes_an_offers_users_one_by_one(read):
    acl = "{bob: , cat: admin, everyone@external: read}"
    bundle, warnings = read(CROSSING, "applications: {db: {offers: {shared: {acl: " + acl + "}}}}")
    assert bundle.applications[0].offers["shared"] == Bundle.Offer(
        endpoints=["sql"], acl={"ann": "consume", "cat": "admin"}
    )
    assert len(warnings) == 1 and "everyone@external is ignored" in warnings[0]


def test_an_overlay_removes_a_saas_application_with_its_relations(read):
    bundle, _ = read(CROSSING, "saas: {logs: , mail: {url: ops.mail}}")
    assert ([each.name for each in bundle.saas], list(bundle.relations)) == (["mail"], [])


def test_an_overlay_that_replaces_an_application_with_an_offer_keeps_its_relations(read):
    bundle, _ = read(TWO + "relations: [[a, b]]", "applications: {b: }\nsaas: {b: {url: prod.b}}")
    assert [list(each.endpoints) for each in bundle.relations] == [["a", "b"]]


@pytest.mark.parametrize("text", ["saas: {c: {url: m.c}}", "  c: {charm: c, offers: {x: {endpoints: db}}}"])
def test_a_stores_bundle_may_not_reach_other_models(tmp_path, text):
    (tmp_path / "bundle.yaml").write_text(TWO + text)
    with pytest.raises(InvalidInput, match="only a local one may"):
        check_untrusted(tmp_path / "bundle.yaml")
