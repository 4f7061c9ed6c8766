"""Packages that charms import without declaring them, because the python3 of Ubuntu's images has them."""

import re
from pathlib import Path

from charmwire_cli.packing import interpreters

_PACKAGES = {
    "cryptography": "cryptography",
    "jinja2": "Jinja2",
    "jsonschema": "jsonschema",
    "pkg_resources": "setuptools<81",
    "requests": "requests",
    "six": "six",
    "yaml": "PyYAML",
}
_IMPORT = re.compile(rf"\n(?:import|from) ({'|'.join(_PACKAGES)})\b".encode())
# Of a copy of a framework, only the modules that every charm loads count.
_CODE = (
    *("hooks/*", "actions/*", "src/**/*.py"),
    *(f"{place}{module}" for place in ("", "*/") for module in ("charmhelpers/core/hookenv.py", "ops/model.py")),
)
_HEAD_BYTES = 16 << 10
_PROBE = "import importlib.util, sys; print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name)))"


def lacking(root: Path, python: interpreters.Interpreter | None = None) -> list[str]:
    """Requirements for those that the charm imports, does not bring, and would not find in hooks' Python."""
    files = {path.resolve() for pattern in _CODE for path in root.glob(pattern) if path.is_file()}
    imported = {name.decode() for path in files for name in _IMPORT.findall(b"\n" + _head(path))}
    wanted = sorted(name for name in imported if not _is_brought(root, name))
    if not wanted:
        return []
    missing = interpreters.ask((python or interpreters.find()).executable, "-I", "-c", _PROBE, *wanted).split()
    return [_PACKAGES[name] for name in wanted if name.encode() in missing]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_brought(root: Path, module: str) -> bool:
    places = (root / place for place in (".", "hooks", "actions", "lib", "src"))
    return any((place / module).is_dir() or (place / f"{module}.py").is_file() for place in places)
