"""The benchmarks, by the name that `--bench` gives."""

from typing import Any

from vlm_orchestrator.benchmarks.base import Benchmark
from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.options import Options, choose
from vlm_store.store import Row, Store
from vlm_transforms.changes import LEVELS

NAMES = ("trihe", *LEVELS)
_JUDGE_FLAGS = ("judge_model", "judge_base_url", "judge_api_key_env")
_TRIHE_FLAGS = ("judge", "extractor_model", "mitigation", "first_words")
_KIVA_FLAGS = ("concept", "setting", "variant")


def bench_name(options: Options) -> str:
    """Checks what can be checked with no data and no server."""
    if options.bench.lower().endswith(".py"):
        name, foreign = options.bench, options.given(*_TRIHE_FLAGS, *_KIVA_FLAGS, "prompts")
    else:
        name = choose("bench", options.bench.lower().replace("tri-he", "trihe"), (*NAMES, "FILE.py"))
        foreign = options.given(*_KIVA_FLAGS) if name == "trihe" else options.given(*_TRIHE_FLAGS, *_JUDGE_FLAGS)
    if foreign:
        raise UsageError(f"{', '.join(foreign)} does not apply to --bench {name}. Drop it.")
    return name


def load_benchmark(options: Options, model: str, *, has_openai_key: bool) -> Benchmark[Any]:
    name = bench_name(options)
    if name == "trihe":
        from vlm_orchestrator.benchmarks.trihe.loading import from_data

        return from_data(options, has_openai_key=has_openai_key)
    if name in LEVELS:
        from vlm_orchestrator.benchmarks.kiva.benchmark import Kiva

        return Kiva(name, options, model)
    from vlm_orchestrator.benchmarks.custom import Custom

    return Custom(options)


def load_for_judging(options: Options, store: Store, run: Row) -> Benchmark[Any]:
    if run["bench"] != "trihe":
        raise UsageError(
            f"Run {run['run_id']} is a {run['bench']} run: it has nothing to judge, and cannot be resumed if it was "
            "imported. `report` shows its scores."
        )
    from vlm_orchestrator.benchmarks.trihe.loading import from_store

    return from_store(options, store, run)
