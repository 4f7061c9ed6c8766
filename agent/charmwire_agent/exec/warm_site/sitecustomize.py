"""Takes control while the interpreter starts, before it opens the charm's entry point. Any Python 3 may run this.

It first undoes what the agent did to get it here, and runs the `sitecustomize` that it hides. When it ends, in the
first hook and again in each forked one, the interpreter goes on to run the entry point as it always does.
"""

import os
import sys

_here = os.path.dirname(__file__)
_setting = os.environ.pop("CHARMWIRE_WARM_START")
# It need not be the first any more, since `python3` may be a script that adds folders of its own.
os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].replace(_here + os.pathsep, "", 1)
sys.path.remove(_here)

_warm = None
if sys.version_info >= (3, 8):  # noqa: UP036
    # With only the standard library in sight, so that no module of the charm's stands in for one of those.
    _path, _library = sys.path[:], os.path.dirname(os.__file__)
    sys.path[:] = [_here, _library, *(each for each in _path if each.endswith("lib-dynload"))]
    try:
        _warm = __import__("charmwire_warm")
        del sys.modules["charmwire_warm"]
    except ImportError:
        pass
    sys.path[:] = _path
sys.path_importer_cache.pop(_here, None)

del sys.modules["sitecustomize"]
try:
    __import__("sitecustomize")  # If there is none, `site` ignores the error as usual.
finally:
    if _warm:
        _warm.start(_setting)
    else:
        os.write(int(_setting.split()[0]), b"cold its Python is older than 3.8, or lacks ctypes")
        os.close(int(_setting.split()[0]))
