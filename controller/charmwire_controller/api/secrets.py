"""The calls about secrets, of operators and of hooks."""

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
from charmwire_controller.api.call import Call
from charmwire_controller.api.router import Router
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.hooks import attempts
from charmwire_controller.model.secrets import commands, hooks
from charmwire_controller.model.secrets.sealing import Sealer

router = Router()

router.change("Secrets.Grant", "grant-secret")(commands.grant)
router.change("Secrets.Revoke", "revoke-secret")(commands.revoke)
router.change("Secrets.Remove", "remove-secret")(commands.remove)
router.read("Secrets.List")(commands.listing)


@router.unary("Secrets.Add", "add-secret")
async def add(call: Call, request: AddSecretRequest) -> Secret:
    return await call.change(lambda txn: commands.add(txn, _sealer(call, txn), request))


@router.unary("Secrets.Update", "update-secret")
async def update(call: Call, request: UpdateSecretRequest) -> Notes:
    return await call.change(lambda txn: commands.update(txn, _sealer(call, txn), request))


@router.unary("Secrets.Reveal")
async def reveal(call: Call, request: RevealSecretRequest) -> RevealedSecret:
    state = await call.read()
    return commands.reveal(state, _sealer(call, state), request)


@router.unary("HookSecrets.Stage")
async def stage(call: Call, request: StageSecretRequest) -> StageSecretReply:
    def work(txn: Txn) -> StageSecretReply:
        unit, _ = attempts.current(txn, request.attempt)
        return hooks.stage(txn, _sealer(call, txn), unit, request)

    return await call.change(work, once=False)


@router.unary("HookSecrets.Read")
async def read(call: Call, request: ReadSecretRequest) -> ReadSecretReply:
    def work(txn: Txn) -> ReadSecretReply:
        unit, _ = attempts.act_in(txn, request.attempt)
        return hooks.read(txn, _sealer(call, txn), unit, request)

    # With `once`, the journal would keep the reply, values and all. Reading twice does no harm.
    return await call.change(work, once=False)


@router.change("HookSecrets.Describe", once=False)
def describe(txn: Txn, request: DescribeSecretsRequest) -> SecretList:
    unit, _ = attempts.current(txn, request.attempt)
    return hooks.describe(txn, unit, request)


def _sealer(call: Call, state: State) -> Sealer:
    return Sealer(call.core.secrets_key, queries.model(state).uuid)
