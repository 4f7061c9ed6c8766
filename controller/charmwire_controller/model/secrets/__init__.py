"""Secrets. These names are what the rest of the controller uses; all are pure."""

from charmwire_controller.model.secrets.cleanup import forget_application, forget_relation, forget_unit
from charmwire_controller.model.secrets.edits import commit, describe
from charmwire_controller.model.secrets.hooks import FED_TABLES, concerns, hook_done, topics, trigger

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
