"""The journal: each process appends its records to a file of its own, so it never needs the database's lock."""

import json
import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from vlm_store.errors import StoreError

CHUNK_BYTES = 4_000_000
_QUEUE_BYTES = 64_000


class Journal:
    """One line of JSON a record. `append` hands the line to the operating system before it returns."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl"
        self._unwritten = bytearray()
        self._lock = _lock_of(self.path)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._file = self.path.open("ab", buffering=0)
        except OSError as error:
            raise cannot_write(folder, error) from None

    @property
    def n_unwritten(self) -> int:
        return self._unwritten.count(b"\n")

    def append(self, table: str, **row: Any) -> None:
        self.queue(table, **row)
        self.flush()

    def queue(self, table: str, **row: Any) -> None:
        """For what can be worked out again for nothing. It is written with the next `append` or `flush`."""
        record = {table: {**row, "recorded_at": datetime.now(UTC).replace(tzinfo=None)}}
        self._unwritten += to_json(record) + b"\n"
        if len(self._unwritten) > _QUEUE_BYTES:
            self.flush()

    def flush(self) -> None:
        """What a full disk refuses stays queued, so that no line is torn or skipped if space comes back."""
        try:
            while self._unwritten:
                del self._unwritten[: self._file.write(self._unwritten)]
        except OSError as error:
            raise cannot_write(self.path, error) from None

    def sync(self) -> None:
        try:
            os.fsync(self._file.fileno())
        except OSError as error:
            raise cannot_write(self.path, error) from None

    def close(self) -> None:
        try:
            self.flush()
            self.sync()
        finally:
            self._file.close()
            self._lock.release()

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def to_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # Lone surrogates, which DuckDB rejects too, become question marks.
        return json.dumps(value, ensure_ascii=False, default=_plain, separators=(",", ":")).encode(errors="replace")


def _plain(value: Any) -> Any:
    return orjson.loads(orjson.dumps(value))


def whole_lines(path: Path, start: int) -> Iterator[bytes]:
    """The journal from `start` to its last newline, in chunks. Stops at today's end, however fast it grows."""
    with path.open("rb") as file:
        end = os.fstat(file.fileno()).st_size
        file.seek(start)
        while file.tell() < end:
            chunk = file.read(min(CHUNK_BYTES, end - file.tell()))
            chunk += b"" if chunk.endswith(b"\n") else file.readline()
            if whole := chunk[: chunk.rfind(b"\n") + 1]:
                yield whole
            if len(whole) < len(chunk):
                return


def is_abandoned(path: Path) -> bool:
    """Whether its writer has closed it or died."""
    try:
        with _lock_of(path):
            return True
    except Timeout:
        return False


def discard(path: Path, *, damaged: bool) -> None:
    if damaged:
        path.rename(path.with_suffix(".damaged"))
    else:
        path.unlink()
    path.with_suffix(".lock").unlink(missing_ok=True)


def cannot_write(path: Path, error: Exception) -> StoreError:
    cause = getattr(error, "strerror", None) or error
    return StoreError(f"Cannot write to {path}: {cause}. Free some space, or give --db a place that can be written.")


def _lock_of(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"), blocking=False, thread_local=False)
