"""A kit as one file: a shell script that unpacks the archive after it, and sets a machine up. Every call blocks."""

import io
import platform
import subprocess
import tarfile
import threading
from pathlib import Path

from charmwire_host import files

_END = b"\nexit\n"
_lock = threading.Lock()


def of_kit(kit: Path) -> bytes:
    saved = kit.with_name(f"{kit.name}.sh")
    with _lock:
        if not saved.exists():
            script = Path(__file__).with_name("installer.sh").read_text().replace("@PLATFORM@", _platform())
            content = io.BytesIO()
            content.write(script.replace("@KIT@", kit.name).encode().rstrip() + _END)
            with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1, dereference=True) as archive:
                archive.add(kit, kit.name, filter=_without_owner)
            files.write_private(saved, content.getvalue())
    return saved.read_bytes()


def unpack(content: bytes, kits: Path) -> None:
    """Put an installer's kit in the folder, whole or not at all."""
    files.remove_tree(draft := kits / ".draft")
    command = ["tar", "-xzf", "-", "-C", str(files.make_private_directory(draft))]
    result = subprocess.run(command, input=content.partition(_END)[2], capture_output=True)
    try:
        if result.returncode:
            raise OSError(result.stderr.decode(errors="replace").strip().partition("\n")[0])
        for kit in draft.iterdir():
            if not (kits / kit.name).exists():
                kit.replace(kits / kit.name)
    finally:
        files.remove_tree(draft)


def _platform() -> str:
    return f"{platform.system()} {platform.machine()}"


def _without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    entry.mtime = int(entry.mtime)  # A fraction would cost each file a header of its own.
    return entry
