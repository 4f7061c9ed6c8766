"""Every tool, by name."""

from charmwire_agent.hooktools import (
    actions,
    leadership,
    network,
    relations,
    secrets,
    state,
    status,
    storage,
    unit,
    workload,
)

_MODULES = (actions, leadership, network, relations, secrets, state, status, storage, unit, workload)

TOOLS = {name: tool for module in _MODULES for name, tool in module.toolbox.tools.items()}
