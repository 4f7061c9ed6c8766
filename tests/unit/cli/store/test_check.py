"""scripts/check-charmhub, on the stand-in."""

from tests import charmhub_check


def test_the_check_passes_on_a_whole_store_and_names_what_another_lacks(hub, make_charm, capsys):
    charm = make_charm("etcd", provides={"db": "etcd"}, resources={"snap": {"filename": "etcd.snap"}})
    hub.release(hub.upload("etcd", charm), resources={"snap": hub.upload_resource("etcd", "snap", b"")})
    hub.release(hub.upload("kubernetes-core", {"bundle.yaml": "applications: {}"}, bases=["all"]))
    assert charmhub_check.main([hub.url]) == 1
    failed = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("ok")]
    assert failed == [f"FAILED  a library: the store {hub.url} does not have it"]
    hub.add_library("operator-libs-linux", "apt", 0, 3, "pass\n")
    assert charmhub_check.main([hub.url]) == 0
