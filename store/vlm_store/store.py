"""A results file and the folder beside it. The database is locked only while a `with` block has it."""

import hashlib
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from vlm_store import place
from vlm_store.errors import LockedError, ReadOnlyError, StoreError, cannot_write
from vlm_store.journal import Journal, to_json
from vlm_store.locks import POLL_S, FileGuard, Lock

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Row = dict[str, Any]
Parameters = Sequence[Any] | Mapping[str, Any]
T = TypeVar("T")

IMAGE_NAME = re.compile(r"[0-9a-f]{32}\.(?:jpeg|png)")
_QUIET_WAIT_S = 1.0  # Our own commands hold the lock for less than this.
# Closing any handle on the file drops the whole process's lock, so a process opens it once at a time.
_IN_USE = threading.RLock()


class Table(NamedTuple):
    columns: list[str]
    rows: list[tuple[Any, ...]]

    def dicts(self) -> list[Row]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class Store:
    def __init__(
        self, path: Path | str, notify: Callable[[str], None] | None = None, blanks: Path | None = None
    ) -> None:
        """`blanks` is a folder in which to keep an empty store, from which new ones are copied."""
        self._blanks = blanks
        self.path = Path(path).expanduser().resolve()
        self.folder = Path(f"{self.path}.files")
        self.images, self.batches = self.folder / "images", self.folder / "batches"
        self._guard = FileGuard(self.path, self.folder)
        self.waiting_cancelled = threading.Event()
        self._notify = notify or (lambda message: print(message, file=sys.stderr))

    def exists(self) -> bool:
        return self.path.exists() or bool(self.journals())

    def has_rows(self) -> bool:
        return self.path.exists() or self._has_unfolded_rows()

    def journal(self) -> Journal:
        self.prepare_to_write()
        return Journal(self.folder / "journal")

    def prepare_to_write(self) -> None:
        """Finds out, before anything is paid for, what would keep it from being stored."""
        place.check_writable(self.path)
        if self.path.exists() and not self.batches.exists():
            with self.connection() as db:
                self.open_jobs(db)
        try:
            for folder in (self.images, self.batches):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(self.folder, error) from None

    def open_jobs(self, db: "DuckDBPyConnection", batches: str = "record.batches") -> list[Row]:
        """The batch jobs whose replies are not stored yet. One whose manifest was deleted has been given up."""
        jobs = fetch(
            db,
            f"""FROM {batches} QUALIFY row_number() OVER (PARTITION BY input_file_id ORDER BY recorded_at DESC) = 1
            AND state IN ('uploaded', 'submitted')""",
        ).dicts()
        if jobs and not self.batches.exists():
            raise StoreError(
                f"Run {jobs[0]['run_ids'][0]} has a batch job open, and the list of its requests is missing: "
                f"{self.batches}. Bring the folder {self.folder.name} along with the file. "
                "To give the job up and pay for it again, create that folder empty."
            )
        return [job for job in jobs if self.manifest_path(job["input_file_id"]).exists()]

    def manifest_path(self, input_file_id: str) -> Path:
        """The file that lists an open batch job's calls."""
        return self.batches / f"{hashlib.sha256(to_json(input_file_id)).hexdigest()[:32]}.jsonl"

    def lock(self, name: str) -> Lock:
        """A lock between our own processes, on any machine, which does not outlast its holder."""
        return Lock(self.folder / "locks" / f"{name}.lock")

    def image_path(self, name: str) -> Path:
        if not IMAGE_NAME.fullmatch(name):
            raise StoreError(f"{name!r} is not the name of a stored image.")
        return self.images / name

    def keep_image(self, name: str, data: bytes) -> None:
        if (path := self.image_path(name)).exists():
            return
        draft = path.with_suffix(f".{os.urandom(4).hex()}.part")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise cannot_write(path.parent, error) from None

    def query(self, sql: str, parameters: Parameters = ()) -> Table:
        """Run SQL over everything recorded so far. Statements that write get the file for themselves."""
        with self.connection(write=_writes(sql)) as db:
            return fetch(db, sql, parameters)

    def rows(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        with self.connection() as db:
            return fetch(db, sql, parameters).dicts()

    def fold(self) -> bool:
        """Bring the journals into the file. False if another program holds it."""
        try:
            with self._folded():
                return True
        except LockedError:
            return False

    @contextmanager
    def _folded(self) -> Iterator["DuckDBPyConnection"]:
        import duckdb

        with ExitStack() as stack:
            try:
                # One thread: each that DuckDB starts keeps memory of its own, and takes a core from the run.
                db = stack.enter_context(self.opened(write=True, threads=1))
                self.fold_into(db)
            except (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException, OSError) as error:
                raise cannot_write(self.path, error) from None
            except duckdb.Error as error:  # Readers then work as on a read-only file, so `sql` can mend the cause.
                raise ReadOnlyError(f"Cannot bring {self.path} up to date: {error}. Nothing is lost.") from None
            yield db

    def fold_into(self, db: "DuckDBPyConnection") -> None:
        from vlm_store import database

        for message in database.fold(db, self.journals()):
            self._notify(message)

    @contextmanager
    def opened(self, *, write: bool, threads: int | None = None) -> Iterator["DuckDBPyConnection"]:
        """The file as it is, or else `LockedError`."""
        from vlm_store import database

        with self.guarded(write=write), database.in_memory(threads) as db:
            if write and self._blanks and not self.path.exists():
                database.create_from_blank(self.path, self._blanks)
            database.attach(db, self.path, write=write)
            yield db

    @contextmanager
    def guarded(self, *, write: bool) -> Iterator[None]:
        """The right to open the file, or else `LockedError`."""
        with _IN_USE, ExitStack() as stack:
            try:
                stack.enter_context(self._guard.writing() if write else self._guard.reading())
            except OSError as error:
                raise cannot_write(self.folder, error) from None
            yield

    @contextmanager
    def connection(self, *, write: bool = False) -> Iterator["DuckDBPyConnection"]:
        """A connection that sees folded and unfolded rows alike. It locks the file, so keep it briefly."""
        from vlm_store import database, schema

        def connect(stack: ExitStack) -> "DuckDBPyConnection":
            if not self._has_unfolded_rows() and self.path.exists():
                db = stack.enter_context(self.opened(write=write))
                if schema.is_current(db):
                    return db
                stack.close()  # Its format or views are another release's, and folding mends that.
            is_folded = self._fold_if_possible()
            if not self.path.exists():
                raise LockedError(self.path, "another orchestrator command")
            db = stack.enter_context(self.opened(write=write))
            if not (write or is_folded):
                database.overlay(db, self.journals())
            return db

        self.require()
        with self.waiting_for(connect) as db:
            yield db

    def glance(self) -> AbstractContextManager["DuckDBPyConnection"]:
        """For a few quick queries. If rows must be folded first, it reads in that turn and opens the file only once."""

        def connect(stack: ExitStack) -> "DuckDBPyConnection":
            if self._has_unfolded_rows():
                with suppress(LockedError, ReadOnlyError):
                    return stack.enter_context(self._folded()).execute("RESET threads")
            return stack.enter_context(self.connection())

        return self.waiting_for(connect)

    @contextmanager
    def held(self) -> Iterator["Store"]:
        """This store kept open for reading, so that many queries, from any thread, see the same rows."""
        with self.connection() as db:
            yield _HeldStore(self, db)

    def require(self) -> None:
        if not self.exists():
            raise StoreError(f"There are no results at {self.path}. Start with `orchestrator run`, or give --db.")

    @contextmanager
    def waiting_for(self, attempt: Callable[[ExitStack], T]) -> Iterator[T]:
        """Repeats `attempt` until it meets no `LockedError`. What it entered is let go in between."""
        started, is_told = time.monotonic(), False
        while True:
            with _as_store_errors(), ExitStack() as stack:
                try:
                    obtained = attempt(stack)
                except LockedError as locked:
                    if not is_told and time.monotonic() - started > _QUIET_WAIT_S:
                        self._notify(
                            f"Waiting for {locked.holder} to close {locked.path}. Nothing is lost; Ctrl-C gives up."
                        )
                        is_told = True
                else:
                    yield obtained
                    return
            if self.waiting_cancelled.wait(POLL_S):
                raise StoreError(f"Gave up waiting for {self.path}.")

    def _fold_if_possible(self) -> bool:
        try:
            return self.fold()
        except ReadOnlyError:
            if self.path.exists():
                return False
            raise

    def _has_unfolded_rows(self) -> bool:
        try:
            return any(path.stat().st_size for path in self.journals())
        except FileNotFoundError:  # Another process has just folded it.
            return self._has_unfolded_rows()

    def journals(self) -> list[Path]:
        return sorted((self.folder / "journal").glob("*.jsonl"))


class _HeldStore(Store):
    def __init__(self, store: Store, db: "DuckDBPyConnection") -> None:
        super().__init__(store.path, store._notify)
        self._db, self._making_cursor = db, threading.Lock()
        ((self._search_path,),) = db.execute("SELECT current_setting('search_path')").fetchall()

    @contextmanager
    def held(self) -> Iterator[Store]:
        yield self

    def glance(self) -> AbstractContextManager["DuckDBPyConnection"]:
        return self.connection()

    @contextmanager
    def connection(self, *, write: bool = False) -> Iterator["DuckDBPyConnection"]:
        with self._making_cursor:
            cursor = self._db.cursor()
        with _as_store_errors(), cursor:
            yield cursor.execute("SET search_path = ?", [self._search_path])


@contextmanager
def _as_store_errors() -> Iterator[None]:
    import duckdb

    try:
        yield
    except (duckdb.Error, OverflowError) as error:
        raise StoreError(str(error)) from None


def fetch(db: "DuckDBPyConnection", sql: str, parameters: Parameters = ()) -> Table:
    result = db.execute(sql, parameters)
    if result is None or not result.description:  # Only comments were given.
        return Table([], [])
    return Table([column[0] for column in result.description], result.fetchall())


def _writes(sql: str) -> bool:
    import duckdb

    with _as_store_errors():
        statements = duckdb.extract_statements(sql)
    # A PIVOT is parsed into a CREATE that has no text of its own.
    return any(s.type.name not in ("SELECT", "EXPLAIN", "SET") and s.query.strip() for s in statements)
