"""The service: probe. Starting systemctl is dear, so all of a machine's probes share each call and its answer."""

import asyncio
import contextlib
import dataclasses
import os
import subprocess

from charmwire_agent.uniter.interface import Probe

# systemd adds a link here when a service begins to start, and removes it when it has stopped.
_INVOCATIONS = "/run/systemd/units"
# Other changes, and those of other kinds of unit, are noticed when an answer has grown this old.
_ANSWER_KEPT = 2.5
_SYSTEMCTL_TIMEOUT = 10
_ACTIVE = ("active", "reloading", "refreshing")
_IN_TRANSITION = ("activating", "deactivating")


@dataclasses.dataclass(frozen=True)
class _Answer:
    # Such as "active", or empty if systemd did not say.
    state: str
    asked: float
    invocations: int | None


class Systemd:
    def __init__(self) -> None:
        self._answers: dict[str, _Answer] = {}
        self._wanted: set[str] = set()
        self._asking: asyncio.Task[None] | None = None

    def known_state(self, name: str, max_age: float) -> str | None:
        """The unit's state, unless systemd must be asked."""
        answer = self._answers.get(name)
        if answer is None or answer.state in _IN_TRANSITION or answer.invocations != _invocations_changed():
            return None
        return answer.state if asyncio.get_running_loop().time() - answer.asked < max_age else None

    async def state(self, name: str) -> str:
        """The unit's state from a call that starts no earlier than now."""
        now = asyncio.get_running_loop().time()
        while name not in self._answers or self._answers[name].asked < now:
            self._wanted.add(name)
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(self._ask(), name="systemctl")
            await asyncio.shield(self._asking)
        return self._answers[name].state

    def forget(self, name: str) -> None:
        self._answers.pop(name, None)

    async def _ask(self) -> None:
        names, self._wanted = sorted(self._wanted), set()
        asked, invocations = asyncio.get_running_loop().time(), _invocations_changed()
        for name, state in zip(names, await asyncio.to_thread(_states, names), strict=True):
            self._answers[name] = _Answer(state, asked, invocations)


class ServiceProbe(Probe):
    def __init__(self, systemd: Systemd, name: str, interval: float) -> None:
        self._systemd, self._name = systemd, name
        self._max_age = 0 if interval else _ANSWER_KEPT
        self._state: str | None = None

    async def check(self) -> str:
        known = self._systemd.known_state(self._name, self._max_age)
        self._state = await self._systemd.state(self._name) if known is None else known
        if self._state in _ACTIVE:
            return ""
        return f"service {self._name} is {self._state}" if self._state else f"cannot ask systemd about {self._name}"

    def may_have_changed(self) -> bool:
        return self._systemd.known_state(self._name, self._max_age) != self._state

    def close(self) -> None:
        self._systemd.forget(self._name)


def _invocations_changed() -> int | None:
    try:
        return os.stat(_INVOCATIONS).st_mtime_ns
    except OSError:
        return None


def _states(names: list[str]) -> list[str]:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = ["systemctl", "is-active", "--", *names]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_SYSTEMCTL_TIMEOUT
        )
        if len(states := done.stdout.split()) == len(names):
            return states
        if len(names) > 1 and os.path.isdir(_INVOCATIONS):
            # systemctl gives up at a name that it refuses, which must not take the others with it.
            return [*_states(names[: len(names) // 2]), *_states(names[len(names) // 2 :])]
    return [""] * len(names)
