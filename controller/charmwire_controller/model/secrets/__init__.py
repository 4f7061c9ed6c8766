"""Secrets. These names are what the rest of the controller uses; all are pure."""

from charmwire_controller.model.secrets.cleanup import forget_application, forget_relation, forget_unit
from charmwire_controller.model.secrets.edits import commit, describe
from charmwire_controller.model.secrets.hooks import concerns, hook_done, trigger

__all__ = [
    "commit",
    "concerns",
    "describe",
    "forget_application",
    "forget_relation",
    "forget_unit",
    "hook_done",
    "trigger",
]
