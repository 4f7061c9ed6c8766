"""The warm process: a copy of a hook's interpreter, made after it imported `ops` and before any of the charm ran.

This runs on the charm's Python, 3.8 or later, and uses only modules that are built in or loaded at every start.

The first hook preloads the libraries, leaves the warm process behind, and goes on. The warm process forks one child at
a time, ahead of need, and each becomes a hook. All of them talk to the agent on one socket:

    first hook to agent    "warm GROUP", the warm process's process group; or "cold REASON"
    agent to child         the hook's own variables, with its stdout and its stderr
    child to agent         "pid PID", once it is set up. It exits instead if the files have changed
    agent to child         "go". If the socket closes instead, it exits, so the agent can safely start the hook cold
    warm process to agent  "exit STATUS", when the child has ended

The warm process ends when the socket closes.
"""

from __future__ import annotations

import _ctypes
import _socket
import atexit
import gc
import os
import site
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, NoReturn

# In this order, since a charm may import the first, change its environment, and only then import the second.
LIBRARIES = ("yaml", "ops")
# The variables that differ from hook to hook. The agent replaces the warm process if any other changes.
PER_HOOK = ("JUJU_", "CHARMWIRE_REASON")
_LONGEST_REQUEST = 1 << 16
_HARMLESS_PTH = ("distutils-precedence.pth", "_virtualenv.pth", "-nspkg.pth")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_TITLE = b"charmwire-warm"


def start(setting: str) -> None:
    """Returns in the first hook, and then in each one that is forked. `setting` is "DESCRIPTOR ENTRYPOINT PADDING"."""
    descriptor, entrypoint, _ = setting.split()
    control = _socket.socket(fileno=int(descriptor))
    os.set_inheritable(control.fileno(), False)
    try:
        startup, charm = _StartupStrings(), os.getcwd()
        given = [os.path.dirname(os.path.realpath(sys.argv[0])), *os.environ["PYTHONPATH"].split(os.pathsep)]
        own = [os.path.abspath(each) for each in given if os.path.basename(each) not in ("venv", "site-packages")]
        own_modules = {name.partition(".")[0] for folder in own for name in _listing(folder) or ()}
        reason = _obstacle(charm, entrypoint, own_modules) if startup.take_over() else "its Python adds variables"
        if reason:
            control.send(b"cold " + os.fsencode(reason))
            return
        libraries = _Preloader(control, startup, own_modules).load()
        folders = [each for each in (*own, *sys.path, *_site_folders()) if not _is_standard_path(each)]
        files = _Snapshot(_loaded_files(charm), folders)
        sys.meta_path.insert(0, _HiddenLibraries(libraries))
        atexit.register(id, _QuickExit())
        gc.freeze()  # Or each collection in a hook would copy the pages that it shares.
        gc.enable()
        _Server(control, startup, files).detach()
    finally:
        control.close()


def _obstacle(charm: str, entrypoint: str, own_modules: set[str]) -> str:
    """Why this charm cannot start warm, as far as is known before anything is imported."""
    if not sys.argv[0].endswith(entrypoint):
        return f"its Python is started through {sys.argv[0]}"
    if any(_is_in(os.path.realpath(each), charm) for each in _files_of([sys.modules.get("sitecustomize")])):
        return "it has a sitecustomize module"
    for name in sorted(own_modules.intersection(sys.modules)):
        return f"it has a module {name} of its own"
    for folder in _site_folders():
        for name in _listing(folder) or () if _is_in(os.path.realpath(folder), charm) else ():
            if name.endswith(".pth") and not name.endswith(_HARMLESS_PTH):
                return f"its virtualenv has {name}"
    return "" if _sources(["ops"]) else "it does not use ops"


class _Library:
    """The modules outside the standard library that one import loaded, and what they depended on as it ran."""

    def __init__(self, modules: dict[str, ModuleType], sought: set[str], variables: dict[str, str | None]) -> None:
        self.modules = modules
        self._sought = sought
        self._variables = variables
        self._sources = _sources(sought)
        self._files = _Snapshot(_files_of(modules.values()), [])

    def is_current(self) -> bool:
        """Whether importing it now would load the same files, and find the same values in the environment."""
        return (
            all(os.environ.get(name) == value for name, value in self._variables.items())
            and self._sought.isdisjoint(sys.modules)
            and _sources(self._sought) == self._sources
            and self._files.is_current()
        )

    def keep_compiled(self) -> None:
        """Forget all but the unchanged packages that hold compiled code, which a process cannot load twice."""
        kept = {_top(name) for name, each in self.modules.items() if "".join(_files_of([each])).endswith(".so")}
        kept = {
            name
            for name in kept
            if name not in sys.modules
            and self._files.is_current()
            and _sources([name]) == [each for each in self._sources if each[1].partition(".")[0] == name]
        }
        self.modules = {name: each for name, each in self.modules.items() if _top(name) in kept}


class _HiddenLibraries:
    """An importer that keeps the preloaded libraries out of `sys.modules` until the charm imports them.

    By then the charm may have changed `sys.path`, its environment or its virtualenv. They are then imported afresh.
    """

    def __init__(self, libraries: list[_Library]) -> None:
        self._libraries = libraries
        # Once one library is out of date, so are those that were imported after it.
        self._is_current = True
        for library in libraries:
            for name in library.modules:
                del sys.modules[name]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        needed = [index for index, library in enumerate(self._libraries) if name in library.modules]
        if path is not None or not needed:
            return None
        due: dict[str, ModuleType] = {}
        for library in self._libraries[: needed[0] + 1]:
            self._is_current = self._is_current and library.is_current()
            if not self._is_current:
                library.keep_compiled()
            due.update(library.modules)
        if name not in due:
            self._reveal(due)
            return None
        real: Any = due[name].__spec__
        spec: ModuleSpec = type(real)(name, _Loader(due[name], lambda: self._reveal(due)), origin=real.origin)
        spec.submodule_search_locations, spec.has_location = real.submodule_search_locations, real.has_location
        return spec

    def _reveal(self, due: dict[str, ModuleType]) -> None:
        sys.modules.update(due)
        self._libraries = [each for each in self._libraries if not each.modules.keys() <= due.keys()]
        if not self._libraries:
            # A new list, since an import may be going through the old one.
            sys.meta_path = [each for each in sys.meta_path if each is not self]


class _Loader:
    """Hands over a module that is loaded already. In all else it is that module's own loader."""

    def __init__(self, module: ModuleType, reveal: Callable[[], None]) -> None:
        self._module, self._reveal = module, reveal
        self._spec: Any = module.__spec__

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__, module.__loader__ = self._spec, self._spec.loader
        self._reveal()

    def __getattr__(self, name: str) -> object:
        return getattr(self._spec.loader, name)


class _Preloader:
    """Imports the libraries, and watches them. If one does what a fork cannot share, the hook begins again, cold."""

    def __init__(self, control: _socket.socket, startup: _StartupStrings, own_modules: set[str]) -> None:
        self._control, self._startup, self._own_modules = control, startup, own_modules
        self._environment = dict(os.environ)
        self._streams = {1: os.dup(1), 2: os.dup(2)}
        self._sought: set[str] = set()
        self._variables: dict[str, str | None] = {}

    def load(self) -> list[_Library]:
        gc.disable()
        printed, printing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for stream in self._streams:
            os.dup2(printing, stream)
        before = _process_state()
        try:
            libraries = self._import_all()
            sys.stdout.flush()
            sys.stderr.flush()
            os.write(printing, b"\0")
        except Exception as error:
            self._start_cold(f"importing ops raises {type(error).__name__}")
        if os.read(printed, 2) != b"\0" or _process_state() != before:
            self._start_cold("importing ops prints, or changes the process")
        os.close(printed)
        os.close(printing)
        self._restore_streams()
        return libraries

    def _import_all(self) -> list[_Library]:
        kind: Any = type(os.environ)
        get, iterate = kind.__getitem__, kind.__iter__

        def noting(environment: object, key: str | bytes) -> object:
            name = os.fsdecode(key)
            if name.startswith(PER_HOOK):
                self._start_cold(f"importing ops reads {name}")
            self._variables[name] = self._environment.get(name)
            return get(environment, key)

        kind.__getitem__, kind.__iter__ = noting, lambda _: self._start_cold("importing ops reads the environment")
        sys.meta_path.insert(0, self)
        try:
            return [self._import(name) for name in LIBRARIES]
        finally:
            sys.meta_path.remove(self)
            kind.__getitem__, kind.__iter__ = get, iterate

    def _import(self, name: str) -> _Library:
        self._sought, self._variables, before = set(), {}, set(sys.modules)
        __import__(name)
        standard = {each for each in self._sought if each in sys.modules and _is_standard(sys.modules[each])}
        sought = self._sought - standard
        modules = {key: each for key, each in sys.modules.items() if key not in before and _top(key) in sought}
        return _Library(modules, sought, self._variables)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._own_modules:
            self._start_cold(f"it has a module {name} of its own")
        if path is None:
            self._sought.add(name)

    def _restore_streams(self) -> None:
        for stream, copy in self._streams.items():
            os.dup2(copy, stream)
            os.close(copy)

    def _start_cold(self, reason: str) -> NoReturn:
        self._restore_streams()
        # The command line is the running program's, which is the dynamic loader if a script started Python through it.
        running = os.path.realpath("/proc/self/exe")
        program = sys.executable if os.path.realpath(sys.executable) == running else running
        try:
            self._control.send(b"cold " + os.fsencode(reason))
        finally:
            os.execve(program, self._startup.command, self._environment)


class _Server:
    def __init__(self, control: _socket.socket, startup: _StartupStrings, files: _Snapshot) -> None:
        self._control, self._startup, self._files = control, startup, files
        self._directory = os.getcwd()

    def detach(self) -> None:
        """Leave the warm process behind, as no child of this hook's and in no group of its."""
        try:
            middle = os.fork()
        except OSError:
            return
        if middle:
            os.waitpid(middle, 0)
            return
        try:
            os.setsid()
            os.chdir("/")
            for stream in (1, 2):
                os.dup2(0, stream)
            for name in [name for name in os.environ if name.startswith(PER_HOOK)]:
                del os.environ[name]
            self._startup.disguise()
            # Before the fork, so that it comes ahead of anything from the warm process.
            self._control.send(b"warm %d" % os.getpid())
            if not os.fork():
                server = os.getpid()
                while child := os.fork():
                    self._control.send(b"exit %d" % os.waitpid(child, 0)[1])
                if self._become_hook(server):
                    return
        except BaseException:
            pass
        # Whatever went wrong, only a hook that the agent has asked for may run the charm, or pass for a success.
        os._exit(1)

    def _become_hook(self, server: int) -> bool:
        """Wait for a request. Returns whether to run the charm."""
        request, ancillary, flags, _ = self._control.recvmsg(_LONGEST_REQUEST, _socket.CMSG_SPACE(8))
        if not request or flags or os.getppid() != server:
            return False
        if not self._files.is_current() or not self._startup.show(request):
            return False
        os.setsid()
        os.chdir(self._directory)
        for variable in request.split(b"\0"):
            name, _, value = variable.partition(b"=")
            os.environb[name] = value
        _renew_standard_library()
        for stream, descriptor in enumerate(memoryview(ancillary[0][2]).cast("i"), 1):
            os.dup2(descriptor, stream)
            os.close(descriptor)
        self._control.send(b"pid %d" % os.getpid())  # Last, since from now on an exit counts as the hook's.
        return self._control.recv(2) == b"go"


def _renew_standard_library() -> None:
    """Renew what the standard library notes at import and not after a fork. It does reseed `random` by itself."""
    if hasattr(time, "tzset"):  # Some builds lack it.
        time.tzset()
    platform: Any = sys.modules.get("platform")
    if platform:
        platform._uname_cache = None  # `uuid` fills it, and a hook may have renamed the host since.
    logging: Any = sys.modules.get("logging")
    if logging:
        logging._startTime = time.time_ns() if isinstance(logging._startTime, int) else time.time()
    threading = sys.modules.get("threading")
    if threading:
        threading.main_thread()._set_native_id()


class _Character(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "c"


def _memory(start: int, end: int) -> Any:
    return (_Character * (end - start)).from_address(start)


class _StartupStrings:
    """The memory that the kernel shows as /proc/PID/cmdline and /proc/PID/environ, and which a fork inherits.

    `ps` reads the first. By the second the agent knows which unit and which hook a process belongs to.
    """

    def __init__(self) -> None:
        with open("/proc/self/stat", "rb") as file:
            bounds = [int(each) for each in file.read().rpartition(b")")[2].split()[45:49]]
        self._arguments, self._variables = _memory(*bounds[:2]), _memory(*bounds[2:])
        self._command_line: bytes = self._arguments.raw
        self._constant = b""
        self.command: list[bytes] = self._command_line.split(b"\0")[:-1]

    def take_over(self) -> bool:
        """Have the C library copy the variables elsewhere, and show them without those that brought us here."""
        constant: list[bytes] = []
        own: list[bytes] = []
        for name, value in os.environb.items():
            os.putenv(name, value)
            (own if os.fsdecode(name).startswith(PER_HOOK) else constant).append(name + b"=" + value)
        self._constant = b"\0".join(constant)
        return self.show(b"\0".join(own))

    def show(self, own: bytes) -> bool:
        """Look like the hook that has these variables of its own. Returns whether they fit."""
        variables = b"\0".join([self._constant, own, b""])
        if len(variables) > len(self._variables):
            return False
        self._arguments.raw = self._command_line
        self._variables.raw = variables.ljust(len(self._variables), b"\0")
        return True

    def disguise(self) -> None:
        """Look like no hook, and like no workload of the unit's."""
        self._arguments.raw = _TITLE[: len(self._arguments) - 1].ljust(len(self._arguments), b"\0")
        self._variables.raw = bytes(len(self._variables))


class _Snapshot:
    """How some files looked, and what some folders held."""

    def __init__(self, files: Iterable[str], folders: Iterable[str]) -> None:
        self._files, self._folders = sorted(set(files)), sorted(set(folders))
        self._seen = self._look()

    def is_current(self) -> bool:
        return self._look() == self._seen

    def _look(self) -> list[object]:
        return [*map(_signature, self._files), *map(_listing, self._folders)]


def _signature(path: str) -> object:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_mode  # Not ctime, which a new hard link moves.


def _listing(folder: str) -> set[str] | None:
    try:
        return set(os.listdir(folder)) - {"__pycache__"}
    except OSError:
        return None


def _sources(names: Container[str]) -> list[tuple[str, str]]:
    """Each folder on `sys.path`, in order, with each of its entries that may hold one of these top-level modules."""
    found = []
    for folder in dict.fromkeys(map(os.path.abspath, sys.path)):
        if _is_standard_path(folder):
            continue
        if (listing := _listing(folder)) is not None:
            found += sorted((folder, each) for each in listing if each.partition(".")[0] in names)
        elif os.path.isfile(folder):
            found.append((folder, ""))  # A zip may hold anything.
    return found


def _site_folders() -> list[str]:
    """Where packages are installed. A folder that does not exist yet is not on `sys.path`."""
    return [*site.getsitepackages(), site.getusersitepackages()]


def _loaded_files(charm: str) -> list[str]:
    """The files that chose this interpreter and set it up, and the modules and shared libraries that it has loaded."""
    loaded = [*map(os.fsdecode, _mapped_files()), *_files_of(sys.modules.values())]
    return [
        # An upgrade of Python replaces its files, which shows in their folders.
        *(os.path.dirname(each) if _is_standard_path(each) else each for each in loaded),
        *(f"{folder}/{name}" for folder in _site_folders() for name in _listing(folder) or () if name.endswith(".pth")),
        *(f"{folder}/python3" for folder in os.get_exec_path()),
        sys.executable,
        f"{charm}/venv/bin/python",
        f"{charm}/venv/pyvenv.cfg",
    ]


def _mapped_files() -> set[bytes]:
    with open("/proc/self/maps", "rb") as file:
        return {line[line.index(b"/") : -1] for line in file if b"/" in line}


def _files_of(modules: Iterable[object]) -> list[str]:
    return [file for file in (getattr(each, "__dict__", {}).get("__file__") for each in modules) if file]


def _is_standard(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None)
    if not file:
        return not hasattr(module, "__path__")
    return _is_standard_path(file)


def _is_standard_path(path: str) -> bool:
    return _is_in(path, _STANDARD_LIBRARY) and "-packages/" not in f"{path}/"


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _top(module: str) -> str:
    return module.partition(".")[0]


def _process_state() -> Sequence[object]:
    threads, descriptors = os.listdir("/proc/self/task"), os.listdir("/proc/self/fd")
    return threads, descriptors, os.getcwd(), dict(os.environ), sys.path[:], sys.stdout, sys.stderr


class _QuickExit:
    """Spares a hook the interpreter's teardown, if nothing could come of that.

    The teardown writes to most of the pages that are shared with the warm process, and each would have to be copied.
    Only `atexit` refers to this object, so it is deleted once every exit function has run.
    """

    def __init__(self) -> None:
        self._mapped = _mapped_files()

    def __del__(self) -> None:
        try:
            # If there is a caller, the charm has run or cleared the exit functions itself, and goes on.
            if sys._getframe().f_back or _has_anything_to_finalise():
                gc.unfreeze()  # The preloaded modules may hold what is to be finalised.
            # Compiled code that the hook has loaded may have exit functions and buffers of its own.
            elif _ran_to_its_end() and "ctypes" not in sys.modules and _mapped_files() == self._mapped:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(0)
        except (AttributeError, KeyError, OSError, ValueError):
            gc.unfreeze()


def _ran_to_its_end() -> bool:
    """Whether the exit status is 0 for certain.

    These versions delete `__file__` once the entry point has returned or its error has been noted in `sys.last_value`.
    After `sys.exit` it is still there.
    """
    main = vars(sys.modules["__main__"])
    has_run = type(main.get("__loader__")).__name__ == "SourceFileLoader" and "__file__" not in main
    return sys.version_info < (3, 14) and has_run and not hasattr(sys, "last_value")


def _has_anything_to_finalise() -> bool:
    """Whether the hook has left a thread, an open descriptor or an object with a finaliser."""
    # The fourth descriptor is the listing's own.
    if len(os.listdir("/proc/self/task")) > 1 or len(os.listdir("/proc/self/fd")) != 4:
        return True
    made = gc.get_objects()
    finalised = {kind for kind in set(map(type, made)) - {_QuickExit} if hasattr(kind, "__del__")}
    is_redirected = sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__
    return is_redirected or any(type(each) in finalised and not _is_spent(each) for each in made)


def _is_spent(thing: Any) -> bool:
    """Whether it is an ended generator or subprocess, or a closed plain file, whose finalisers do nothing."""
    kind = type(thing)
    if kind.__module__ == "subprocess":
        return getattr(thing, "returncode", None) is not None
    if kind.__module__ == "_io":
        try:
            return bool(thing.closed)
        except (AttributeError, ValueError):  # It has been detached from its file.
            return False
    return kind.__name__ == "generator" and thing.gi_frame is None
