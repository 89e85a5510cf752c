"""Chat requests in the form that each kind of server accepts."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import orjson

from vlm_orchestrator.core.hashing import digest
from vlm_orchestrator.core.messages import Image, Mark, Message, Part, joined

KEY_VERSION = 1
CAP_FIELDS = ("max_tokens", "max_completion_tokens")
CACHE_FIELD, DETAIL_FIELD = "prompt_cache_options", "detail"
_OTHER_OPENAI = re.compile(r"(?:^|[/:])(?:chatgpt-|codex-|computer-use-|gpt-(?!oss|j|neo))")
_GPT_VERSION = re.compile(r"(?:^|[/:])gpt-(\d(?:\.\d+)?)(?!\d)")
_O_SERIES = re.compile(r"(?:^|[/:])o\d(?:-|$)")
_LEAST_CACHED_TOKENS = 1024
CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_PATCH_SIDE, _TOKENS_PER_PATCH = 32, 1.5


def is_openai_name(model: str) -> bool:
    return any(pattern.search(model) for pattern in (_GPT_VERSION, _O_SERIES, _OTHER_OPENAI))


def count_images(stored: str) -> int:
    """In a request's stored form, where the quotes of any text are escaped."""
    return stored.count('"type":"image_url"')


class Dialect(NamedTuple):
    openai: bool  # wants `max_completion_tokens`, and bills images by `detail`
    reasoning: bool  # may reject a temperature, and may spend a small cap before it answers
    explicit_cache: bool  # charges for cache writes unless told which prefixes to keep

    @classmethod
    def of(cls, model: str, *, at_openai: bool, self_hosted: bool) -> "Dialect":
        if self_hosted:
            return cls(False, False, False)
        version = float(match[1]) if (match := _GPT_VERSION.search(model)) else None
        reasoning = version >= 5 if version else at_openai or bool(_O_SERIES.search(model))
        return cls(at_openai or reasoning, reasoning, at_openai and (version or 0) >= 5.6)

    def parameters(self, temperature: float | None, max_tokens: int | None, usual_cap: int | None) -> dict[str, Any]:
        """Greedy decoding where it is allowed. A reasoning model gets only what the user set."""
        if not self.reasoning:
            temperature, max_tokens = temperature or 0.0, max_tokens or usual_cap
        chosen = {"temperature": temperature, self.cap_field: max_tokens}
        return {name: value for name, value in chosen.items() if value is not None}

    @property
    def cap_field(self) -> str:
        return "max_completion_tokens" if self.openai else "max_tokens"


@dataclass
class Request:
    model: str
    parameters: dict[str, Any]
    messages: Sequence[Message]
    dialect: Dialect
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The fields that we chose and not the user. A cap of which only the name is ours has the value None."""
    keys: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The real values of the parameters that hold a key. They go on the wire alone."""
    changes: Mapping[str, str] = field(default_factory=dict)
    """What became of defaults that the server rejects."""

    def __post_init__(self) -> None:
        self.images: list[Image] = []
        self.prompt_tokens = 0  # a guess, for limits and estimates
        self._listed: list[dict[str, Any]] = []
        for role, parts in self.messages:
            content = joined(parts)
            self.prompt_tokens += _TOKENS_PER_MESSAGE
            for part in content:
                self.prompt_tokens += _tokens_in(part)
                if not isinstance(part, str):
                    self.images.append(part)
            self._listed.append({"role": role, "content": self._content(content, on_wire=False)})
        self.shared_prefix = self._prefix_worth_caching() if self.dialect.explicit_cache else ()
        self._set_parameters(self.parameters, self.defaults)

    def with_parameters(self, parameters: dict[str, Any], defaults: Mapping[str, Any]) -> "Request":
        """Without going through the messages again."""
        other = object.__new__(Request)
        other.__dict__ = self.__dict__.copy()
        other._set_parameters(parameters, defaults)
        return other

    def _set_parameters(self, parameters: dict[str, Any], defaults: Mapping[str, Any]) -> None:
        self.parameters, self.defaults = parameters, defaults
        self.cap = next((int(parameters[name]) for name in CAP_FIELDS if parameters.get(name)), None)
        self.stored = self._json(parameters, self._listed)

    @property
    def is_greedy(self) -> bool:
        return bool(self.parameters.get("temperature") == 0)

    def key(self, endpoint_key: str, sample: str) -> str:
        """Equal keys may share a reply. `sample` keeps seeds and repetitions apart."""
        return digest(f"{KEY_VERSION} {endpoint_key} {sample} ".encode() + self.stored)

    def shared_start_and_rest(self) -> tuple[str, str]:
        """The stored form, cut where the last message stops being shared with other requests."""
        cut = 0
        parts = self.messages[-1].parts if self.messages else ()
        if not self.images and Mark.SHARED in parts[:-1]:
            own = parts[parts.index(Mark.SHARED) + 1]
            if isinstance(own, str) and own:
                cut = max(0, self.stored.rfind(orjson.dumps(own)[1:-1]))
        return self.stored[:cut].decode(), self.stored[cut:].decode()

    def capped_at(self, cap: int) -> "Request":
        added = {self.dialect.cap_field: cap}
        return self.with_parameters(self.parameters | added, {**self.defaults, **added})

    def body(self, *, cached: bool = True) -> bytes:
        """The bytes to send: the stored form with the images and keys, and fields that only change the bill."""
        if not cached:  # Batched requests run in any order, so a cache write may never be read.
            self.shared_prefix = ()
        if not (self.images or self.keys or self.dialect.explicit_cache):
            return self.stored
        cache = {CACHE_FIELD: {"mode": "explicit"}} if self.dialect.explicit_cache else {}
        messages = [{"role": role, "content": self._on_wire(parts)} for role, parts in self.messages]
        return self._json({**cache, **self.parameters, **self.keys}, messages)

    def _json(self, parameters: dict[str, Any], messages: list[dict[str, Any]]) -> bytes:
        return orjson.dumps({"model": self.model, "messages": messages, **parameters}, option=orjson.OPT_SORT_KEYS)

    def _prefix_worth_caching(self) -> tuple[str, ...]:
        """All before the first mark that comes late enough for the server's cache to keep it."""
        seen: list[str] = []
        n_tokens = 0
        for message in self.messages:
            n_tokens += _TOKENS_PER_MESSAGE
            for part in message.parts:
                if not isinstance(part, Mark):
                    n_tokens += _tokens_in(part)
                    seen.append(part if isinstance(part, str) else part.name)
                elif n_tokens >= _LEAST_CACHED_TOKENS:
                    return tuple(seen)
        return ()

    def _on_wire(self, parts: Sequence[Part]) -> str | list[dict[str, Any]]:
        if not (self.shared_prefix and Mark.SHARED in parts):
            return self._content(joined(parts), on_wire=True)
        content: list[dict[str, Any]] = []
        for is_mark, stretch in groupby(parts, lambda part: part is Mark.SHARED):
            if is_mark and content:
                content[-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
            content += [self._part(part, on_wire=True) for part in joined(stretch)]
        return content or ""

    def _content(self, parts: list[str | Image], *, on_wire: bool) -> str | list[dict[str, Any]]:
        if len(parts) == 1 and isinstance(parts[0], str):
            return parts[0]
        return [self._part(part, on_wire=on_wire) for part in parts] or ""

    def _part(self, part: str | Image, *, on_wire: bool) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        url = {"url": part.data_url if on_wire else part.name}
        return {"type": "image_url", "image_url": url | {DETAIL_FIELD: "high"} if self.dialect.openai else url}


def _tokens_in(part: str | Image) -> int:
    if isinstance(part, str):
        return math.ceil(len(part) / CHARACTERS_PER_TOKEN)
    return int(math.ceil(part.width / _PATCH_SIDE) * math.ceil(part.height / _PATCH_SIDE) * _TOKENS_PER_PATCH)
