"""The hook tools, and their use out of band.

    server = ToolServer(socket_path, link, view, log)
    async with server.serving():                     # Only once the interrupted hooks have been killed.
        server.install(unit, directory)              # At every start; it leaves a current directory alone.
        context = HookContext(HookRun(...))
        variables = server.admit(context, directory, search_path)
        context.pid = ...                            # Start the hook with those variables, and wait for it.
        result = await context.close()               # However it ended. Later calls go out of band.
        server.remove(directory)

A HookContext needs no server, socket or file: `await invoke(context, ["relation-set", "a=b"])` runs a tool in it.
"""

from charmwire_agent.hooktools.context import HookContext, HookResult, HookRun
from charmwire_agent.hooktools.dispatch import invoke
from charmwire_agent.hooktools.server import ToolServer

__all__ = ["HookContext", "HookResult", "HookRun", "ToolServer", "invoke"]
