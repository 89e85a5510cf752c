"""A model that is a Python function from messages to text."""

import asyncio
import inspect
import io
import os
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from time import monotonic
from typing import Any

from vlm_orchestrator.core.batcher import Batcher
from vlm_orchestrator.core.errors import IncompleteError, UsageError
from vlm_orchestrator.core.messages import Image, Message, joined
from vlm_orchestrator.endpoints.endpoint import Decoding, Endpoint, Identity, Listener
from vlm_orchestrator.endpoints.outcomes import Completion, Failure, Usage
from vlm_orchestrator.endpoints.requests import Dialect, Request

Conversation = list[dict[str, Any]]
_MOST_FAILURES_IN_A_ROW = 3


@dataclass(frozen=True)
class Batched:
    function: Callable[[list[Conversation]], Sequence[str] | Awaitable[Sequence[str]]]
    size: int

    def __call__(self, conversations: list[Conversation]) -> Sequence[str] | Awaitable[Sequence[str]]:
        return self.function(conversations)


ModelFunction = Callable[[Conversation], str | Awaitable[str]] | Batched


def batched(function: Callable[[list[Conversation]], Any], size: int = 16) -> Batched:
    """A model that takes a list of up to `size` conversations, and returns a text for each."""
    if not isinstance(size, int) or size < 1:
        raise UsageError(f"The batch size is {size!r}. Give a whole number from 1 up.")
    return Batched(function, size)


def name_of(model: ModelFunction) -> str:
    function: Any = model.function if isinstance(model, Batched) else model
    function = getattr(function, "func", function)  # of a functools.partial
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


class FunctionEndpoint(Endpoint):
    def __init__(self, model: ModelFunction, name: str, revision: str | None, concurrency: int, thread: Executor):
        """A plain function runs on `thread` alone."""
        self.model, self._thread = name, thread
        self._function: Callable[[Any], Any] = model.function if isinstance(model, Batched) else model
        self._batcher = Batcher(self._answer_all, model.size) if isinstance(model, Batched) else None
        self._is_async = any(map(inspect.iscoroutinefunction, (self._function, type(self._function).__call__)))
        self.concurrency = max(concurrency, 2 * model.size) if isinstance(model, Batched) else concurrency
        self._turns = asyncio.Semaphore(self.concurrency if self._is_async or self._batcher else 1)
        # Weights change under a function, so without the user's word no two commands share a reply.
        self._weights = {"revision": revision} if revision else {"instance": os.urandom(8).hex()}
        self._answering: set[asyncio.Task[Any] | None] = set()
        self._n_failures_in_a_row = 0
        self._ended_by: Exception | None = None

    def __str__(self) -> str:
        return f"the function {self.model}"

    def identity(self, origin: str | None = None) -> Identity:
        return {"url": None, "model": self.model, "weights": self._weights, "body": {}}

    def request(self, messages: Sequence[Message], decoding: Decoding) -> Request:
        return Request(self.model, {}, tuple(messages), Dialect.of(self.model, at_openai=False, self_hosted=True))

    async def send(self, request: Request, listener: Listener) -> None:
        async with self._turns:
            began, sending = monotonic(), asyncio.current_task()
            if self._batcher:
                text = await self._batcher.submit((request, sending))
            else:
                (text,) = await self._answer_all([(request, sending)])
            latency_ms = (monotonic() - began) * 1000
            self._answering.discard(sending)
            if isinstance(text, Failure):
                listener.failed(text, latency_ms)
                raise text
            # No server stands between, so an empty text is the model's own silence.
            listener.replied(
                Completion("ok", text.encode(errors="replace").decode(), None, None, Usage(), ""), latency_ms
            )

    def is_answering(self, sending: asyncio.Task[None]) -> bool:
        return sending in self._answering

    async def _answer_all(self, asked: Sequence[tuple[Request, asyncio.Task[Any] | None]]) -> Sequence[str | Failure]:
        if self._ended_by:
            raise self._ended_by
        self._answering.update(sending for _, sending in asked)
        conversations = [_conversation(request) for request, _ in asked]
        try:
            result = await self._call(conversations if self._batcher else conversations[0])
        except Exception as error:
            said = f"{type(error).__name__}: {error}"
            self._n_failures_in_a_row += 1
            if self._n_failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                self._ended_by = IncompleteError(f"{self} raised {_MOST_FAILURES_IN_A_ROW} times in a row ({said}).")
                raise self._ended_by from error
            return [Failure("rejected", said) for _ in asked]
        self._n_failures_in_a_row = 0
        return self._texts(result, len(asked))

    async def _call(self, argument: Any) -> Any:
        if self._is_async:
            return await self._function(argument)
        result = await asyncio.get_running_loop().run_in_executor(self._thread, self._function, argument)
        return await result if inspect.isawaitable(result) else result

    def _texts(self, result: Any, n_asked: int) -> Sequence[str]:
        texts = result if self._batcher else [result]
        if isinstance(texts, list | tuple) and len(texts) == n_asked and all(isinstance(t, str) for t in texts):
            return texts
        wanted = f"a list of {n_asked} texts" if self._batcher else "a text"
        self._ended_by = UsageError(f"{self} returned {result!r:.100}, and not {wanted}. Mend it.")
        raise self._ended_by


def _conversation(request: Request) -> Conversation:
    """In the form that Hugging Face's chat templates take too."""
    import PIL.Image

    def as_part(part: str | Image) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "image", "image": PIL.Image.open(io.BytesIO(part.data))}

    return [{"role": role, "content": list(map(as_part, joined(parts)))} for role, parts in request.messages]
