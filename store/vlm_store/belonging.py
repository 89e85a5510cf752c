"""What belongs to a set of runs, worked out from the schema so that a table added later is never forgotten."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

from duckdb import DuckDBPyConnection

from vlm_store import schema
from vlm_store.store import IMAGE_NAME

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

Columns = dict[str, "DuckDBPyType"]


def tables(db: DuckDBPyConnection) -> dict[str, Columns]:
    """Of the database in use."""
    return {
        table: {column[0]: column[1] for column in db.execute(f"FROM record.{table} LIMIT 0").description}
        for table in schema.journalled_tables()
    }


def gather(db: DuckDBPyConnection, name: str, record: str, run_ids: Sequence[str]) -> dict[str, str]:
    """For each table of the schema `record`, the condition on the rows that those runs own or used.

    The conditions rest on temporary tables, whose names start with `name`.
    """
    all_tables = tables(db)
    db.execute(f"CREATE TEMP TABLE {name}_runs AS SELECT unnest(?::VARCHAR[]) AS run_id", [list(run_ids)])
    is_theirs = f"run_id IN (FROM {name}_runs)"
    used = " UNION ALL ".join(
        query
        for table, columns in all_tables.items()
        if "run_id" in columns
        for column, kind in columns.items()
        for query in _call_ids(f'SELECT "{column}" AS part FROM {record}.{table} WHERE {is_theirs}', column, kind)
    )
    db.execute(
        f"CREATE TEMP TABLE {name}_calls AS SELECT call_id, scope, opening_id FROM {record}.calls"
        f" WHERE call_id IN ({used})"
    )

    def condition(columns: Columns) -> str:
        if "call_prefix" in columns:  # What is said of replies goes wherever they go.
            return f"{is_theirs} OR EXISTS (FROM {name}_calls WHERE starts_with(call_id, call_prefix))"
        if "run_id" in columns:
            return is_theirs
        if "run_ids" in columns:
            return f"list_has_any(run_ids, (SELECT list(run_id) FROM {name}_runs))"
        shared = next((key for key in ("call_id", "opening_id", "scope") if key in columns), None)
        return f"{shared} IN (SELECT {shared} FROM {name}_calls)" if shared else "true"

    conditions = {table: condition(columns) for table, columns in all_tables.items()}
    conditions["calls"] = f"call_id IN (SELECT call_id FROM {name}_calls)"
    return {table: f"coalesce({text}, false)" for table, text in conditions.items()}


def images(db: DuckDBPyConnection, record: str, conditions: dict[str, str]) -> set[str]:
    """The images that the chosen requests name."""
    rows = db.execute(
        f"""SELECT DISTINCT unnest(regexp_extract_all(text, ?)) FROM (
            SELECT request_rest AS text FROM {record}.calls WHERE {conditions["calls"]}
            UNION ALL SELECT text FROM {record}.openings WHERE {conditions["openings"]}
        )""",
        [IMAGE_NAME.pattern],
    )
    return {name for (name,) in rows.fetchall()}


def _call_ids(query: str, name: str, kind: "DuckDBPyType") -> Iterator[str]:
    """Queries for the ids of calls in the column `part` of `query`, however deep in lists and structs they lie."""
    if kind.id in ("list", "struct"):
        for field, inner in kind.children:
            part, inner_name = ("unnest(part)", name) if kind.id == "list" else (f'part."{field}"', field)
            yield from _call_ids(f"SELECT {part} AS part FROM ({query})", inner_name, cast("DuckDBPyType", inner))
    elif name.endswith(("call_id", "call_ids")):
        yield query
