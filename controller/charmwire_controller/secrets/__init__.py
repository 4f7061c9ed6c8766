"""Secrets. These names are what the rest of the controller uses; all are pure."""

from charmwire_controller.secrets.cleanup import forget_application, forget_relation, forget_unit
from charmwire_controller.secrets.edits import commit, describe
from charmwire_controller.secrets.hooks import FED_TABLES, concerns, hook_done, topics, trigger

__all__ = [
    "FED_TABLES",
    "commit",
    "concerns",
    "describe",
    "forget_application",
    "forget_relation",
    "forget_unit",
    "hook_done",
    "topics",
    "trigger",
]
