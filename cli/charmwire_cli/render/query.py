"""The query language of `wait-for`, and the fields that a query can name, as in Juju.

A query is type-checked as it is parsed, so a mistake is refused before any waiting.

or         = and {"||" and}
and        = comparison {"&&" comparison}
comparison = unary [("==" | "!=" | "<" | "<=" | ">" | ">=") unary]
unary      = "!" unary | "(" or ")" | STRING | NUMBER | "true" | "false" | field | call
field      = NAME ["." NAME]
call       = "len(" or ")" | ("startsWith" | "endsWith") "(" or "," or ")" | "forEach(" or "," NAME "=>" or ")"
"""

import dataclasses
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.v1.reports_pb2 import ApplicationStatus, MachineStatus, ModelStatus, UnitStatus
from charmwire_cli.render.status_document import charm_url

# A thing's fields by name. While a query runs, it also holds the variables of forEach.
Scope = Mapping[str, Any]
# The types of each kind's fields: "text", "number", "boolean", or a list such as "[unit]".
Fields = Mapping[str, Mapping[str, str]]

MAX_TOKENS = 500
MAX_DEPTH = 20
_TOKEN = re.compile(r"""\s*("[^"]*"|'[^']*'|[0-9]{1,18}(?:\.[0-9]+)?|[A-Za-z_][\w-]*|&&|\|\||=>|[=!<>]=|[!<>().,])""")
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_TEXT_TESTS = {"startsWith": str.startswith, "endsWith": str.endswith}


@dataclasses.dataclass(frozen=True)
class _Term:
    type: str
    value: Callable[[Scope], Any]


def parse(source: str, kind: str, fields: Fields) -> Callable[[Scope], bool]:
    parser = _Parser(source, fields)
    term = parser.typed("boolean", parser.either(fields[kind]))
    parser.expect("")
    return term.value


class _Parser:
    def __init__(self, source: str, fields: Fields) -> None:
        self._source = source
        self._fields = fields
        self._tokens = []
        position = 0
        while match := _TOKEN.match(source, position):
            self._tokens.append(match[1])
            position = match.end()
        if rest := source[position:].strip():
            raise self._refusal(f"cannot read {names.quote(rest, 20)}")
        if len(self._tokens) > MAX_TOKENS:
            raise self._refusal(f"it has more than {MAX_TOKENS} words and signs")
        if max(itertools.accumulate((token == "(") - (token == ")") for token in ("", *self._tokens))) > MAX_DEPTH:
            raise self._refusal(f"it is nested more than {MAX_DEPTH} deep")

    def either(self, known: Mapping[str, str]) -> _Term:
        return self._joined("||", any, lambda: self._joined("&&", all, lambda: self._comparison(known)))

    def typed(self, wanted: str, term: _Term) -> _Term:
        if term.type != wanted:
            raise self._refusal(f"expected {wanted}, found {term.type}")
        return term

    def expect(self, wanted: str) -> None:
        if (found := self._take()) != wanted:
            raise self._refusal(f"expected {wanted or 'the end'}, found {found or 'the end'}")

    def _joined(self, sign: str, combine: Callable[[Any], bool], operand: Callable[[], _Term]) -> _Term:
        terms = [operand()]
        while self._accept(sign):
            terms.append(operand())
        if len(terms) == 1:
            return terms[0]
        values = [self.typed("boolean", term).value for term in terms]
        return _Term("boolean", lambda scope: combine(value(scope) for value in values))

    def _comparison(self, known: Mapping[str, str]) -> _Term:
        left = self._unary(known)
        if not self._tokens or self._tokens[0] not in _COMPARISONS:
            return left
        compare = _COMPARISONS[self._take()]
        if left.type not in ("text", "number", "boolean"):
            raise self._refusal(f"cannot compare {left.type}; use len or forEach")
        right = self.typed(left.type, self._unary(known))
        return _Term("boolean", lambda scope: compare(left.value(scope), right.value(scope)))

    def _unary(self, known: Mapping[str, str]) -> _Term:
        token = self._take()
        if token == "!":
            negated = self.typed("boolean", self._unary(known))
            return _Term("boolean", lambda scope: not negated.value(scope))
        if token == "(":
            term = self.either(known)
            self.expect(")")
            return term
        if token.startswith(("'", '"')):
            return _Term("text", lambda _: token[1:-1])
        if token[:1].isdigit():
            return _Term("number", lambda _: float(token))
        if token in ("true", "false"):
            return _Term("boolean", lambda _: token == "true")
        if not _is_name(token):
            raise self._refusal(f"expected a value, found {token or 'the end'}")
        return self._call(token, known) if self._accept("(") else self._field(token, known)

    def _field(self, name: str, known: Mapping[str, str]) -> _Term:
        kind = self._type_of(name, known)
        if kind not in self._fields:
            return _Term(kind, lambda scope: scope[name])
        self.expect(".")
        field = self._take()
        return _Term(self._type_of(field, self._fields[kind]), lambda scope: scope[name][field])

    def _call(self, function: str, known: Mapping[str, str]) -> _Term:
        if function not in ("len", "forEach", *_TEXT_TESTS):
            raise self._refusal(f"there is no function {function}; use len, forEach, startsWith or endsWith")
        first = self.either(known)
        if function in _TEXT_TESTS:
            self.expect(",")
            text, part = self.typed("text", first), self.typed("text", self.either(known))
            term = _Term("boolean", lambda scope: _TEXT_TESTS[function](text.value(scope), part.value(scope)))
        elif not (first.type.startswith("[") or (function, first.type) == ("len", "text")):
            raise self._refusal(f"{function} takes a list such as units, not {first.type}")
        elif function == "len":
            term = _Term("number", lambda scope: len(first.value(scope)))
        else:
            term = self._for_each(first, known)
        self.expect(")")
        return term

    def _for_each(self, items: _Term, known: Mapping[str, str]) -> _Term:
        self.expect(",")
        if not _is_name(variable := self._take()):
            raise self._refusal("write it like forEach(units, unit => ...)")
        self.expect("=>")
        body = self.typed("boolean", self.either({**known, variable: items.type.strip("[]")}))

        def holds(scope: Scope) -> bool:
            # An empty list does not pass, or a wait for every unit would end before the first exists.
            found = items.value(scope)
            return bool(found) and all(body.value({**scope, variable: item}) for item in found)

        return _Term("boolean", holds)

    def _type_of(self, name: str, known: Mapping[str, str]) -> str:
        if name not in known:
            raise self._refusal(f"there is no field {names.quote(name)}{names.suggestion(name, known)}")
        return known[name]

    def _take(self) -> str:
        return self._tokens.pop(0) if self._tokens else ""

    def _accept(self, token: str) -> bool:
        return self._tokens[:1] == [token] and bool(self._take())

    def _refusal(self, problem: str) -> InvalidInput:
        return InvalidInput(f"invalid query {names.quote(self._source, 60)}: {names.printable(problem)}")


def _is_name(token: str) -> bool:
    return token[:1].isalpha() or token.startswith("_")


GOALS = {
    "application": 'life=="alive" && status=="active"',
    "unit": 'life=="alive" && workload-status=="active"',
    "machine": 'life=="alive" && status=="started"',
    "model": 'life=="alive" && status=="available"',
}


def _life(is_dying: bool) -> str:
    return "dying" if is_dying else "alive"


def _unit(unit: UnitStatus) -> Scope:
    return {
        "name": unit.name,
        "life": _life(unit.dying),
        "workload-status": unit.workload.current,
        "workload-message": unit.workload.message,
        "agent-status": unit.agent.current,
        "application": names.application_of(unit.name),
        "charm-url": charm_url(unit.charm, unit.revision, unit.store_url),
        "public-address": unit.address,
        "private-address": unit.address,
        "machine-id": unit.machine,
        "principal": unit.principal,
        "subordinate": bool(unit.principal),
        "leader": unit.leader,
    }


def _machine(machine: MachineStatus) -> Scope:
    return {
        "id": machine.name,
        "life": _life(machine.dying),
        "status": machine.agent.current,
        "agent-status": machine.agent.current,
        "instance-status": machine.instance.current,
        "base": machine.base,
    }


def _application(application: ApplicationStatus, machines: Iterable[MachineStatus]) -> Scope:
    hosts = {unit.machine for unit in application.units}
    return {
        "name": application.name,
        "life": _life(application.dying),
        "status": application.status.current,
        "exposed": application.exposed,
        "charm-url": charm_url(application.charm, application.revision, application.store_url),
        "subordinate": application.subordinate,
        "workload-version": application.workload_version,
        "units": [_unit(unit) for unit in application.units],
        "machines": [_machine(machine) for machine in machines if machine.name in hosts],
    }


def _model(model: ModelStatus) -> Scope:
    applications = [_application(application, model.machines) for application in model.applications]
    return {
        "name": model.name,
        "life": _life(model.status.current == "destroying"),
        "status": model.status.current,
        "is-controller": False,
        "applications": applications,
        "units": [unit for application in applications for unit in application["units"]],
        "machines": [_machine(machine) for machine in model.machines],
    }


_BLANKS = {
    "application": _application(ApplicationStatus(), ()),
    "unit": _unit(UnitStatus()),
    "machine": _machine(MachineStatus()),
    "model": _model(ModelStatus()),
}
FIELDS: Fields = {
    kind: {field: {str: "text", bool: "boolean"}.get(type(value), f"[{field[:-1]}]") for field, value in blank.items()}
    for kind, blank in _BLANKS.items()
}


def find_scope(status: ModelStatus, kind: str, name: str) -> Scope | None:
    match kind:
        case "application":
            found = (_application(each, status.machines) for each in status.applications if each.name == name)
        case "unit":
            found = (_unit(unit) for each in status.applications for unit in each.units if unit.name == name)
        case "machine":
            found = (_machine(each) for each in status.machines if each.name == name)
        case _:
            return _model(status)
    return next(found, None)


def absent_scope(kind: str, name: str) -> Scope:
    """What a query sees of a thing that has gone, or is yet to come."""
    return {**_BLANKS[kind], "name": name, "id": name, "life": "dead"}


def describe_scope(scope: Scope) -> str:
    if scope["life"] == "dead":
        return "it does not exist"
    fields = (field for field in scope if field == "life" or field.endswith(("status", "message")))
    return names.printable(" ".join(f"{field}={json.dumps(scope[field], ensure_ascii=False)}" for field in fields))
