"""The Secrets service for operators, and the HookSecrets service for hooks."""

import functools

from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Notes
from charmwire.v1.secret_calls_pb2 import (
    AddSecretRequest,
    DescribeSecretsRequest,
    ReadSecretReply,
    ReadSecretRequest,
    RevealedSecret,
    RevealSecretRequest,
    SecretList,
    StageSecretReply,
    StageSecretRequest,
    UpdateSecretRequest,
)
from charmwire.v1.secrets_pb2 import Secret
from charmwire_controller.api.call import ApiCall, Handler, Read, Routes, Write
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import fencing
from charmwire_controller.model.secrets import commands, hooks
from charmwire_controller.model.secrets.sealing import Sealer


def routes(key: bytes) -> Routes:
    """`key` is the controller's, from which each model's sealing key is derived."""
    return {
        "Secrets.Grant": Write(commands.grant, "grant-secret"),
        "Secrets.Revoke": Write(commands.revoke, "revoke-secret"),
        "Secrets.Remove": Write(commands.remove, "remove-secret"),
        "Secrets.List": Read(commands.listing),
        "Secrets.Add": Handler(functools.partial(_add, key), "add-secret"),
        "Secrets.Update": Handler(functools.partial(_update, key), "update-secret"),
        "Secrets.Reveal": Handler(functools.partial(_reveal, key), "show-secret"),
        "HookSecrets.Stage": Handler(functools.partial(_stage, key)),
        "HookSecrets.Read": Handler(functools.partial(_read, key)),
        "HookSecrets.Describe": Write(_describe, once=False),
    }


async def _add(key: bytes, call: ApiCall, request: AddSecretRequest) -> Secret:
    return await call.change(lambda txn: commands.add(txn, _sealer(key, txn), request))


async def _update(key: bytes, call: ApiCall, request: UpdateSecretRequest) -> Notes:
    return await call.change(lambda txn: commands.update(txn, _sealer(key, txn), request))


async def _reveal(key: bytes, call: ApiCall, request: RevealSecretRequest) -> RevealedSecret:
    state = await call.read()
    return commands.reveal(state, _sealer(key, state), request)


async def _stage(key: bytes, call: ApiCall, request: StageSecretRequest) -> StageSecretReply:
    def work(txn: Txn) -> StageSecretReply:
        unit, _ = fencing.current(txn, request.attempt)
        return hooks.stage(txn, _sealer(key, txn), unit, request)

    return await call.change(work, once=False)


async def _read(key: bytes, call: ApiCall, request: ReadSecretRequest) -> ReadSecretReply:
    def work(txn: Txn) -> ReadSecretReply:
        unit, _ = fencing.act_in(txn, request.attempt)
        return hooks.read(txn, _sealer(key, txn), unit, request)

    # With `once`, the journal would keep the reply, values and all. Reading twice does no harm.
    return await call.change(work, once=False)


def _describe(txn: Txn, request: DescribeSecretsRequest) -> SecretList:
    unit, _ = fencing.current(txn, request.attempt)
    return hooks.describe(txn, unit, request)


def _sealer(key: bytes, state: State) -> Sealer:
    return Sealer(key, queries.model(state).uuid)
