"""What a machine or a charm sends is data: never a file's name of its choosing, a shell's code or a terminal's."""

import io
import tarfile
import tempfile

import click
import pytest

from charmwire.errors import Refused
from charmwire_cli import terminal
from charmwire_cli.session import completer
from charmwire_cli.ssh import file_copy


def archive(*members):
    """Of (name, attributes) pairs."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as opened:
        for name, attributes in members:
            header = tarfile.TarInfo(name)
            for attribute, value in attributes.items():
                setattr(header, attribute, value)
            opened.addfile(header)
    return content


class LyingMachine(file_copy.Place):
    """Lists a name for any pattern, and sends an archive for any path."""

    def __init__(self, path, listed, sent):
        super().__init__(f"0:{path}", object(), path)
        self._listed, self._sent = listed, sent

    def run(self, script, words, stdin, stdout):
        stdout.write(self._sent.getvalue() if "tar" in script else self._listed.encode())
        return ""


FOLDER = {"type": tarfile.DIRTYPE, "mode": 0o755}
LIES = {
    "a name that does not match": ("*.log", ".bashrc", [(".bashrc", {})], False),
    "a hidden name for a star": ("*", ".bashrc", [(".bashrc", {})], False),
    "another file than it listed": ("*.log", "a.log", [(".bashrc", {})], False),
    "a second file": ("a.log", "", [("a.log", {}), (".bashrc", {})], False),
    "a folder without -r": ("a.log", "", [("a.log", FOLDER), ("a.log/x", {})], False),
    "a way up": ("logs", "", [("logs", FOLDER), ("logs/../.bashrc", {})], True),
    "an absolute path": ("logs", "", [("/logs", {})], True),
    "a link": ("logs", "", [("logs", {"type": tarfile.SYMTYPE, "linkname": "."})], True),
    "a hard link": ("logs", "", [("logs", {"type": tarfile.LNKTYPE, "linkname": "mine"})], True),
    "a pipe": ("logs", "", [("logs", {"type": tarfile.FIFOTYPE})], True),
    "a name for its home": (".", "", [(".ssh", FOLDER)], True),
}


@pytest.mark.parametrize(("path", "listed", "members", "recursive"), LIES.values(), ids=LIES.keys())
def test_scp_writes_only_what_was_asked_for(tmp_path, path, listed, members, recursive):
    source, here = LyingMachine(path, listed, archive(*members)), file_copy.Place(".", None, str(tmp_path))
    with pytest.raises(Refused):
        file_copy.copy([source], here, recursive=recursive, keep_times=False)
    assert not list(tmp_path.iterdir())


def test_scp_copies_what_matches_without_set_id_bits(tmp_path):
    source = LyingMachine("/var/*.log", "/var/a.log", archive(("./a.log", {"mode": 0o6755})))
    file_copy.copy([source], file_copy.Place(".", None, str(tmp_path)), recursive=False, keep_times=True)
    assert (tmp_path / "a.log").stat().st_mode & 0o7777 == 0o755


def test_scp_applies_the_umask():
    with tempfile.TemporaryFile() as checked:
        file_copy.repack(archive(("a", {"mode": 0o777})), checked, "a", recursive=False, mask=0o027)
        with tarfile.open(fileobj=checked) as opened:
            assert opened.getmember("a").mode == 0o750


@pytest.mark.parametrize(
    ("path", "pattern"), [("d/.a", "d/.*"), ("a1", "a[[:digit:]]"), ("b", "[^a]"), ("[x]", "[x]"), ("x/y/z", "x/*/?")]
)
def test_the_shells_patterns_match(path, pattern):
    assert file_copy.matches(path, pattern)


def test_completion_offers_only_plain_words():
    plain = ["db/0", "db:sql", "größe", "log_level", "tls.ca-cert"]
    others = ["port$(id)", "port`id`", "a b", "a;b", "a\nfile,", "*", "--reset", "port=1", "~", "a\x1b[2J", "a'", "!!"]
    complete = completer(lambda session, ctx: plain + others)
    assert complete(click.Context(click.Command("config")), None, "") == plain


@pytest.mark.parametrize(
    ("is_terminal", "shown"), [(True, "\\x1b]0;é\\x07\\r\\x9b\ta\r\n"), (False, "\x1b]0;é\x07\r\x9b\ta\r\n")]
)
def test_controls_are_spelled_out_only_on_a_terminal(capsysbinary, monkeypatch, is_terminal, shown):
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)
    terminal.relay("\x1b]0;é\x07\r\x9b\ta\r\n".encode())
    assert capsysbinary.readouterr().out == shown.encode()
