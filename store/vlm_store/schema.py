"""The tables and views of today's format, and the step that brings an older file up to it.

The scripts `formats/N_*.sql` turn format N - 1 into N, and a new file is made by all in turn. They only add tables and
columns. So a journal of any older format folds in as it is, whether before or after the step.
"""

import hashlib
import re
from functools import cache
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

_HERE = Path(__file__).parent
_SCRIPTS = sorted((int(path.stem.partition("_")[0]), path) for path in _HERE.glob("formats/*.sql"))
FORMAT = _SCRIPTS[-1][0]
_BOOKKEEPING = ("meta", "journals")


def format_of(db: DuckDBPyConnection) -> int:
    ((version,),) = db.execute("SELECT format FROM record.meta").fetchall()
    return int(version)


def is_current(db: DuckDBPyConnection) -> bool:
    return db.execute("SELECT format, views FROM record.meta").fetchall() == [(FORMAT, _views_hash())]


def create(db: DuckDBPyConnection) -> None:
    db.begin()
    db.execute(f"{tables_after(0)}; {views()}")
    db.execute("INSERT INTO record.meta VALUES (?, ?)", [FORMAT, _views_hash()])
    db.commit()


def migrate(db: DuckDBPyConnection) -> None:
    """One transaction, so that a kill leaves either the old format or the new. It replaces the views too."""
    db.begin()
    db.execute(f"{tables_after(format_of(db))}; {views()}")
    db.execute("UPDATE record.meta SET format = ?, views = ?", [FORMAT, _views_hash()])
    db.commit()


def tables_after(version: int) -> str:
    return ";\n".join(path.read_text("utf-8") for step, path in _SCRIPTS if step > version)


def journalled_tables(version: int = FORMAT) -> list[str]:
    """The tables of a format that journals feed."""
    scripts = (path.read_text("utf-8") for step, path in _SCRIPTS if step <= version)
    names = (name for script in scripts for name in re.findall(r"CREATE TABLE record\.(\w+)", script))
    return [name for name in names if name not in _BOOKKEEPING]


@cache
def views() -> str:
    return "\n".join(path.read_text("utf-8") for path in sorted(_HERE.glob("views/*.sql")))


def name_of_blank() -> str:
    """Of a store with no rows. It changes with all that the file holds."""
    return _hash(f"{duckdb.__version__} {tables_after(0)} {views()}") + ".duckdb"


def _views_hash() -> str:
    return _hash(views())


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
