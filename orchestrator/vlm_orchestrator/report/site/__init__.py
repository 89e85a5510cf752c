"""A report as static pages, which open from disk and name nothing of the machine that wrote them."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from vlm_orchestrator.benchmarks.registry import title_of
from vlm_orchestrator.core.errors import UsageError
from vlm_orchestrator.core.terminal import notice, safe
from vlm_orchestrator.report.leaderboard import cohorts, named_board
from vlm_orchestrator.report.site.entries import write_items
from vlm_orchestrator.report.site.folder import ReportFolder
from vlm_orchestrator.report.site.overview import Overview, items_address
from vlm_orchestrator.report.site.privacy import without_folders
from vlm_store.store import Store

_HERE = Path(__file__).parent


def write_site(
    store: Store, run_ids: Sequence[str], folder: Path, *, paper: bool = False, x: str | None = None, caveat: str = ""
) -> Path:
    """Returns the page to open. `folder` must be new, empty or an earlier report.

    `x` is a tag to draw curves along, and `caveat` goes on every page and figure.
    """
    board = named_board(store, run_ids, paper=paper)
    curves = without_folders(cohorts(store, board, paper=paper, x=x)) if x else []
    groups = without_folders(cohorts(store, board, paper=paper))
    overview = Overview(store, groups, curves, paper=paper, caveat=caveat)
    scripts = sorted({script for cohort in groups if (script := cohort.presentation.item_script)})
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: "" if value is None else safe(value) if type(value) is str else value,
    )
    try:
        site = ReportFolder(folder)
        context = {
            "scripts": [script.name for script in scripts],
            "title_of": title_of,
            "overview": overview,
            "items_address": items_address,
            "caveat": caveat,
        }
        for path, svg in overview.files.items():
            site.put(path, svg.encode())
        for file in (*(_HERE / "static").iterdir(), *scripts):
            site.put(f"static/{file.name}", file)
        write_items(store, site, groups, paper=paper)
        for page in ("items.html", "index.html"):
            site.put(page, pages.get_template(page).render(context).encode())
    except OSError as error:
        raise UsageError(
            f"Cannot write {error.filename or folder}: {error.strerror}. Give --html another folder."
        ) from None
    for section in overview.curves:
        for figure in section.figures:
            notice(f"The chart is on the page, and in {folder / figure.path}")
    return folder / "index.html"
