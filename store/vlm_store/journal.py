"""The journal: each process appends its records to a file of its own, so it never needs the database's lock."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

from vlm_store.errors import cannot_write
from vlm_store.locks import Lock

CHUNK_BYTES = 4_000_000
_QUEUE_BYTES = 64_000
_CHECK_EVERY_S = 1
_GIVEN_UP_AFTER_S = 3600  # Far more than any two machines' clocks differ by.


class Journal:
    """One line of JSON a record. `append` hands the line to the operating system before it returns."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unwritten = bytearray()
        self._held = ExitStack()
        try:
            self._begin_file()
        except OSError as error:
            self._held.close()
            raise cannot_write(folder, error) from None

    def _begin_file(self) -> None:
        self.path = self._folder / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl"
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = _lock_of(self.path)
        self._lock.try_acquire()  # Nobody else knows the name yet.
        self._held.callback(self._lock.release)
        self._file = self._held.enter_context(self.path.open("ab", buffering=0))
        self._checked_at = time.time()

    def _leave_if_given_up(self) -> None:
        """A process that was suspended for long may have been taken for dead, and its file folded and deleted."""
        if abs(time.time() - self._checked_at) > _CHECK_EVERY_S:
            if not (self._lock.last_beat() and self.path.exists()):
                self._begin_file()
            self._checked_at = time.time()

    @property
    def n_bytes(self) -> int:
        return self._file.tell()

    @property
    def n_unwritten(self) -> int:
        return self._unwritten.count(b"\n")

    def append(self, table: str, **row: Any) -> None:
        self._add(table, row)
        self.flush()

    def queue(self, table: str, **row: Any) -> None:
        """For what can be worked out again for nothing. It is written with the next `append` or `flush`."""
        self._add(table, row)
        if len(self._unwritten) > _QUEUE_BYTES:
            self.flush()

    def _add(self, table: str, row: dict[str, Any]) -> None:
        row["recorded_at"] = datetime.now(UTC)
        self._unwritten += to_json({table: row})
        self._unwritten += b"\n"

    def flush(self) -> None:
        """What a full disk refuses stays queued, so that no line is torn or skipped if space comes back."""
        try:
            self._leave_if_given_up()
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
        with self._held:
            self.flush()
            self.sync()

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class NoJournal:
    """Stands in for one where nothing may be written, as in a dry run."""

    def append(self, table: str, **row: Any) -> None: ...

    def queue(self, table: str, **row: Any) -> None: ...

    def flush(self) -> None: ...

    def sync(self) -> None: ...


def to_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # Lone surrogates, which DuckDB rejects too, become question marks.
        return json.dumps(value, ensure_ascii=False, default=_plain, separators=(",", ":")).encode(errors="replace")


def _plain(value: Any) -> Any:
    return orjson.loads(orjson.dumps(value))


def whole_lines(path: Path, start: int, *, is_arriving: bool = False) -> Iterator[bytes]:
    """The journal from `start` to its last newline, in chunks. Stops at today's end, however fast it grows.

    While it `is_arriving` from another machine, parts that are not here yet can read as zeros. They are waited for.
    """
    with path.open("rb") as file:
        end = os.fstat(file.fileno()).st_size
        file.seek(start)
        while file.tell() < end:
            chunk = file.read(min(CHUNK_BYTES, end - file.tell()))
            chunk += b"" if chunk.endswith(b"\n") else file.readline()
            arrived = chunk.partition(b"\0")[0] if is_arriving else chunk
            if whole := arrived[: arrived.rfind(b"\n") + 1]:
                yield whole
            if len(whole) < len(chunk):
                return


def is_abandoned(path: Path, *, find_out: bool = False) -> bool:
    """Whether its writer has closed it or died. To `find_out` about one on another machine takes a lease's time."""
    lock = _lock_of(path)
    if lock.acquire_unless_in_use() if find_out else lock.try_acquire():
        lock.release()
        return True
    last_beat = lock.last_beat()
    is_long_silent = last_beat is not None and time.time() - last_beat > _GIVEN_UP_AFTER_S
    return is_long_silent and not lock.is_held_here()


def discard(path: Path, *, damaged: bool) -> None:
    if damaged:
        path.rename(path.with_suffix(".damaged"))
    else:
        path.unlink()
    for file in _lock_of(path).files:
        file.unlink(missing_ok=True)


def _lock_of(path: Path) -> Lock:
    return Lock(path.with_suffix(".lock"))
