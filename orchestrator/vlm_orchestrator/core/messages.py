"""What benchmarks say to a model, and what they hear back."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import orjson
import pybase64

from vlm_judges.reasoning import visible
from vlm_orchestrator.core.errors import as_usage_errors
from vlm_orchestrator.core.hashing import digest

Role = Literal["model", "extractor", "judge"]
Status = Literal["ok", "truncated", "capped", "empty", "refused", "filtered"]
NOT_ANSWERED = "the model has not answered it yet"


@dataclass(frozen=True, eq=False)
class Image:
    """A picture ready to send. `name` is its hash and format, and its file name in the store."""

    name: str
    data: bytes
    width: int
    height: int

    @classmethod
    def from_bytes(cls, data: bytes, source: Path | str = "The picture") -> "Image":
        from vlm_transforms.images import sendable

        with as_usage_errors():
            data, media_type, width, height = sendable(data, source)
        return cls(f"{digest(data)}.{media_type.removeprefix('image/')}", data, width, height)

    @cached_property
    def data_url(self) -> orjson.Fragment:
        kind = self.name.rpartition(".")[2].encode()
        return orjson.Fragment(b'"data:image/%b;base64,%b"' % (kind, pybase64.b64encode(self.data)))


class Mark(Enum):
    SHARED = "Other requests begin with everything before this point, so a prompt cache should keep it."


Part = str | Image | Mark


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    parts: tuple[Part, ...]


def joined(parts: Iterable[Part]) -> list[str | Image]:
    """What a model sees of them: no marks, and each stretch of text as one."""
    content: list[str | Image] = []
    text = ""
    for part in parts:
        if isinstance(part, str):
            text += part
        elif part is not Mark.SHARED:
            content += [text, part] if text else [part]
            text = ""
    return [*content, text] if text else content


def system(text: str) -> Message:
    return Message("system", (text,))


def user(*parts: Part) -> Message:
    return Message("user", parts)


def assistant(text: str) -> Message:
    return Message("assistant", (text,))


@dataclass(slots=True, eq=False)
class Reply:
    call_id: str
    status: Status
    raw_text: str
    is_trace: bool = False
    """It was cut off while thinking aloud, with no tag to show it."""
    text: str = field(init=False)
    """The reply without any reasoning. It is empty if the model never got to an answer."""

    def __post_init__(self) -> None:
        self.text = "" if self.is_trace else visible(self.raw_text)

    @property
    def is_cut_off(self) -> bool:
        return self.status in ("truncated", "capped")

    @property
    def is_withheld(self) -> bool:
        """Whether it is the server's doing that there is no answer."""
        return self.status in ("empty", "filtered")
