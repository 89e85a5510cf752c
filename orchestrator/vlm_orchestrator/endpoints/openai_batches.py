"""OpenAI's Files and Batch APIs, through its SDK."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache
from tempfile import TemporaryFile
from typing import IO, TypeVar

import httpx2
import openai
import orjson
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, stop_after_delay, wait_exponential

from vlm_orchestrator.core.errors import IncompleteError, UsageError
from vlm_orchestrator.core.terminal import notice
from vlm_orchestrator.endpoints.config import EndpointConfig
from vlm_orchestrator.endpoints.outcomes import REMEDIES, Completion, Failure
from vlm_orchestrator.endpoints.requests import Request
from vlm_orchestrator.endpoints.responses import failure_of, parse, read_response
from vlm_orchestrator.endpoints.transport import Transport, proxy_for
from vlm_store.journal import to_json

T = TypeVar("T")

_ENDED = ("completed", "failed", "expired", "cancelled")
_FIRST_POLL_S, _SLOWEST_POLL_S = 0.25, 60
_certificates = cache(httpx2.create_ssl_context)  # Loading them for each poll would hold up the event loop.


class OpenAIBatches:
    def __init__(self, name: str, config: EndpointConfig, transport: Transport) -> None:
        self._name, self._config, self._scrub = name, config, transport.scrub

    def line(self, key: str, request: Request) -> bytes:
        body = orjson.Fragment(request.body(cached=False))
        return orjson.dumps({"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": body}) + b"\n"

    async def upload(self, lines: IO[bytes]) -> str:
        async def send(client: openai.AsyncOpenAI) -> str:
            lines.seek(0)
            return (await client.files.create(file=("requests.jsonl", lines), purpose="batch")).id

        return await self._call(send)

    async def find(self, file_id: str) -> str | None:
        return await self._call(lambda client: _job_of(client, file_id))

    async def create(self, file_id: str) -> str:
        """Creating is not idempotent, so after a failed attempt the job is looked for first."""
        may_exist = False

        async def create_once(client: openai.AsyncOpenAI) -> str:
            nonlocal may_exist
            if may_exist and (batch_id := await _job_of(client, file_id)):
                return batch_id
            may_exist = True
            batch = await client.batches.create(
                input_file_id=file_id, endpoint="/v1/chat/completions", completion_window="24h"
            )
            return batch.id

        return await self._call(create_once)

    async def wait(self, batch_id: str) -> tuple[str, Failure]:
        pause, said = _FIRST_POLL_S, ""
        while True:
            batch = await self._call(lambda client: client.batches.retrieve(batch_id))
            counts = batch.request_counts
            news = f"Batch {batch_id}: {batch.status}" + (
                f", {counts.completed:,} of {counts.total:,} done" if counts else ""
            )
            if news != said:
                notice(news)
                said = news
            if batch.status in _ENDED:
                break
            await asyncio.sleep(pause)
            pause = min(_SLOWEST_POLL_S, pause * 1.5)
        errors = (batch.errors and batch.errors.data) or []
        why = "".join(f"; {error.code}: {error.message}" for error in errors[:1])
        said = self._scrub.error(f"the batch {batch.status}{why}")
        cause = failure_of(400, {}, {"code": errors[0].code if errors else None}, said, ())
        return batch.status, Failure(cause.kind if cause.ends_run else "server_error", said)

    async def has_jobs_under_way(self) -> bool:
        newest = await self._call(lambda client: client.batches.list(limit=100))
        return any(batch.status not in _ENDED for batch in newest.data)

    async def results(self, batch_id: str) -> AsyncIterator[tuple[str, Completion | Failure]]:
        batch = await self._call(lambda client: client.batches.retrieve(batch_id))
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            with TemporaryFile() as lines:
                await self._download(file_id, lines)
                for line in lines:
                    row = parse(self._scrub.reply(line.decode(errors="replace")))
                    if isinstance(row, dict) and isinstance(response := row.get("response"), dict):
                        yield str(row.get("custom_id")), _result(response)

    async def _download(self, file_id: str, lines: IO[bytes]) -> None:
        async def fetch(client: openai.AsyncOpenAI) -> None:
            lines.seek(0)
            lines.truncate()
            try:
                async with client.files.with_streaming_response.content(file_id) as response:
                    async for chunk in response.iter_bytes():
                        lines.write(chunk)
            except openai.NotFoundError:
                notice(f"OpenAI no longer has {file_id} (it keeps results for 30 days). Those requests go again.")

        await self._call(fetch)
        lines.seek(0)

    async def _call(self, action: Callable[[openai.AsyncOpenAI], Awaitable[T]]) -> T:
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, Failure) and error.may_pass),
            # Counting attempts too lets a laptop that slept through the patience find its network again.
            stop=stop_after_delay(self._config.patience) & stop_after_attempt(6),
            wait=wait_exponential(multiplier=0.25, max=15),
            reraise=True,
        )
        try:
            return await retrying(self._attempt, action)
        except Failure as failure:
            if failure.kind in ("wrong_key", "no_credit"):
                raise UsageError(f"{self._name} refused us ({failure}). {REMEDIES[failure.kind]}") from None
            raise IncompleteError(f"The Batch API at {self._config.shown_url} failed ({failure}).") from None

    async def _attempt(self, action: Callable[[openai.AsyncOpenAI], Awaitable[T]]) -> T:
        config = self._config
        trusted = _certificates(trust_env=False)
        http = httpx2.AsyncClient(proxy=proxy_for(config), trust_env=False, timeout=config.timeout, verify=trusted)
        try:
            async with openai.AsyncOpenAI(
                api_key=config.api_key or "none",
                base_url=config.base_url,
                default_headers=config.headers,
                max_retries=0,
                http_client=http,
            ) as client:
                return await action(client)
        except openai.APIStatusError as error:
            body = self._scrub.error(error.response.text)
            raise failure_of(error.status_code, error.response.headers, parse(body), body, ()) from None
        except (openai.APIError, httpx2.HTTPError, ValueError, AttributeError) as error:  # The SDK passes a bad 200 on.
            raise Failure("connection", type(error).__name__) from None


async def _job_of(client: openai.AsyncOpenAI, file_id: str) -> str | None:
    async for batch in client.batches.list(limit=100):
        if batch.input_file_id == file_id:
            return batch.id
    return None


def _result(response: dict[str, object]) -> Completion | Failure:
    status = response.get("status_code")
    try:
        return read_response(status if isinstance(status, int) else 500, {}, to_json(response.get("body")).decode(), ())
    except Failure as failure:
        return failure
