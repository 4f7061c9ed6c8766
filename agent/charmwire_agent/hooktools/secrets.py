"""The secret-* tools. The controller checks, seals and opens; all that is buffered here is sealed."""

import base64
import datetime
import re
from collections.abc import Sequence
from typing import Any

from charmwire import durations, names, secrets, values
from charmwire.errors import InvalidInput
from charmwire.v1.secret_calls_pb2 import DescribeSecretsRequest, ReadSecretRequest, SecretDetails, StageSecretRequest
from charmwire.v1.secret_calls_pb2_grpc import HookSecretsStub
from charmwire.v1.secrets_pb2 import SecretEdit, SecretWrites
from charmwire_agent.hooktools.context import HookContext, HookResult, Toolbox, ToolCall, ToolState
from charmwire_agent.hooktools.relations import Relations
from charmwire_host.hookargs import flags, output, pairs, relations, secret_values
from charmwire_host.hookargs.flags import Arguments, Flag, Spec

toolbox = Toolbox()

_VALUES = "[KEY[#base64|#file]=VALUE ...]"
_DETAILS = (
    Flag("label", "A name for the secret among its owner's.", ""),
    Flag("description", "What the secret is for.", ""),
    Flag("rotate", "How often secret-rotate runs.", "", tuple(secrets.ROTATIONS)),
    Flag("expire", "When the revision expires: a duration such as 24h, or an RFC 3339 time.", ""),
    pairs.FILE,
)
_OWNERS = ("application", "unit")
_LABEL = Flag("label", "The secret's label.", "")
_UNIT = Flag("unit", "Only this unit of the other side.", "")

ADD = Spec(
    "secret-add",
    _VALUES,
    "Add a secret when the hook succeeds, and print its URI.",
    (Flag("owner", "Whose secret it is.", "application", _OWNERS), *_DETAILS),
)
SET = Spec(
    "secret-set",
    f"URI {_VALUES}",
    "Change a secret when the hook succeeds. New values replace all its keys.",
    (Flag("owner", "Has no effect: a secret keeps its owner.", "application", _OWNERS), *_DETAILS),
)
GET = Spec(
    "secret-get",
    "[URI [KEY[#base64]]]",
    "Print the revision of a secret that the unit tracks, or one of its values.",
    (
        Flag("label", "The secret's label; with a URI, the label to give it.", ""),
        Flag("peek", "Read the latest revision, this once."),
        Flag("refresh", "Read the latest revision, and track it."),
        *output.STRUCTURED_FORMATS,
    ),
)
INFO_GET = Spec(
    "secret-info-get", "[URI]", "Describe a secret that the unit manages.", (_LABEL, *output.STRUCTURED_FORMATS)
)
IDS = Spec("secret-ids", "", "Print the ids of the secrets that the unit manages.", output.FORMATS)
GRANT = Spec("secret-grant", "URI", "Let the other side of a relation read a secret.", (relations.RELATION, _UNIT))
REVOKE = Spec(
    "secret-revoke",
    "URI",
    "End the grants of a secret to a relation, an application or a unit.",
    (relations.RELATION, Flag("application app", "Only this application.", ""), _UNIT),
)
REMOVE = Spec(
    "secret-remove", "URI", "Remove a secret when the hook succeeds.", (Flag("revision", "Only this revision.", ""),)
)


class Secrets(ToolState):
    def __init__(self, hook: HookContext) -> None:
        super().__init__(hook)
        self._pending = SecretWrites()
        self._stub = hook.link.stub(HookSecretsStub)

    async def stage(self, request: StageSecretRequest) -> str:
        reply = await self._stub.Stage(self._completed(request))
        self._pending = reply.pending
        return str(reply.uri)

    async def read(self, request: ReadSecretRequest) -> dict[str, bytes]:
        reply = await self._stub.Read(self._completed(request))
        self._pending = SecretWrites(edits=reply.pending.edits)  # A copy, or it would keep the values in memory.
        return dict(reply.values)

    async def describe(self, request: DescribeSecretsRequest) -> list[SecretDetails]:
        return list((await self._stub.Describe(self._completed(request))).secrets)

    def finish(self, result: HookResult) -> None:
        if self._pending.edits:
            result.writes.secrets.CopyFrom(self._pending)

    def _completed(self, request: StageSecretRequest | ReadSecretRequest | DescribeSecretsRequest) -> object:
        request.attempt.CopyFrom(self.hook.attempt)
        request.pending.CopyFrom(self._pending)
        return request


def _inputs(args: Arguments, words: Sequence[str]) -> list[str]:
    return [path for path in (args.text("file"), *secret_values.paths(words)) if path]


@toolbox.in_hook(ADD, inputs=lambda args: _inputs(args, args.words))
async def secret_add(hook: HookContext, call: ToolCall) -> str:
    request = _change(call, call.args.words)
    request.edit.creation = SecretEdit.FOR_UNIT if call.args.text("owner") == "unit" else SecretEdit.FOR_APPLICATION
    return await hook.tool_state(Secrets).stage(request) + "\n"


@toolbox.in_hook(SET, inputs=lambda args: _inputs(args, args.words[1:]))
async def secret_set(hook: HookContext, call: ToolCall) -> None:
    request = _change(call, call.args.words[1:])
    request.secret = _uri(call.args.words[0] if call.args.words else call.args.operands("secret URI")[0])
    await hook.tool_state(Secrets).stage(request)


@toolbox.in_hook(GET)
async def secret_get(hook: HookContext, call: ToolCall) -> object:
    args = call.args
    uri, key = args.operands(optional=2)
    label = values.text(args.text("label"))
    if label and uri and not key and not (secrets.is_uri(uri) or uri.startswith("secret:")):
        uri, key = "", uri
    if not (uri or label):
        raise InvalidInput("require either a secret URI or label")
    if args.on("peek") and args.on("refresh"):
        raise InvalidInput("specify one of --peek or --refresh but not both")
    request = ReadSecretRequest(secret=uri and _uri(uri), label=label, peek=args.on("peek"), refresh=args.on("refresh"))
    content = await hook.tool_state(Secrets).read(request)
    if not key:
        return {name: value.decode(errors="replace") for name, value in content.items()}
    name = key.removesuffix("#base64")
    if name not in content:
        raise names.not_found("secret key", name.partition("=")[0], content)
    return (content[name] if name == key else base64.b64encode(content[name])).decode(errors="replace")


@toolbox.in_hook(INFO_GET)
async def secret_info_get(hook: HookContext, call: ToolCall) -> object:
    (uri,), label = call.args.operands(optional=1), values.text(call.args.text("label"))
    if bool(uri) == bool(label):
        raise InvalidInput("require either a secret URI or label, but not both")
    found = await hook.tool_state(Secrets).describe(DescribeSecretsRequest(secret=uri and _uri(uri), label=label))
    return {each.secret.id: _info(each) for each in found}


@toolbox.in_hook(IDS)
async def secret_ids(hook: HookContext, call: ToolCall) -> list[str] | None:
    call.args.operands()
    return sorted(each.secret.id for each in await hook.tool_state(Secrets).describe(DescribeSecretsRequest())) or None


@toolbox.in_hook(GRANT)
async def secret_grant(hook: HookContext, call: ToolCall) -> None:
    relation = hook.tool_state(Relations).chosen(call.args).id
    await _edit(hook, call, SecretEdit(access=[SecretEdit.Access(relation=relation, unit=_name(call, "unit", "unit"))]))


@toolbox.in_hook(REVOKE)
async def secret_revoke(hook: HookContext, call: ToolCall) -> None:
    access = SecretEdit.Access(
        revoke=True, application=_name(call, "app", "application"), unit=_name(call, "unit", "unit")
    )
    if "relation" in call.args.given or not (access.application or access.unit):
        access.relation = hook.tool_state(Relations).chosen(call.args).id
    await _edit(hook, call, SecretEdit(access=[access]))


@toolbox.in_hook(REMOVE)
async def secret_remove(hook: HookContext, call: ToolCall) -> None:
    revision = call.args.text("revision")
    if "revision" not in call.args.given:
        await _edit(hook, call, SecretEdit(remove=True))
    elif re.fullmatch(r"[1-9][0-9]{0,17}", revision):
        await _edit(hook, call, SecretEdit(remove_revisions=[int(revision)]))
    else:
        raise flags.invalid_value("--revision", revision, "revisions are numbered from 1")


async def _edit(hook: HookContext, call: ToolCall, edit: SecretEdit) -> None:
    (uri,) = call.args.operands("secret URI")
    await hook.tool_state(Secrets).stage(StageSecretRequest(secret=_uri(uri), edit=edit))


def _uri(text: str) -> str:
    secrets.parse_uri(text)
    return text


def _name(call: ToolCall, flag: str, kind: str) -> str:
    return call.args.text(flag) and names.check(kind, call.args.text(flag))


def _change(call: ToolCall, words: Sequence[str]) -> StageSecretRequest:
    """What secret-add and secret-set have in common."""

    def read(path: str) -> bytes:
        if path not in call.files:
            raise InvalidInput("cannot read a KEY#file value: give it as an argument, with a path")
        return call.files[path]

    args = call.args
    request = StageSecretRequest(values=secret_values.parse(words, args.text("file"), read))
    for flag, field in (("label", "label"), ("description", "description"), ("rotate", "rotation")):
        if args.text(flag):
            setattr(request.edit, field, values.text(args.text(flag)))
    if expire := args.text("expire"):
        try:
            if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", expire):
                # Without a zone it is this machine's time, which is what ops means by one.
                request.edit.expires = max(datetime.datetime.fromisoformat(expire).timestamp(), 1)
                _time(request.edit.expires)
            else:
                request.expires_in = durations.parse(expire)
        except (ValueError, OverflowError, InvalidInput):
            raise flags.invalid_value("--expire", expire, "write it like 24h or 2030-01-31T12:00:00Z") from None
    return request


def _info(details: SecretDetails) -> dict[str, Any]:
    secret = details.secret
    optional = {
        "description": secret.description,
        "rotation": secret.rotation,
        "expiry": details.revisions[-1].expires and _time(details.revisions[-1].expires),
        "rotates": secret.rotates and _time(secret.rotates),
        "access": [{"target": each.target, "scope": each.scope, "role": "view"} for each in details.access],
    }
    owner = "unit" if names.is_unit(secret.owner.name) else "application"
    always = {"revision": secret.latest, "label": secret.label, "owner": owner}
    return always | {name: value for name, value in optional.items() if value}


def _time(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
