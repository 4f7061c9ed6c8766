"""One unit's directory on a real machine.

charm/         its own copy of the charm, in which hooks run
tools/         its hook tools
resources/     its copies of resources, as NAME/FILENAME
daemons        processes that its hooks left running
outcome        the end of its last step, until the controller has it
"""

import asyncio
import logging
import os
from pathlib import Path

from charmwire.v1.agent_pb2 import FinishStepRequest
from charmwire.v1.steps_pb2 import Outcome, Step
from charmwire_agent.runner.charm_dir import CharmDirectory
from charmwire_agent.runner.daemons import Daemons
from charmwire_agent.runner.facilities import Facilities
from charmwire_agent.runner.outcomes import OutcomeFile
from charmwire_agent.runner.resources import Resources
from charmwire_agent.runner.step_run import StepRun
from charmwire_agent.uniter.interface import Job, Result

logger = logging.getLogger(__name__)


class UnitWorkspace:
    def __init__(self, facilities: Facilities, directory: Path, daemons: Daemons) -> None:
        self._facilities = facilities
        self._directory = directory
        self._charm = CharmDirectory(directory, facilities.archives, facilities.boot_id)
        self._daemons = daemons
        self._outcome = OutcomeFile(directory / "outcome")
        self._resources = Resources(facilities.archives, directory / "resources")

    async def load(self) -> None:
        await asyncio.to_thread(self._outcome.create)
        await self._charm.load()

    def can_inspect(self, step: Step) -> bool:
        return self._charm.holds(step.charm.digest) or step.charm.digest in self._facilities.archives

    def has_code(self, step: Step) -> bool:
        # The directory counts even before an upgrade, since a charm may make hooks of its own.
        paths = ("dispatch", f"hooks/{step.hook}")
        if any(os.path.lexists(self._charm.path / path) for path in paths):
            return True
        digest = step.charm.digest
        return not self._charm.holds(digest) and self._facilities.archives.may_hold(digest, *paths)

    def is_ready_for(self, step: Step) -> bool:
        return self._charm.holds(step.charm.digest) and step.kind not in (Step.STORAGE_ATTACHED, Step.REMOVE)

    async def run(self, job: Job) -> Result:
        run = StepRun(self._facilities, job, self._charm, self._directory / "tools", self._resources)
        result = await run.result()
        if run.process_group:
            self._daemons.note(run.process_group)
        if job.step.kind == Step.REMOVE and result.outcome.kind == Outcome.SUCCEEDED:
            # Before the commit, so that nothing of the unit still runs when the model says that it has gone.
            await self._daemons.end()
        return result

    async def save(self, finish: FinishStepRequest) -> None:
        try:
            await self._outcome.save(finish)
        except OSError as error:
            # The commit may well succeed. If we die first, the hook runs again.
            logger.error("cannot save the outcome of %s: %s", finish.attempt.unit, error)

    def saved(self) -> FinishStepRequest | None:
        return self._outcome.load()

    def forget_saved(self) -> None:
        self._outcome.clear()
