"""Records whose fields are flags. Each is declared once, and the commands and the Python API are made from that."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from vlm_orchestrator.core.errors import UsageError

Pairs = Sequence[str] | Mapping[str, Any]
"""A flag that repeats as NAME=VALUE. From Python it may be a dict."""
Models = Sequence[Any] | Callable[..., Any]
"""A flag that repeats as names. From Python, each may be a function."""


@dataclass(frozen=True)
class Flag:
    """Stands in a field's annotation: `limit: Annotated[int | None, Flag("N", "Only this many.")] = None`."""

    metavar: str | None
    """None for a switch."""
    help: str
    panel: str | None = None
    commands: tuple[str, ...] = ("run",)
    spellings: tuple[str, ...] = ()
    """Where the field's name with hyphens is not the only one."""
    least: float | None = None
    most: float = math.inf
    """Far above real use, to catch slips."""
    is_stored: bool = True
    sweeps: bool = False
    """Whether it may be repeated, to give one run for each value."""

    def check(self, value: float | None, shown_as: str) -> None:
        if value is None or self.least is None or self.least <= value <= self.most:
            return
        allowed = f"at least {self.least:g}" if self.most >= 1e9 else f"from {self.least:g} to {self.most:,g}"
        raise UsageError(f"{shown_as} is {value:g}. Give a number that is {allowed}.")


class Declared(NamedTuple):
    flag: Flag
    type: Any
    default: Any

    @property
    def is_required(self) -> bool:
        return self.default is MISSING

    @property
    def is_repeatable(self) -> bool:
        return get_origin(self.type) is Sequence or self.type in (Pairs, Models)

    @property
    def value_type(self) -> Any:
        """Of one value on the command line."""
        if self.type in (Pairs, Models) or self.flag.sweeps:
            return str
        return get_args(self.type)[0] if self.is_repeatable else self.type

    @property
    def is_path(self) -> bool:
        return Path in (self.type, *get_args(self.type))


def flags_of(record: type) -> dict[str, Declared]:
    declared = {}
    for field in fields(record):
        value_type, flag = get_args(field.type)
        declared[field.name] = Declared(flag, value_type, field.default)
    return declared


@dataclass(frozen=True, eq=False)
class FlagRecord:
    """Records are never compared, and writing the methods for that would slow every command's start."""

    def __post_init__(self) -> None:
        for name, declared in flags_of(type(self)).items():
            value = getattr(self, name)
            if isinstance(value, Mapping) and declared.type == Pairs:
                self._set(name, as_pairs(name, value))
            elif declared.flag.sweeps and isinstance(value, list | tuple):
                distinct = tuple(dict.fromkeys(value))
                self._set(name, distinct if len(distinct) > 1 else next(iter(distinct), None))
            elif declared.is_repeatable:
                values = [value] if isinstance(value, str | int) or callable(value) else value or ()
                self._set(name, tuple(dict.fromkeys(values)))
            else:
                declared.flag.check(value, spelt(name))

    def given(self, *names: str) -> list[str]:
        """The flags among `names` that were set."""
        return [spelt(name) for name in names if getattr(self, name)]

    def require_only(self, record: type, where: str, unused: Sequence[str] = ()) -> None:
        """Refuses the flags that `record` lacks, and those of its own that are `unused`."""
        others = [name for name in flags_of(type(self)) if name not in flags_of(record)]
        if foreign := self.given(*others, *unused):
            raise UsageError(f"{', '.join(foreign)} does not apply to {where}. Drop it.")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


def spelt(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_pairs(flag: str, values: Mapping[str, Any]) -> tuple[str, ...]:
    try:
        return tuple(f"{name}={json.dumps(value, allow_nan=False)}" for name, value in values.items())
    except (TypeError, ValueError) as error:
        raise UsageError(f"{spelt(flag)} takes only what JSON can hold ({error}). Mend it.") from None


def read_pairs(flag: str, pairs: Pairs, *, as_text: bool = False) -> dict[str, Any]:
    """Each value is JSON, or else a bare word. No error shows a value, which may be a key."""
    values: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (equals and name and name.isprintable() and " " not in name and ":" not in name):
            raise UsageError(f"{spelt(flag)} takes NAME=VALUE. Put an equals sign after the name.")
        if name in values:
            raise UsageError(f"{spelt(flag)} sets {name} twice. Keep one.")
        try:
            values[name] = text if as_text and not text.startswith('"') else json.loads(text)
        except (ValueError, RecursionError):
            if text.startswith(("{", "[", '"')):
                raise UsageError(f"The value of {spelt(flag)} {name} is not valid JSON. Check its quotes.") from None
            values[name] = text
    return values


def choose(name: str, value: str, choices: Sequence[str]) -> str:
    """The choice that `value` spells, in any letter case."""
    for choice in choices:
        if choice.lower() == value.lower().replace("_", "-"):
            return choice
    raise UsageError(f"{spelt(name)} is {value!r}. Choose from: {', '.join(choices)}.")
