"""All that a page can ask to have done. The controller checks each against the user's rights."""

import inspect
from collections.abc import Awaitable, Callable

from charmwire import names, values
from charmwire.errors import InvalidInput, NotFound, Refused
from charmwire.v1 import operator_pb2 as operator
from charmwire.v1.gates_pb2 import BreakRequest, ContinueRequest, UnbreakRequest
from charmwire.v1.relation_data_pb2 import Actor, WakeRequest
from charmwire_cli.dashboard import documents, forms
from charmwire_cli.dashboard.api import call
from charmwire_cli.dashboard.feeds import Feed, Row
from charmwire_cli.dashboard.topics import Topics
from charmwire_cli.render import pause_views

MOST_TASKS = 50
_TIMEOUT = 10.0

_CONTROLS: dict[str, Callable[..., Awaitable[Row]]] = {}


def _control(function: Callable[..., Awaitable[Row]]) -> Callable[..., Awaitable[Row]]:
    _CONTROLS[function.__name__] = function
    return function


async def perform(topics: Topics, name: str, model: str, arguments: Row) -> Row:
    """Carry out one control, and have the model's views look again, since not every change has an event."""
    if (control := _CONTROLS.get(name)) is None:
        raise InvalidInput(f"there is no control {names.quote(name)}")
    try:
        inspect.signature(control).bind(topics, model, **arguments)
    except TypeError as error:
        raise InvalidInput(f"invalid arguments for {name}: {error}") from None
    with topics.model(model) as live:
        reply = await control(topics, model, **arguments)
        live.notify()
    return reply


async def _notes(method: Callable[..., object], request: object) -> Row:
    return {"notes": list((await call(method, request, _TIMEOUT)).notes)}


@_control
async def add_breakpoint(topics: Topics, model: str, target: str, hook: str, when: str, once: bool) -> Row:
    moment = {name: each for each, name in pause_views.WHEN.items()}.get(when)
    if moment is None:
        raise InvalidInput(f"invalid moment {names.quote(when)}: choose from {', '.join(pause_views.WHEN.values())}")
    request = BreakRequest(model=model, target=target, hook=hook, when=moment, once=once)
    return {"notes": [pause_views.summary(await call(topics.api.gates.Break, request, _TIMEOUT))]}


@_control
async def remove_breakpoint(topics: Topics, model: str, id: int) -> Row:
    return await _notes(topics.api.gates.Unbreak, UnbreakRequest(model=model, ids=[id]))


@_control
async def resume(topics: Topics, model: str, unit: str, since: float, step: bool = False, rerun: bool = False) -> Row:
    """Let out only the pause that the person saw, which began at `since`, and not one that has replaced it."""
    listed = await call(topics.api.gates.List, operator.ModelRequest(model=model), _TIMEOUT)
    if not any((each.unit, each.since) == (unit, since) for each in listed.paused):
        raise Refused(f"{unit} has moved on since that pause; look at it again")
    return await _notes(topics.api.gates.Continue, ContinueRequest(model=model, units=[unit], step=step, rerun=rerun))


@_control
async def retry(topics: Topics, model: str, unit: str) -> Row:
    return await _notes(topics.api.units.Resolve, operator.ResolveRequest(model=model, units=[unit]))


@_control
async def wake(topics: Topics, model: str, unit: str) -> Row:
    return await _notes(topics.api.relation_data.Wake, WakeRequest(actor=Actor(model=model, unit=unit)))


async def _application(topics: Topics, model: str, name: str) -> operator.GetApplicationReply:
    request = operator.ApplicationRequest(model=model, application=name)
    reply: operator.GetApplicationReply = await call(topics.api.applications.Get, request, _TIMEOUT)
    return reply


@_control
async def preview_config(topics: Topics, model: str, application: str, edits: forms.Edits) -> Row:
    return {"changes": forms.preview(await _application(topics, model, application), edits)}


@_control
async def configure(topics: Topics, model: str, application: str, edits: forms.Edits) -> Row:
    request = operator.ConfigureRequest(
        model=model,
        application=application,
        set=values.encode_map({name: text for name, text in edits.items() if text is not None}),
        reset=[name for name, text in edits.items() if text is None],
    )
    return await _notes(topics.api.applications.Configure, request)


@_control
async def run_action(topics: Topics, model: str, unit: str, action: str, fields: dict[str, str]) -> Row:
    declared = (await _application(topics, model, names.application_of(unit))).charm.actions
    if action not in declared:
        raise NotFound(f"{unit} has no action {names.quote(action)}")
    parameters = forms.parameters(declared[action], fields)
    uuid = (await call(topics.api.models.Get, operator.ModelRequest(model=model), _TIMEOUT)).model.uuid
    request = operator.EnqueueRequest(model=uuid, units=[unit], action=action, parameters=parameters)
    reply = await call(topics.api.tasks.Enqueue, request, _TIMEOUT)
    if not reply.tasks:
        raise Refused("; ".join(reply.refusals))
    topics.tasks.setdefault(uuid, Feed()).append("tasks", documents.task(reply.tasks[0]), MOST_TASKS)
    return {"notes": []}


@_control
async def cancel_task(topics: Topics, model: str, id: int) -> Row:
    await call(topics.api.tasks.Cancel, operator.TasksRequest(model=model, ids=[id]), _TIMEOUT)
    return {"notes": []}


@_control
async def rearrange(topics: Topics, model: str) -> Row:
    """It changes only this dashboard's picture."""
    with topics.model(model) as live:
        live.rearrange()
    return {"notes": []}
