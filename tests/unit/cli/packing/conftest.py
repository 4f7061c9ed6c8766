import json
import os
import zipfile

import pytest

from charmwire_cli.charms.packing import packer
from charmwire_cli.charms.packing.targets import Target


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CHARMWIRE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def tree(tmp_path):
    """Writes a charm's folder. It gets a metadata.yaml unless `files` has None for it."""

    def write(files, name="web"):
        root = tmp_path / name
        for path, content in {"metadata.yaml": f"name: {root.name}\nsummary: s\ndescription: d\n", **files}.items():
            if content is not None:
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_text(content)
        return root

    return write


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """Puts a one-module wheel in the only place where pip will look."""
    folder = tmp_path / "wheels"
    folder.mkdir()
    for variable in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))

    def make(name, version, needs=None, *, tag="py3-none-any", into=folder, code="", files=(), python=None):
        into.mkdir(parents=True, exist_ok=True)
        path = into / f"{name}-{version}-{tag}.whl"
        about = f"{name}-{version}.dist-info"
        fields = {"Name": name, "Version": version, "Requires-Dist": needs, "Requires-Python": python}
        with zipfile.ZipFile(path, "w") as file:
            file.writestr(f"{name}.py", f"VERSION = {version!r}\n{code}")
            for each in files:
                file.writestr(each, "#!python\n")
            metadata = "".join(f"{key}: {value}\n" for key, value in fields.items() if value)
            file.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\n{metadata}")
            file.writestr(f"{about}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
            file.writestr(f"{about}/RECORD", "")
        return path

    return make


@pytest.fixture
def packed(tree):
    """Packs a source tree with these files and parts, and returns the content of each file in the archive."""

    def pack(files, parts=None, target=None, report=lambda _: None):
        recipe = {} if parts is None else {"charmcraft.yaml": json.dumps({"parts": parts})}
        root = tree({"src/charm.py": "", **files, **recipe})
        with zipfile.ZipFile(packer.prepare(root, report, lambda _: target or Target()).path) as file:
            return {name: file.read(name) for name in file.namelist() if not name.endswith("/")}

    return pack
