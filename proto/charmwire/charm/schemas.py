"""JSON Schema draft 4, at a bounded cost whatever the schema and the data are.

Patterns are RE2's, as in Juju, so none backtracks. All else is counted, since a few lines of `$ref` and `anyOf` can ask
for more work than would ever end.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import jsonschema
import re2  # type: ignore[import-untyped]
import referencing
from jsonschema import ValidationError

from charmwire import names
from charmwire.errors import InvalidInput

# A step is about one keyword applied to one small value, and takes a few microseconds.
MAX_STEPS = 50_000
MAX_DEPTH = 100
MAX_PATTERN_LENGTH = 4000

_CHARACTERS_A_STEP = 500
_PATTERN_MEMORY = 2 * 2**20

_Keyword = Callable[[Any, Any, Any, Any], Iterable[ValidationError] | None]


class Check:
    """One validation, with its own allowance of steps."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._steps = self._depth = 0
        # By id(). Each entry holds its object, so that the id is not used again.
        self._lengths: dict[int, tuple[object, int]] = {}
        self._patterns: dict[str, Any] = {}

    def errors(self, data: object) -> list[ValidationError]:
        """Raises InvalidInput if the schema is malformed or asks for too much work."""
        keywords: dict[str, _Keyword] = {
            **jsonschema.Draft4Validator.VALIDATORS,
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "uniqueItems": self._unique_items,
        }
        counted = {name: functools.partial(self._apply, name, keyword) for name, keyword in keywords.items()}
        kind = jsonschema.validators.extend(jsonschema.Draft4Validator, counted)  # type: ignore[no-untyped-call]
        evolve = kind.evolve

        def enter(validator: Any, *, schema: Any, **changes: Any) -> Any:
            self._spend(1 + len(schema) // 20 if isinstance(schema, dict) else 1)
            if isinstance(schema, dict) and "$schema" in schema:  # It would switch to a validator that counts nothing.
                schema = {key: value for key, value in schema.items() if key != "$schema"}
            return evolve(validator, schema=schema, **changes)

        kind.evolve = enter
        try:
            # An empty registry, because the default one fetches the URLs that a schema refers to.
            return list(kind(self._schema, registry=referencing.Registry()).iter_errors(data))
        except InvalidInput:
            raise
        except Exception as error:  # jsonschema raises whatever a malformed schema happens to cause.
            raise _unusable(str(error).partition("\n")[0][:200]) from None

    def _apply(
        self, name: str, keyword: _Keyword, validator: Any, rule: Any, instance: Any, schema: Any
    ) -> list[ValidationError]:
        # Most keywords spell out the rule and the instance when they fail.
        self._spend(1 + (self._length(rule) + self._length(instance)) // _CHARACTERS_A_STEP)
        if name == "$ref":  # Following one may mean a walk through the whole schema.
            self._spend(self._length(self._schema) // 100)
        elif isinstance(rule, list | dict):
            self._spend(self._length(rule) // 50 if name in ("enum", "required", "dependencies") else len(rule) // 20)
        if name in ("items", "additionalItems") and isinstance(instance, list):
            self._spend(len(instance) // 2)
        if self._depth == MAX_DEPTH:
            raise _unusable(f"it goes more than {MAX_DEPTH} levels deep, or refers to itself without end")
        self._depth += 1
        errors = []
        for error in keyword(validator, rule, instance, schema) or ():
            self._spend(2 + len(error.message) // _CHARACTERS_A_STEP)
            errors.append(error)
        self._depth -= 1
        return errors

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InvalidInput(
                f"cannot check the parameters: it would take more than {MAX_STEPS} steps; "
                "pass fewer or shorter values, or simplify the charm's actions.yaml"
            )

    def _length(self, value: object) -> int:
        if id(value) not in self._lengths:
            self._lengths[id(value)] = value, len(repr(value))
        return self._lengths[id(value)][1]

    def _matches(self, pattern: str, text: str) -> bool:
        if pattern not in self._patterns:
            self._patterns[pattern] = _compile(pattern)
            self._spend(10 + len(pattern) // 2 + self._patterns[pattern].programsize // 4)
        compiled = self._patterns[pattern]
        self._spend(1 + compiled.programsize * len(text) // 2000)
        return compiled.search(text.encode()) is not None

    def _pattern(self, validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not self._matches(pattern, instance):
            yield ValidationError("does not match the pattern")

    def _pattern_properties(self, validator: Any, rules: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        for pattern, rule in rules.items() if isinstance(instance, dict) else ():
            for key, value in instance.items():
                if self._matches(pattern, key):
                    yield from validator.descend(value, rule, path=key, schema_path=pattern)

    def _additional_properties(
        self, validator: Any, rule: Any, instance: Any, schema: Any
    ) -> Iterator[ValidationError]:
        """The message of a refusal is the property's name."""
        if not isinstance(instance, dict):
            return
        self._spend(len(instance) // 10)
        known, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        for key in instance:
            if key in known or any(self._matches(pattern, key) for pattern in patterns):
                continue
            if isinstance(rule, dict):
                yield from validator.descend(instance[key], rule, path=key)
            elif not rule:
                yield ValidationError(key)
                return

    def _unique_items(self, validator: Any, wanted: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if wanted and isinstance(instance, list) and len(set(map(self._identity, instance))) < len(instance):
            yield ValidationError("has an item twice")

    def _identity(self, value: object) -> Hashable:
        """Equal for the values that JSON Schema holds equal: 1 and 1.0 are, but 1 and true are not."""
        self._spend(1)
        if isinstance(value, dict):
            return frozenset((key, self._identity(item)) for key, item in value.items())
        if isinstance(value, list):
            return "list", *map(self._identity, value)
        return isinstance(value, bool), value


def _compile(pattern: str) -> Any:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise _unusable(f"a pattern has more than {MAX_PATTERN_LENGTH} characters")
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _PATTERN_MEMORY, False, True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")[:100]
        raise _unusable(f"pattern {names.quote(pattern)} is not in RE2's syntax ({reason})") from None


def _unusable(reason: str) -> InvalidInput:
    return InvalidInput(f"the action's schema cannot be used: {names.printable(reason)}; fix the charm's actions.yaml")
