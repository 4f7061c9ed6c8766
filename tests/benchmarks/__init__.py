"""The benchmark that scripts/bench runs, and the tests that guard growth by counting."""

import os

# As in tests/conftest.py: we spawn processes beside live channels, and they should not each compile our sources.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
