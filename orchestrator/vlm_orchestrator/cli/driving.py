"""Running a session from the command line: signals, the closing words and the exit status."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress

from vlm_orchestrator.cli.sessions import commands_to_finish
from vlm_orchestrator.core.errors import IncompleteError, OrchestratorError, as_cause_of_stop
from vlm_orchestrator.core.terminal import notice
from vlm_orchestrator.engine.session import Session
from vlm_orchestrator.report import narration
from vlm_orchestrator.report.closing import print_results
from vlm_store.errors import StoreError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SIGNALLED = 128  # The shell's exit status for a signal is this plus its number.
_SHOW_CURSOR = "\x1b[?25h"


def drive(session: Session, go_on_with: str | None = None) -> int:
    """Returns the exit status. `go_on_with` is the command to suggest where `resume` would not work."""

    def to_finish() -> list[str]:
        commands = commands_to_finish(session) if session.started else []
        return [go_on_with] if commands and go_on_with else commands

    gc.freeze()  # All that was imported stays until the end, and need never be searched for cycles.
    signal_number = _execute(session, to_finish)
    if not session.started:
        if not signal_number:
            from vlm_orchestrator.report.estimate import print_estimate

            print_estimate(session.estimates, batch=session.options.batch)
        return _SIGNALLED + signal_number if signal_number else 0
    error = _conclude(session, interrupted=bool(signal_number))
    if error:
        notice(f"Error: {error}")
    if commands := to_finish():
        notice("\n  ".join(["Not finished. What was stored is not paid for again. To go on:", *commands]))
    if signal_number:
        return _SIGNALLED + signal_number
    if error:
        return 1 if isinstance(error, IncompleteError) else 2
    return 0 if all(run.is_complete for run in session.runs) else 1


def _conclude(session: Session, *, interrupted: bool) -> OrchestratorError | None:
    """Returns what went wrong, in the session or now."""
    narration.summary(session.runs, session.totals)
    try:
        if interrupted or session.stopped_by:
            session.store.fold()
        else:
            print_results(session)
    except StoreError as unwritable:
        return session.stopped_by or as_cause_of_stop(unwritable)
    return session.stopped_by


def _execute(session: Session, to_finish: Callable[[], list[str]]) -> int:
    """Returns the signal that stopped it, or 0."""
    received = 0

    def on_signal(number: int, _frame: object) -> None:
        nonlocal received
        if received:  # Each reply is in the journal already, so leaving at once loses none.
            finish = "".join(f"To finish: {command}\n" for command in to_finish())
            cursor = _SHOW_CURSOR if sys.stderr.isatty() else ""
            os.write(2, f"{cursor}\n{finish}".encode())
            os._exit(_SIGNALLED + number)
        received = number
        if not task.done():
            loop.call_soon_threadsafe(task.cancel)

    # Ours stay in place while the runner closes, since that waits for threads: a download, or a local judge.
    with ExitStack() as handlers, asyncio.Runner(loop_factory=_fast_loop) as runner, suppress(asyncio.CancelledError):
        loop = runner.get_loop()
        task = loop.create_task(session.execute())
        for number in _SIGNALS:
            handlers.callback(signal.signal, number, signal.signal(number, on_signal))
        loop.run_until_complete(task)
    return received


def _fast_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import resource

    import uvloop

    with suppress(ValueError, OSError):  # Each request in flight holds a socket.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(65_536, hard if hard > 0 else 10_240)), hard))
    return uvloop.new_event_loop()
