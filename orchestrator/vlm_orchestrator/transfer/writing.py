"""Writing an export's files, none of them over a file that exists."""

from collections.abc import Mapping
from pathlib import Path

from vlm_orchestrator.errors import UsageError


def write_new(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    paths = [folder / name for name in files]
    try:
        if taken := next((path for path in paths if path.exists() or path.is_symlink()), None):
            raise UsageError(f"{taken} exists, so nothing was written. Move it away, or export to another folder.")
        for path, content in zip(paths, files.values(), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f"{path.name}.part")  # Half a file must not pass for a whole one.
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or folder}: {error.strerror}. Give another folder.") from None
    return paths
