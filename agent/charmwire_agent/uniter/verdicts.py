"""From the results of a tie's probes to the state that it should have: thresholds and damping. It does no I/O."""

from charmwire import conditions
from charmwire.conditions import Kind
from charmwire.v1.ties_pb2 import Observation, Tie

# With these, a workload that stops answering is withdrawn after at most 1.5 s + 3 x 1 s.
FAILURES = 3
TIMEOUT = 1.0
# Between probes: while the values are published, after a failure that has yet to withdraw them, and while withdrawn.
HEALTHY_INTERVAL = 1.5
SUSPECT_INTERVAL = 0.5
WITHDRAWN_INTERVAL = 0.2
# While values stay withdrawn, a new reason must last this long to be worth a write.
LASTING = 3.0

_KNOWN_WITHDRAWN = (Tie.FAILING, Tie.DAMPED)


class Judge:
    """Remembers one tie's recent probes."""

    def __init__(self, tie: Tie) -> None:
        is_final = conditions.parse(tie.condition).kind in (Kind.PID, Kind.TTL)
        self._threshold = tie.condition.failures or (1 if is_final else FAILURES)
        self._failures = 0
        # The latest probe's problem, and since when every probe has had the same.
        self._problem: str | None = None
        self._since = 0.0
        # The record agrees with the latest probe, and will go on doing so for as long as probes find the same.
        self.is_steady = False

    def take(self, tie: Tie, problem: str, now: float) -> Observation | None:
        """What to report after a probe, if anything. `problem` is empty if the condition held."""
        self._failures = self._failures + 1 if problem else 0
        if problem != self._problem:
            self._problem, self._since = problem, now
        lasted = now - self._since
        if problem:
            seen = Observation(state=Tie.FAILING, reason=problem, time=now)
        elif tie.state != Tie.HOLDING and conditions.is_flapping(tie, now) and lasted < conditions.FLAP_HOLD:
            seen = Observation(state=Tie.DAMPED, reason=f"flapping; it must hold for {conditions.FLAP_HOLD:g}s")
        else:
            seen = Observation(state=Tie.HOLDING, time=now)
        agrees = (seen.state, seen.reason) == (tie.state, tie.reason)
        self.is_steady = agrees and seen.state != Tie.DAMPED
        if agrees or (tie.state == Tie.HOLDING and self._failures < self._threshold):
            return None
        if tie.state in _KNOWN_WITHDRAWN and seen.state in _KNOWN_WITHDRAWN and lasted < LASTING:
            return None
        return seen

    def interval(self, tie: Tie) -> float:
        """How long after the start of one probe the next is due."""
        if tie.condition.interval:
            return tie.condition.interval
        if tie.state != Tie.HOLDING:
            return WITHDRAWN_INTERVAL
        return HEALTHY_INTERVAL if self.is_steady else SUSPECT_INTERVAL
