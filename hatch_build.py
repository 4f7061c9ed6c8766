"""Compiles the hook tools' client. Without a compiler the package still builds, and uses the Python client."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = "agent/charmwire_agent/hooktools/client.c"
BINARY = "tool-client"


class CompileClient(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root, SOURCE)
        self._scratch = tempfile.TemporaryDirectory()
        # An editable install runs from the source tree.
        binary = source.with_name(BINARY) if version == "editable" else Path(self._scratch.name, BINARY)
        compiler = [*shlex.split(os.environ.get("CC") or "cc"), "-O2", *shlex.split(os.environ.get("CFLAGS", ""))]
        try:
            subprocess.run([*compiler, "-o", binary, source], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"cannot compile {SOURCE}, so hook tools will use the slower client: {error}")
            return
        if version != "editable":
            build_data["force_include"][str(binary)] = f"charmwire_agent/hooktools/{BINARY}"
            build_data["pure_python"] = False
            # It is a program, not an extension, so any Python will do.
            build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
