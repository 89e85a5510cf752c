"""From options to runs: finding the endpoints, loading the benchmark, and recognising a run begun before."""

import asyncio
import json
import os
from dataclasses import replace
from typing import Any

import aiohttp

from vlm_orchestrator.benchmarks import bench_name, load_benchmark, load_for_judging
from vlm_orchestrator.benchmarks.base import Benchmark
from vlm_orchestrator.endpoints.config import EndpointConfig, judge_config, model_configs
from vlm_orchestrator.endpoints.discovery import Served, discover
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.prices import Budget
from vlm_orchestrator.engine.run import Run
from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.hashing import digest
from vlm_orchestrator.messages import Role
from vlm_orchestrator.options import Options
from vlm_orchestrator.terminal import notice
from vlm_store.store import Row, Store

_JUDGE_OPTIONS = ("judge_model", "judge_base_url", "extractor_model")


class Planner:
    def __init__(self, session: aiohttp.ClientSession, store: Store, options: Options, budget: Budget) -> None:
        self._session, self._store, self._options, self._budget = session, store, options, budget
        self._endpoints: dict[str, Endpoint] = {}
        self._salt = os.urandom(8).hex() if options.fresh else ""

    async def new_runs(self) -> list[Run]:
        """A run for each model. The same options and data continue the newest run that they made before."""
        options = self._options
        bench_name(options)
        models = [await self._connect(config) for config in model_configs(options)]
        runs: dict[str, Run] = {}
        for name, model in zip(options.model or (models[0].config.preset or models[0].model,), models, strict=True):
            label = f"{options.label}/{name}" if options.label and len(models) > 1 else options.label
            own = replace(options, model=(name,), label=label)
            benchmark = await _load(own, model)
            endpoints: dict[Role, Endpoint] = {"model": model, **await self._judges(benchmark, models)}
            identities = {role: endpoint.identity() for role, endpoint in endpoints.items()}
            recipe = _recipe(benchmark, identities["model"])
            earlier = None if options.fresh else await asyncio.to_thread(self._newest_with, recipe)
            settings = json.loads(earlier["settings"]) if earlier else recipe | {"salt": self._salt}
            run = Run(benchmark, endpoints, identities, settings, earlier)
            runs.setdefault(run.id, run)
        return list(runs.values())

    async def continued_run(self, row: Row, *, judge_only: bool) -> Run:
        """A stored run under its old identity, wherever its servers are now."""
        options, settings = self._options, json.loads(row["settings"])
        before = json.loads(row["options"])
        origins = {} if judge_only and not _same_judge(options, before) else before.get("origins", {})
        if judge_only or "model" not in settings:
            models = []
            benchmark = await asyncio.to_thread(load_for_judging, options, self._store, row)
        else:
            models = [await self._connect(model_configs(options)[0])]
            benchmark = await _load(options, models[0])
        endpoints = await self._judges(benchmark, models)
        if models:
            endpoints = {"model": models[0], **endpoints}
        identities = {role: endpoint.identity(origins.get(role)) for role, endpoint in endpoints.items()}
        if models:
            recipe = _recipe(benchmark, identities["model"])
            if changed := [name for name, value in recipe.items() if settings.get(name) != value]:
                raise UsageError(
                    f"Run {row['run_id']} cannot go on, because its {' and '.join(changed)} changed since it began. "
                    "Restore that (--data and --base-url say where things are now), or start a new run with `run`."
                )
        return Run(benchmark, endpoints, identities, settings, row)

    async def _judges(self, benchmark: Benchmark[Any], models: list[Endpoint]) -> dict[Role, Endpoint]:
        configs = [model.config for model in models]
        return {
            role: await self._connect(judge_config(name, benchmark.options, configs))
            for role, name in benchmark.judge_models.items()
        }

    async def _connect(self, config: EndpointConfig) -> Endpoint:
        """Roles and runs that name the same endpoint share it, and so its limiter."""
        if (asked := repr(config)) not in self._endpoints:
            try:
                config, served = await discover(self._session, config)
            except UsageError as error:
                if not (self._options.dry_run and config.model):
                    raise
                notice(f"A real run would stop here: {error}")
                served = Served(config.model, {}, self_hosted=False)
            endpoint = Endpoint(self._session, config, served, self._budget)
            self._endpoints[asked] = self._endpoints.setdefault(digest(endpoint.identity()), endpoint)
        return self._endpoints[asked]

    def _newest_with(self, recipe: dict[str, Any]) -> Row | None:
        sql = "FROM record.latest_runs WHERE recipe = ? ORDER BY started_at DESC LIMIT 1"
        return next(iter(self._store.rows(sql, [digest(recipe)])), None) if self._store.exists() else None


def run_record(run: Run) -> dict[str, Any]:
    """The run's row in the store. A run never shrinks, and keeps its label until it is given another."""
    earlier, options = run.earlier_row or {}, run.options.stored()
    before = json.loads(earlier.get("options") or "{}")
    if earlier.get("n_items", 0) > len(run.benchmark.items):
        options["limit"] = before.get("limit")
    same_judge = _same_judge(run.options, before)
    origins = {role: url for role, url in before.get("origins", {}).items() if same_judge or role == "model"}
    origins |= {role: identity["url"] for role, identity in run.identities.items()}
    return {
        "run_id": run.id,
        "recipe": digest({name: value for name, value in run.settings.items() if name != "salt"}),
        "label": run.options.label or earlier.get("label"),
        "bench": run.benchmark.name,
        "model": run.model,
        "settings": run.settings,
        "options": options | {"origins": origins},
        "prompts": dict(run.benchmark.prompts.templates),
        "prompt_source": run.benchmark.prompts.source,
        "plan": run.plan,
        "n_items": max(earlier.get("n_items", 0), len(run.benchmark.items)),
    }


def _same_judge(options: Options, stored: dict[str, Any]) -> bool:
    return all(getattr(options, name) == stored.get(name) for name in _JUDGE_OPTIONS)


async def _load(options: Options, model: Endpoint) -> Benchmark[Any]:
    has_openai_key = bool(os.environ.get("OPENAI_API_KEY") or (model.config.is_openai and model.config.api_key))
    return await asyncio.to_thread(load_benchmark, options, model.model, has_openai_key=has_openai_key)


def _recipe(benchmark: Benchmark[Any], model: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: getattr(benchmark.options, name) for name in ("seed", "blind", "temperature", "max_tokens")}
    recipe: dict[str, Any] = json.loads(
        json.dumps({"bench": benchmark.name, "model": model, **chosen, **benchmark.settings})
    )
    return recipe
