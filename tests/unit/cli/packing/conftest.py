import os
import zipfile

import pytest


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

    def make(name, version, needs=None):
        path = folder / f"{name}-{version}-py3-none-any.whl"
        about = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        with zipfile.ZipFile(path, "w") as file:
            file.writestr(f"{name}.py", f"VERSION = {version!r}\n")
            file.writestr(f"{about}/METADATA", metadata + f"Requires-Dist: {needs}\n" * bool(needs))
            file.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            file.writestr(f"{about}/RECORD", "")
        return path

    return make
