"""Try each call that charmwire makes on a store, and say which fail. It only reads, and runs nothing that it gets."""

import argparse
import contextlib
import dataclasses
import functools
import sys
import tempfile
from pathlib import Path

from charmwire import names
from charmwire.charm import archive, zips
from charmwire.errors import CharmwireError, NotFound, Refused
from charmwire.v1.charm_pb2 import Origin
from charmwire_cli.charms import origins
from charmwire_cli.render import store_views
from charmwire_host.charmhub.client import Charmhub


def query(name, base=""):
    return origins.store_query(name, "", None, base, "", {})


def expect(condition, problem):
    if not condition:
        raise Refused(problem)


class Checks:
    def __init__(self, store, arguments, scratch):
        self.store, self.arguments, self.file = store, arguments, scratch / "download"

    @functools.cached_property
    def release(self):
        return self.store.resolve(query(self.arguments.charm))

    def _download(self, file):
        self.store.download(file, self.file, "it", lambda _: None)
        return self.file

    def check_a_channel_with_no_base(self):
        origins.check_runnable(self.release, query(self.arguments.charm))

    def check_a_base_with_no_release(self):
        try:
            self.store.resolve(query(self.arguments.charm, "ubuntu@12.04"))
        except NotFound as error:
            expect("choose a channel and a base" in str(error), f"no other release is listed: {error}")
        else:
            expect(False, "the store gave a release")

    def check_an_unknown_name(self):
        with contextlib.suppress(NotFound):
            self.store.resolve(query("no-charm-has-this-name"))
            expect(False, "the store gave a release")

    def check_a_revision_by_id_with_pinned_resources(self):
        pins = {name: each.revision for name, each in self.release.resources.items()}
        asked = dataclasses.replace(
            query(self.release.name), revision=self.release.revision, pins=pins, id=self.release.id
        )
        expect(
            self.store.resolve(asked).file.sha256 == self.release.file.sha256, "it is another file than the channel's"
        )

    def check_the_newest_revision(self):
        origin = Origin.Store(id=self.release.id, base=self.release.base, architecture=query("").architecture)
        found = self.store.newest([(origin, "stable", 1)])
        expect(found == [self.release.revision], f"it gave {found}, and not {self.release.revision}")

    def check_downloading_a_charm(self):
        archive.inspect(self._download(self.release.file))

    def check_downloading_a_resource(self):
        expect(self.release.resources, "the charm has none; name another with --charm")
        self._download(min((each.file for each in self.release.resources.values()), key=lambda file: file.size))

    def check_a_bundle(self):
        release = self.store.resolve(query(self.arguments.bundle))
        expect(release.is_bundle and "bundle.yaml" in zips.paths(self._download(release.file)), "it is no bundle")

    def check_info(self):
        info = store_views.info_document(self.store.info(self.arguments.charm), store_views.Choice("", None, "", "all"))
        expect(info["channels"] and info["publisher"] and info["charm"].get("relations"), "parts of it are missing")

    def check_find(self):
        found = [each["name"].text() for each in self.store.find(self.arguments.charm, {})]
        expect(self.arguments.charm in found, "the charm is not among the results")

    def check_a_library(self):
        charm, _, name = self.arguments.library.partition(".")
        self.store.library(charm, name, 0, None)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="scripts/check-charmhub", description=__doc__)
    parser.add_argument("url", help="the store's address")
    parser.add_argument("--charm", default="etcd", help="a machine charm with a resource and a stable release")
    parser.add_argument("--bundle", default="kubernetes-core")
    parser.add_argument("--library", default="operator-libs-linux.apt", help="CHARM.LIBRARY, with an API version 0")
    arguments, failures = parser.parse_args(argv), 0
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Charmhub(arguments.url.rstrip("/"))) as store:
        checks = Checks(store, arguments, Path(scratch))
        for name in (name for name in vars(Checks) if name.startswith("check_")):
            title = name.removeprefix("check_").replace("_", " ")
            try:
                getattr(checks, name)()
            except CharmwireError as error:
                failures += 1
                print(f"FAILED  {title}: {names.printable(str(error))}")
            else:
                print(f"ok      {title}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
