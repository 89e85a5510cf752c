"""A user's own benchmark: a Python file with `items(data)` and `async evaluate(item, task)`."""

import inspect
import math
import runpy
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from vlm_orchestrator.benchmarks.base import Benchmark
from vlm_orchestrator.engine.task import Task
from vlm_orchestrator.errors import IncompleteError, UsageError
from vlm_orchestrator.files import hash_images
from vlm_orchestrator.hashing import digest
from vlm_orchestrator.messages import CallFailed, Role
from vlm_orchestrator.options import Options
from vlm_orchestrator.prompts import Prompts
from vlm_store.errors import StoreError
from vlm_transforms.errors import TransformError


class CustomItem(NamedTuple):
    id: str
    fields: Mapping[str, Any]
    repetition: int


class Custom(Benchmark[CustomItem]):
    stages = ("model",)
    skips_done_items = False  # We cannot tell which files it reads, so its requests decide what is reused.

    def __init__(self, options: Options) -> None:
        self.path = Path(options.bench).resolve()
        if not self.path.is_file():
            raise UsageError(f"There is no file {options.bench}. Check --bench.")
        with self._blamed():
            module = runpy.run_path(str(self.path), run_name=self.path.stem)
            self._evaluate = module.get("evaluate")
            if not callable(module.get("items")) or not inspect.iscoroutinefunction(self._evaluate):
                raise UsageError(f"{self.path} must define `items(data)` and `async def evaluate(item, task)`.")
            rows = list(module["items"](options.data))
        if not rows or not all(isinstance(row, Mapping) for row in rows):
            raise UsageError(f"{self.path}: `items` must give one dict for each item, and at least one.")
        ids = [str(row.get("id", index)) for index, row in enumerate(rows)]
        if (most := Counter(ids).most_common(1)[0])[1] > 1:
            raise UsageError(f"{self.path}: {most[1]} items have the id {most[0]!r}. Give each its own.")
        repeats = options.repeats or 1
        self.items = [
            CustomItem(f"{name}/r{repetition}" if repetition else name, row, repetition)
            for name, row in list(zip(ids, rows, strict=True))[: options.limit]
            for repetition in range(repeats)
        ]
        self.name, self.prompts = self.path.name, Prompts("own", {})
        self.options = replace(options, bench=str(self.path))
        if options.judge_model or options.judge_base_url:
            self.judge_models = {"judge": options.judge_model}
        files = [value for row in rows for value in row.values() if isinstance(value, Path) and value.is_file()]
        plain = [{str(k): v.name if isinstance(v, Path) else _plain(v) for k, v in row.items()} for row in rows]
        self.settings = {
            "data": digest([plain, hash_images(files, are_images=False)]),
            "prompts": digest(self.path.read_bytes()),
            "repeats": repeats,
            "judge_model": options.judge_model,
        }

    def describe(self) -> dict[str, str]:
        return {"Items": f"{len(self.items):,} from {self.path}"}

    def plan(self, identities: dict[Role, dict[str, Any]]) -> Any:
        return identities.get("judge")

    async def evaluate(self, item: CustomItem, task: Task) -> None:
        assert self._evaluate is not None
        task.repetition = item.repetition
        with self._blamed(task):
            result = await self._evaluate(item.fields, task)
            scores = result if isinstance(result, Mapping) else {"score": result}
            values = {str(metric): None if value is None else float(value) for metric, value in scores.items()}
        cluster = str(item.fields.get("cluster", item.id.removesuffix(f"/r{item.repetition}")))
        for metric, value in values.items():
            task.record("scores", metric=metric, value=value if math.isfinite(value or 0) else None, cluster=cluster)

    @contextmanager
    def _blamed(self, task: Task | None = None) -> Iterator[None]:
        """An error in the user's code is reported with its line, not our traceback."""
        try:
            yield
        except (CallFailed, UsageError, IncompleteError, StoreError, TransformError):
            raise
        except Exception as error:
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self.path)]
            where = f"{self.path}, line {lines[-1]}" if lines else self.path
            if task and task.is_dry_run and task.call_ids:
                raise UsageError(
                    f"{where}: {type(error).__name__} after a dry run's made-up reply. "
                    "Give `task.ask` a reply that this code can read, as `typical`."
                ) from None
            raise UsageError(f"{where}: {type(error).__name__}: {error}. Mend it; stored replies are reused.") from None


def _plain(value: Any) -> str | None:
    """Other objects have no stable text, and would make each start a new run."""
    return repr(value) if isinstance(value, str | int | float | bytes | list | tuple | dict) else None
