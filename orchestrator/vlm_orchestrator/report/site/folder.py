"""The folder of a report. It lists the files that it was given, so that writing it again removes only those."""

import shutil
import threading
from pathlib import Path

from vlm_orchestrator.core.errors import UsageError

_LIST = "report-files.txt"
_HEADING = "# Written by `orchestrator report --html`, which replaces these files and no others."


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._list = path, path / _LIST
        self._written: set[str] = set()
        self._listing = threading.Lock()
        listed = self._list.read_text("utf-8", "replace").splitlines() if self._list.is_file() else []
        if path.exists() and listed[:1] != [_HEADING] and (not path.is_dir() or any(path.iterdir())):
            raise UsageError(f"{path} exists and is not a report, so it was left alone. Give --html a new folder.")
        ours = set(listed)
        for file in list(path.rglob("*")):
            if file.relative_to(path).as_posix() in ours:
                file.unlink()
        path.mkdir(parents=True, exist_ok=True)
        self._list.write_text(f"{_HEADING}\n", "utf-8")

    def put(self, name: str, content: bytes | Path) -> None:
        """The first content of a name stands. Any thread may call it."""
        with self._listing:
            if name in self._written:
                return
            if (file := self.path / name).exists() or file.is_symlink():
                raise UsageError(f"{file} is not from an earlier report. Move it away, or give --html a new folder.")
            self._written.add(name)
            with self._list.open("a", encoding="utf-8") as listing:
                listing.write(f"{name}\n")
        file.parent.mkdir(exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, file)
        else:
            file.write_bytes(content)
