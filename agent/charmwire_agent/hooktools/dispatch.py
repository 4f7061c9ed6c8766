"""From a tool's command line to its output and exit code, in a hook or out of band."""

import asyncio
from collections.abc import Sequence

from charmwire import names
from charmwire.errors import CharmwireError, Refused
from charmwire_agent.hooktools import actions, leadership, network, relations, secrets, storage, unit, users, workload
from charmwire_agent.hooktools.context import Caller, HookContext, NotInHook, OutOfBand, Tool, ToolCall
from charmwire_host.hookargs import flags, output, pairs
from charmwire_host.supervision import wait_for_event

_MODULES = (actions, leadership, network, relations, secrets, storage, unit, users, workload)

TOOLS = {name: tool for module in _MODULES for name, tool in module.toolbox.tools.items()}


# A hook whose last line is `relation-get --wait KEY &` races that call, and must not lose at random.
LAST_LINE_SECONDS = 1.0


async def dispatch(argv: Sequence[str], caller: Caller, hook: HookContext | None, outside: OutOfBand | None) -> int:
    """Run the tool in the hook if that is still open when the call's turn comes, and otherwise out of band."""
    try:
        tool = TOOLS.get(argv[0])
        if tool is None:
            raise names.not_found("tool", argv[0], TOOLS)
        args = flags.parse(tool.spec, argv[1:])
        if args.on("help"):
            await caller.print(tool.spec.help(tool.defaults(hook) if hook and tool.defaults else None).encode())
            return 0
        if outside and outside.workload_user:
            await users.check_call(outside, args)
        if output.IGNORED_FORMAT in tool.spec.flags and "format" in args.given:
            await caller.print_error(f'--format flag deprecated for command "{tool.spec.name}"\n'.encode())
        call = ToolCall(args, caller, {})
        if hook or tool.out_of_band:
            for path in dict.fromkeys(tool.inputs(args)):
                call.files[path] = await caller.read(path)
                pairs.check_file_size(path, call.files[path])
        value = await _run(tool, call, hook, outside)
        if not args.on("wait") and not args.on("follow"):  # These two print as they go.
            await call.print(output.render(value, args.text("format")) if args.spec.flag("output") else _text(value))
        return call.exit_code
    except CharmwireError as error:
        return await report(caller, error)


async def report(caller: Caller, error: CharmwireError) -> int:
    await caller.print_error(f"ERROR {names.printable(str(error))}\n".encode())
    return flags.exit_code(error)


async def _run(tool: Tool, call: ToolCall, hook: HookContext | None, outside: OutOfBand | None) -> object:
    if hook:
        try:
            async with hook.lock:
                if not hook.closed:
                    return await tool.in_hook(hook, call)
        except NotInHook:
            ended = asyncio.Event()
            hook.on_close.append(ended.set)
            await wait_for_event(ended, LAST_LINE_SECONDS)
            if not hook.closed:
                raise
    if tool.out_of_band and outside:
        return await tool.out_of_band(outside, call)
    name = tool.spec.name
    raise Refused(f"cannot run {name}: it needs a hook; run it in one with `$CHARMWIRE_TOOLS/juju-exec '{name} ...'`")


def _text(value: object) -> str:
    return "" if value is None else str(value)
