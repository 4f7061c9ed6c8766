"""ctl on a real pseudo-terminal of 80 columns, as its controlling terminal."""

import contextlib
import os
import re
import select
import subprocess
import termios

from tests.support.controller import CTL
from tests.support.waiting import TIMEOUT, eventually

_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|\r")


class Terminal(contextlib.AbstractContextManager):
    def __init__(self, model, *arguments):
        self._ours, self._theirs = os.openpty()
        self.resize(24, 80)
        self._drawn, self._seen = b"", 0
        command = ["/bin/sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(self._theirs), CTL, *arguments]
        self.process = subprocess.Popen(command, env=model.env | {"TERM": "xterm"}, start_new_session=True)

    def __exit__(self, kind, *_):
        if kind:
            print(self.text)
        self.process.kill()
        self.process.wait()
        os.close(self._ours)
        os.close(self._theirs)

    @property
    def text(self):
        """All that has been printed, without escape sequences."""
        while select.select([self._ours], [], [], 0)[0]:
            self._drawn += os.read(self._ours, 65536)
        return _CONTROLS.sub("", self._drawn.decode(errors="replace"))

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._theirs)[3] & termios.ICANON

    def shows(self, *texts):
        """Wait for each text in turn, after whatever was last waited for."""
        __tracebackhide__ = True
        for text in texts:
            self._seen = eventually(lambda text=text: self.text.find(text, self._seen) + 1) - 1 + len(text)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def enter(self, line, *texts):
        __tracebackhide__ = True
        self.type(f"{line}\r")
        self.shows(*texts)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def exit_code(self):
        eventually(lambda: self.text and self.process.poll() is not None, TIMEOUT)
        return self.process.returncode
