from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from vlm_orchestrator.messages import Role
from vlm_orchestrator.options import Options
from vlm_orchestrator.prompts import Prompts

if TYPE_CHECKING:
    from vlm_orchestrator.engine.task import Task


class Item(Protocol):
    @property
    def id(self) -> str: ...


ItemT = TypeVar("ItemT", bound=Item)


class Benchmark(ABC, Generic[ItemT]):
    """A list of items and a function that evaluates one. It holds no HTTP, retry or SQL code."""

    name: str
    options: Options
    """As given, with every default that could differ on another day filled in."""
    items: Sequence[ItemT]
    """Cut to `--limit`. A larger limit keeps these and adds more."""
    settings: dict[str, Any]
    """Whatever decides what the model is asked: a hash of all the data, prompts, options. Not the limit."""
    prompts: Prompts
    stages: Sequence[str]
    """One progress bar each."""
    judge_models: dict[Role, str | None] = {}  # noqa: RUF012
    """The other models it asks, by role. None is whichever model `--judge-base-url` has."""
    remembers: Sequence[str] = ()
    """Views with `run_id` and `item` columns, whose rows from earlier commands `Task.earlier` gives."""
    calls_at_once = 1
    """How many requests an item keeps under way at the least."""
    skips_done_items = True

    @abstractmethod
    async def evaluate(self, item: ItemT, task: "Task") -> None:
        """Ask, read and record. It is run again after an interruption, and finished calls then replay."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Lines for the plan that is shown before the first request."""

    def plan(self, identities: dict[Role, dict[str, Any]]) -> Any:
        """Learn who the other models are. Returns what is asked of an item beyond `settings`, such as the judges."""
        return None

    def run_rows(self, *, is_new: bool) -> Iterator[tuple[str, dict[str, Any]]]:
        """Tables and rows to record once for the run."""
        return iter(())
