"""A query's result as a terminal table, CSV or JSON. In each, text stays text."""

import csv
import json
import math
import re
import sys
from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from vlm_orchestrator.terminal import safe

if TYPE_CHECKING:
    from vlm_store.store import Table

MAX_TERMINAL_ROWS = 200
_MAX_CELL = 2000
# A spreadsheet runs a cell that starts like this. A plain signed number is harmless.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
_C1_AND_BIDI = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def write(table: "Table", form: Format, title: str | None = None) -> None:
    if form is Format.JSON:
        names = _distinct(table.columns)
        rows = (
            json.dumps(_plain(dict(zip(names, row, strict=True))), ensure_ascii=False, default=str)
            for row in table.rows
        )
        print(_C1_AND_BIDI.sub(lambda match: f"\\u{ord(match[0]):04x}", "[" + ",\n ".join(rows) + "]"))
    elif form is Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([spreadsheet_cell(value) for value in row] for row in (table.columns, *table.rows))
    elif table.columns:
        _draw(table, title)


def spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, list | dict | tuple):
        value = json.dumps(_plain(value), ensure_ascii=False, default=str)
    if not isinstance(value, str):
        return value
    return ("'" if _FORMULA.match(value) else "") + safe(value.replace("\r\n", "\n"))


def _draw(table: "Table", title: str | None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    console = Console(highlight=False, width=None if sys.stdout.isatty() else 10_000)
    rows = table.rows[:MAX_TERMINAL_ROWS]
    cells = [[_shown(value) for value in row] for row in rows]
    names = [safe(name) for name in table.columns]
    # Long texts may wrap. Where even then the columns do not fit, each row is written downwards instead.
    needed = sum(max(len(name), *(min(len(row[n]), 20) for row in cells), 0) + 2 for n, name in enumerate(names))
    if title:
        console.print(Text(safe(title), style="bold"))
    if needed > console.width and rows:
        for row in cells:
            record = Grid.grid(padding=(0, 2))
            record.add_column(style="bold", no_wrap=True)
            record.add_column(overflow="fold")
            for name, cell in zip(names, row, strict=True):
                record.add_row(Text(name), Text(cell))
            console.print(record, "")
    else:
        grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for n, name in enumerate(names):
            numeric = any(isinstance(row[n], int | float | Decimal) for row in rows)
            short = all(len(row[n]) <= 20 for row in cells)
            grid.add_column(
                Text(name), justify="right" if numeric else "left", overflow="fold", no_wrap=short, max_width=100
            )
        for row in cells:
            grid.add_row(*map(Text, row))
        console.print(grid)
    if len(table.rows) > len(rows):
        console.print(f"The first {len(rows)} of {len(table.rows):,} rows. --format csv or json gives them all.")


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) >= 0.001 or value == 0 else f"{value:.2e}"
    text = "" if value is None else str(value)
    return safe(text if len(text) <= _MAX_CELL else f"{text[:_MAX_CELL]}... ({len(text):,} characters)")


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value


def _distinct(names: list[str]) -> list[str]:
    """A JSON object would drop all but one of two columns with the same name."""
    return [f"{name}_{n}" if (n := names[:place].count(name)) else name for place, name in enumerate(names)]
