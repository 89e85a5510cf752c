"""From a command's options to its endpoints. Roles and runs that name the same one share it, and so its limiter."""

import os
from dataclasses import replace

import aiohttp

from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.hashing import digest
from vlm_orchestrator.core.options import Options
from vlm_orchestrator.core.terminal import notice
from vlm_orchestrator.endpoints.budget import Budget
from vlm_orchestrator.endpoints.chat_endpoint import ChatEndpoint
from vlm_orchestrator.endpoints.config import EndpointConfig, judge_config, model_configs
from vlm_orchestrator.endpoints.discovery import LOCAL_JUDGE, Served, discover, has_local_judge
from vlm_orchestrator.endpoints.endpoint import Endpoint
from vlm_orchestrator.endpoints.limiter import Limiter
from vlm_orchestrator.endpoints.transport import new_session

OPENAI_JUDGE = "gpt-6-luna"


class Connector:
    _http: aiohttp.ClientSession

    def __init__(self, options: Options, budget: Budget, *, may_probe: bool = True) -> None:
        self._options, self._budget = options, budget
        self._may_probe = may_probe and not options.dry_run
        self._by_config: dict[str, ChatEndpoint] = {}
        self._by_identity: dict[str, ChatEndpoint] = {}
        self._limiters: dict[str, Limiter] = {}
        self._model_configs: list[EndpointConfig] = []

    async def __aenter__(self) -> "Connector":
        self._http = new_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def models(self) -> dict[str, Endpoint]:
        """The models under test, each by the name under which it is found again."""
        revision = self._options.revision
        configs = [replace(config, revision=revision or config.revision) for config in model_configs(self._options)]
        endpoints = [await self._connect(config) for config in configs]
        self._model_configs = [endpoint.config for endpoint in endpoints]
        names = self._options.model_names or [endpoints[0].config.preset or endpoints[0].model]
        return dict(zip(names, endpoints, strict=True))

    async def helper(self, name: str | None) -> Endpoint:
        """A judge or an extractor. With no name, it is whichever model `--judge-base-url` has."""
        return await self._connect(judge_config(name, self._options, self._model_configs))

    async def default_judge(self) -> str | None:
        """The model that judges if none is named."""
        if await has_local_judge(self._http, [config.base_url for config in self._model_configs]):
            return LOCAL_JUDGE
        return OPENAI_JUDGE if self._has_openai_key() else None

    def _has_openai_key(self) -> bool:
        if os.environ.get("OPENAI_API_KEY"):
            return True
        if not self._model_configs:  # A stored run is being judged, so a key that was given is the judge's.
            return bool(self._options.api_key)
        return any(config.is_openai and config.api_key for config in self._model_configs)

    async def _connect(self, config: EndpointConfig) -> ChatEndpoint:
        asked = digest([repr(config), config.api_key])
        if asked not in self._by_config:
            try:
                config, served = await discover(self._http, config)
            except UsageError as error:
                if not (self._options.dry_run and config.model):
                    raise
                notice(f"A real run would stop here: {error}")
                served = Served(config.model, {}, self_hosted=False)
            account = digest([config.base_url, served.model, config.api_key])
            limiter = self._limiters.setdefault(account, Limiter(config.concurrency, config.rpm, config.tpm))
            endpoint = ChatEndpoint(self._http, config, served, self._budget, limiter, may_probe=self._may_probe)
            self._by_config[asked] = self._by_identity.setdefault(digest([endpoint.identity(), config.keys]), endpoint)
        return self._by_config[asked]
