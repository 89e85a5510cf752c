from pathlib import Path
from typing import TYPE_CHECKING

from vlm_orchestrator.core.cache import cache_folder
from vlm_orchestrator.core.terminal import notice

if TYPE_CHECKING:
    from vlm_store.store import Store


def open_store(db: Path | str) -> "Store":
    from vlm_store.store import Store  # Not for `--help`.

    return Store(db, notice, cache_folder() / "blanks")
