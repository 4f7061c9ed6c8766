"""The pure decisions behind containers, other hosts and their certificates."""

import datetime
import io
import ipaddress
import os
import tarfile

import pytest
from cryptography import x509

from charmwire.client import tls
from charmwire.errors import InvalidInput, Refused
from charmwire_cli.admin import bootstrap
from charmwire_cli.ssh import file_copy, openssh
from charmwire_controller import certificates
from charmwire_host import ca
from charmwire_host.nspawn import containers, mirrors, network


def networks(*texts):
    return [ipaddress.IPv4Network(text) for text in texts]


def test_a_subnet_is_kept_until_the_host_routes_it_elsewhere():
    first = network.choose_subnet("home", [])
    assert network.choose_subnet("other", [], earlier=first) == first
    inside = f"{ipaddress.IPv4Network(first)[7]}/32"
    assert network.choose_subnet("home", networks(inside), earlier=first) != first
    assert network.choose_subnet("home", networks("10.0.0.0/8", "172.16.0.0/12")).startswith("192.168.")
    with pytest.raises(Refused, match="routes cover"):
        network.choose_subnet("home", networks("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"))


def test_every_container_gets_a_usable_address_until_there_is_none():
    taken = set()
    with pytest.raises(Refused, match="room for 1015"):
        while True:
            taken.add(network.choose_slot("model", "3", taken))
    assert len(taken) == 1015 and not taken & {0, 1, 255, 256, 1023}


def test_a_vendors_repository_is_not_taken_for_the_mirror():
    listed = """bookworm stable https://vendor.example/linux/debian/
        bookworm main http://mirror.example/d/
        bookworm main http://mirror.example/d/
        bookworm contrib http://mirror.example/d/
        bookworm-updates main http://mirror.example/d/
        bookworm-security main http://mirror.example/s/
        trixie main http://mirror.example/d/"""
    assert [source.line() for source in mirrors.choose_sources(listed, "bookworm").values()] == [
        "deb http://mirror.example/d/ bookworm main contrib\n",
        "deb http://mirror.example/d/ bookworm-updates main\n",
        "deb http://mirror.example/s/ bookworm-security main\n",
    ]


def test_a_resolver_on_the_hosts_loopback_gives_way_to_its_upstream():
    stub, upstream = "nameserver 127.0.0.53\nsearch lan\n", "nameserver ::1\r\nnameserver 192.0.2.1\r\n"
    assert mirrors.reachable_resolvers([stub, upstream]) == "nameserver 192.0.2.1\n"
    assert mirrors.reachable_resolvers([stub, ""]) == ""


def test_what_a_host_lacks_is_named_with_its_package(monkeypatch):
    monkeypatch.setattr(containers.system, "exists", lambda program: program != "nft")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "install the package nftables" in containers.host_problem() and "needs root" in containers.host_problem()


DESTINATIONS = {
    "host": ("host", 0),
    "me@10.0.0.7:2222": ("me@10.0.0.7", 2222),
    "//me@corp@[fd00::7]:22": ("me@corp@fd00::7", 22),
}


@pytest.mark.parametrize("text", DESTINATIONS)
def test_destinations(text):
    access = openssh.parse_destination(text)
    assert (access.destination, access.port) == DESTINATIONS[text]


@pytest.mark.parametrize("text", ["", "me@", "-oProxyCommand=x", "me@-x", "a b", "a;b", "host:0", "host:70000"])
def test_a_destination_cannot_be_an_option_or_a_command(text):
    with pytest.raises(InvalidInput, match="invalid host"):
        openssh.parse_destination(text)


def test_openssh_options_end_at_the_command():
    options, command = openssh.split_options(["-tv", "-i", "-key", "-oA=b", "ls", "-l"], openssh.SSH_VALUED)
    assert [word for option in options for word in option.words()] == ["-t", "-v", "-i", "-key", "-o", "A=b"]
    assert command == ["ls", "-l"]


@pytest.mark.parametrize("text", ["", "a b", "127.0.0.1:0", "127.0.0.1:99999", "http://x", "::1"])
def test_a_wrong_listener_is_refused(text):
    with pytest.raises(InvalidInput, match="invalid --listen"):
        bootstrap.choose_listener(text)


ARCHIVES = {
    "another name": [("other", tarfile.REGTYPE)],
    "a second file": [("asked", tarfile.REGTYPE), (".profile", tarfile.REGTYPE)],
    "a way up": [("asked", tarfile.DIRTYPE), ("asked/../up", tarfile.REGTYPE)],
    "an absolute path": [("/asked", tarfile.REGTYPE)],
    "a link": [("asked", tarfile.SYMTYPE)],
}


@pytest.mark.parametrize("members", ARCHIVES.values(), ids=ARCHIVES)
def test_a_machine_may_send_only_what_was_asked_for(members, tmp_path):
    class Machine:
        def run(self, command, stdin, stdout, stderr, copy):
            with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
                for name, kind in members:
                    (member := tarfile.TarInfo(name)).type = kind
                    archive.addfile(member)
            stdout(content.getvalue())
            return 0

    source, destination = file_copy.Place("0:asked", Machine(), "asked"), file_copy.Place("here", None, str(tmp_path))
    with pytest.raises(Refused, match="not a plain file"):
        file_copy.copy([source], destination, recursive=True, keep_times=False)
    assert not list(tmp_path.iterdir())


def test_certificates_are_renewed_at_half_their_life_and_the_authority_too(tmp_path):
    def certificate(folder):
        return x509.load_pem_x509_certificate(tls.Credentials.load(tmp_path / folder).certificate)

    (authority := ca.new_authority("ours")).save(tmp_path / "ca")
    ca.issue(authority, "controller", [tls.SERVER_NAME]).save(tmp_path / "server")
    ca.issue(ca.new_authority("theirs"), "store").save(tmp_path / "theirs")
    before, now, year = certificate("server"), datetime.datetime.now(datetime.UTC), datetime.timedelta(days=365)
    assert not certificates.renew_in_place(authority, tmp_path / "server", now + 4 * year)
    assert not certificates.renew_in_place(authority, tmp_path / "theirs", now + 6 * year)

    assert certificates.renew_in_place(authority, tmp_path / "ca", now + 6 * year)
    authority = tls.Credentials.load(tmp_path / "ca")
    assert certificates.renew_in_place(authority, tmp_path / "server", now + 6 * year)
    after = certificate("server")
    assert min(after.not_valid_after_utc, certificate("ca").not_valid_after_utc) > now + 15 * year
    assert (after.public_key(), list(after.extensions)) == (before.public_key(), list(before.extensions))
    assert tls.Credentials.load(tmp_path / "server").ca == authority.certificate
    for each in (before, after):
        each.verify_directly_issued_by(certificate("ca"))
