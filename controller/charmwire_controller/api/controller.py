"""What the control plane says about itself."""

from collections.abc import Callable

from charmwire import names
from charmwire.v1.controller_pb2 import ControllerDetails, ShowControllerRequest
from charmwire.v1.records_pb2 import ControllerRun, Machine, Model, Presence
from charmwire_controller.api.call import Call
from charmwire_controller.api.router import Access, Route, Router


def routes(describe: Callable[[], ControllerDetails]) -> dict[str, Route]:
    """`describe` gives what no record holds: the controller's name and its store."""
    router = Router()

    @router.unary("Controllers.Show", access=Access.USERS)
    async def show(call: Call, request: ShowControllerRequest) -> ControllerDetails:
        shared = await call.read()
        details = describe()
        details.controllers.extend(sorted(shared.all(ControllerRun), key=lambda run: names.natural(run.controller)))
        runs = {run.run for run in details.controllers}
        for state in map(call.database.partition, call.database.models()):
            if (model := state.get(Model, "model")) is None:
                continue
            details.models.append(model)
            for machine in sorted(state.all(Machine), key=lambda each: names.natural(each.name)):
                presence = state.get(Presence, machine.name) or Presence()
                details.agents.add(
                    model=model.name,
                    model_uuid=model.uuid,
                    machine=machine.name,
                    pid=presence.facts.pid if presence.connected and presence.run in runs else 0,
                    problem=machine.problem,
                )
        return details

    return router.routes
