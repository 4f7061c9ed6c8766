"""What the tests, the fault run and the benchmark share. tests/conftest.py has the fixtures.

Importing it points Charmhub's address at a closed port, for this process and all that it starts.
"""

import atexit
import os
import socket

# Bound and never listening, so that nothing else can come to answer there.
_closed = socket.socket()
_closed.bind(("127.0.0.1", 0))
atexit.register(_closed.close)
NO_STORE = os.environ["CHARMWIRE_CHARMHUB_URL"] = f"http://127.0.0.1:{_closed.getsockname()[1]}"
