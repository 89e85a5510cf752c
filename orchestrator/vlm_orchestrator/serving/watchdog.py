"""Run a command so that neither it nor its children outlive us, even if we are killed.

A small process stands between us and the command. It reads a pipe that only we hold open, and stops the command's
process group when that pipe closes, which the kernel sees to however we end.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

GRACE_SECONDS = 10


@contextmanager
def supervised(
    command: Sequence[str], env: Mapping[str, str] | None = None, log: IO[bytes] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Start `command` with its output in `log` or on stderr. On leaving, stop it and wait until it is gone."""
    with subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, *command],
        stdin=subprocess.PIPE,
        stdout=log or sys.__stderr__,
        stderr=subprocess.STDOUT,
        env=env,
        start_new_session=True,
    ) as watchdog:
        assert watchdog.stdin
        try:
            yield watchdog
        finally:
            watchdog.stdin.close()
            watchdog.wait()


def _watch(command: Sequence[str]) -> int:
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def wait_for_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        over.set()

    threading.Thread(target=wait_for_parent, daemon=True).start()
    while child.poll() is None and not over.wait(0.05):
        pass
    for stop in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(child.pid, stop)
            child.wait(GRACE_SECONDS)
    status = child.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_watch(sys.argv[1:]))
