"""Reading picture files for the items that are live, which often share one."""

import asyncio
from functools import lru_cache
from pathlib import Path

import aiofiles

from vlm_orchestrator.core.errors import UsageError, as_usage_errors
from vlm_orchestrator.core.messages import Image

_SMALL_BYTES = 1_000_000


class Pictures:
    def __init__(self) -> None:
        self._reading = lru_cache(maxsize=32)(lambda path: asyncio.ensure_future(_read(Path(path))))

    async def at(self, path: Path | str) -> Image:
        return await asyncio.shield(self._reading(path))


async def _read(path: Path) -> Image:
    from vlm_transforms.images import checked_size

    try:
        with as_usage_errors():
            size = checked_size(path)
        # Of a JPEG only the header is decoded, so a small one is ready sooner than a thread would get its turn.
        if size < _SMALL_BYTES and path.suffix.lower() in (".jpg", ".jpeg"):
            return Image.from_bytes(path.read_bytes(), path)  # noqa: ASYNC240
        async with aiofiles.open(path, "rb") as file:
            data = await file.read()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return await asyncio.to_thread(Image.from_bytes, data, path)
