"""Typer's parameters: made from the declared flags, and the few that only commands have."""

import inspect
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperGroup, TyperOption

from vlm_orchestrator.benchmarks.registry import NAMES
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.flags import Declared, flags_of, spelt
from vlm_orchestrator.core.options import DB, DEFAULT_DB

Command = TypeVar("Command", bound=Callable[..., None])


class Commands(TyperGroup):
    """Refuses a flag that takes one value and is given twice, where Typer would keep the last."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            _refuse_repeats(command, ctx, rest)
        return name, command, rest


def _refuse_repeats(command: Any, parent: Any, words: list[str]) -> None:
    context = command.context_class(command, parent=parent, resilient_parsing=True, **command.context_settings)
    _, rest, met = command.make_parser(context).parse_args(list(words))
    for flag, count in Counter(met).items():
        if count > 1 and isinstance(flag, TyperOption) and not (flag.multiple or flag.is_flag):
            hint = " Models on different servers are named in orchestrator.toml." if flag.name == "base_url" else ""
            raise UsageError(f"{flag.opts[0]} takes one value, and is given {count} times. Keep one.{hint}")
    if isinstance(command, TyperGroup) and rest and (inner := command.get_command(context, rest[0])):
        _refuse_repeats(inner, context, rest[1:])


def option(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    """With no `metavar`, a switch."""
    return typer.Option(*names, help=text, metavar=metavar or "", rich_help_panel=panel, show_default=False)


RUN_NAMES = "A label, the start of a run's id, or `last`."
RunName = Annotated[str, typer.Argument(metavar="RUN", help=RUN_NAMES)]
Db = Annotated[Path, option(None, DB.metavar, DB.help)]


def db_flag(db: Path) -> list[str]:
    """For a command that we suggest."""
    return ["--db", str(db)] if db != DEFAULT_DB else []


def with_flags_of(record: type, command: str) -> Callable[[Command], Command]:
    """Puts the record's flags for that command in place of the function's `**flags`. Those not given are None."""

    def decorate(function: Command) -> Command:
        own = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
        declared = [_parameter(name, each) for name, each in flags_of(record).items() if command in each.flag.commands]
        function.__signature__ = inspect.Signature([*own, *declared])  # type: ignore[attr-defined]
        function.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *declared)}
        return function

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value != []}


def _parameter(name: str, declared: Declared) -> inspect.Parameter:
    flag = declared.flag
    text = flag.help.replace("{benchmarks}", ", ".join(NAMES))
    info = option(flag.panel, flag.metavar, text, *(flag.spellings or [spelt(name)]))
    if declared.is_required:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=Annotated[declared.type, info])
    repeats = declared.is_repeatable or flag.sweeps
    value_type: Any = list[declared.value_type] if repeats else declared.type  # type: ignore[name-defined]
    annotation = Annotated[value_type | None, info]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
