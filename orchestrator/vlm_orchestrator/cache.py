import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """Where downloads, server environments and embeddings live. Everything in it can be made again."""
    return Path(os.environ.get("ORCHESTRATOR_CACHE") or user_cache_path("vlm-orchestrator"))
