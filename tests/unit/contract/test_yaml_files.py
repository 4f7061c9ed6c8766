import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from charmwire.charm import yaml_files
from charmwire.errors import CharmwireError, InvalidInput

TEXT = "name: Crème\nnotes: |\n  one\n  two\n"
SAVED_AS = {
    "plain": TEXT.encode(),
    "a byte order mark": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "empty documents around it": f"---\n---\n{TEXT}---\n# nothing\n".encode(),
}


@pytest.mark.parametrize("data", SAVED_AS.values(), ids=SAVED_AS.keys())
def test_encodings_and_line_ends_make_no_difference(data):
    assert yaml_files.load(data, "f.yaml") == {"name": "Crème", "notes": "one\ntwo\n"}


@pytest.mark.parametrize(
    ("spelling", "meaning", "lossless"),
    [
        ("1.10", 1.1, "1.10"),
        ("010", 8, "010"),
        ("yes", True, "yes"),
        ("1e3", 1000.0, "1e3"),
        ("0x1f", 31, "0x1f"),
        ("1.5", 1.5, 1.5),
        ("-7", -7, -7),
        ("true", True, True),
        ("'5'", "5", "5"),
        ("!!str 5", "5", "5"),
        ("~", None, None),
        ("2024-01-31", "2024-01-31", "2024-01-31"),
        ("22:22", "22:22", "22:22"),
        ("9" * 30, int("9" * 30), "9" * 30),
    ],
)
def test_scalars(spelling, meaning, lossless):
    node = yaml_files.parse(f"a: {spelling}", "f.yaml")["a"]
    assert (repr(node.data()), repr(node.data(lossless=True))) == (repr(meaning), repr(lossless))


def test_keys_are_text_and_an_empty_file_is_null():
    assert yaml_files.load("0: a\nno: b\n1.10: c", "f.yaml") == {"0": "a", "no": "b", "1.10": "c"}
    assert yaml_files.load(b"", "f.yaml") is None


def test_merge_keys_give_way_to_own_keys_and_earlier_merges():
    data = yaml_files.load("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}", "f.yaml")
    assert data["c"] == {"x": 3, "y": 1, "z": 2}


DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
DEEPENING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))
REFUSED = {
    "syntax": ("a: 1\nb: [1\nc: 2", "line 3: invalid YAML"),
    "tabs": ("a:\n\tb: 1", "line 2: .* not tabs"),
    "a Markdown fence": ("```yaml\na: 1\n```", "line 1: .* Markdown fence"),
    "a repeated key": ("a: 1\nb: 2\na: 3", 'line 3: "a" is already on line 1'),
    "a second document": ("a: 1\n---\nb: 2", "line 3: a second YAML document"),
    "Latin-1": ("a: 1\nb: é".encode("latin-1"), "line 2: this is not UTF-8"),
    "a control character": ("a: \x1b[0m", "line 1: YAML cannot hold"),
    "a Python object": ("a: !!python/name:os.getcwd ''", "line 1: the YAML tag"),
    "a template": ("a: {{ name }}", "line 1: a key must be text"),
    "an alias of itself": ("a: &a [*a]", "line 1: no anchor"),
    "depth": ("[" * 60 + "]" * 60, "line 1: this is nested"),
    "depth by aliases": (DEEPENING, "nested more than 50"),
    "size by aliases": (DOUBLING, "aliases expanded"),
    "size": (" " * (yaml_files.MAX_BYTES + 1), "larger than 16 MiB"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_files_get_one_line_with_the_place(case):
    content, message = REFUSED[case]
    with pytest.raises(CharmwireError, match=f"^f.yaml.*{message}") as caught:
        yaml_files.load(content, "f.yaml")
    assert str(caught.value).isprintable()


def test_a_repeated_key_can_be_a_warning():
    warnings = []
    assert yaml_files.parse("a: 1\na: 2", "f.yaml", warnings).data() == {"a": 2}
    assert warnings == ['f.yaml, line 2: "a" is already on line 1; the last one counts']


def test_a_dumped_node_keeps_its_spelling():
    assert yaml_files.dump(yaml_files.parse("[1.10, yes, '010', 0644]", "f")) == "- 1.10\n- yes\n- '010'\n- 0644\n"


LOOKALIKES = st.sampled_from(["1e3", "0o7", "yes", "null", "", "<<", "1_000", "a\n\ufeffb", " a\nb ", "a\r\n", "\x85"])
TEXTS = st.text() | LOOKALIKES
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.dictionaries(TEXTS, SCALARS | st.lists(SCALARS, max_size=3), max_size=4))
def test_we_and_pyyaml_read_back_what_is_dumped(data):
    text = yaml_files.dump(data)
    assert yaml_files.load(text.encode(), "f.yaml") == data
    assert yaml.safe_load(text) == data


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32"])
def test_an_encoding_that_yaml_does_not_mark_is_refused_with_its_remedy(encoding):
    with pytest.raises(InvalidInput, match="save the file as UTF-8"):
        yaml_files.parse(TEXT.encode(encoding), "a.yaml")
