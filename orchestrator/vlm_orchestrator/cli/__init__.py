"""The `orchestrator` command. Commands import the library when they run, so that `--help` stays quick."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from vlm_orchestrator.cli import audit, evaluate, exchange, flags, generate, moving, reporting, results, setup, tagging
from vlm_orchestrator.core.errors import IncompleteError, OrchestratorError, as_usage_errors
from vlm_orchestrator.core.terminal import escape_what_the_output_cannot_hold, notice
from vlm_store import VERSION

app = typer.Typer(
    cls=flags.Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (evaluate, reporting, results, tagging, audit, exchange, moving, setup, generate):
    app.add_typer(module.app)


@app.callback(invoke_without_command=True)
def about(
    version: Annotated[bool, flags.option(None, None, "Show the version and exit.", "--version")] = False,
) -> None:
    """Evaluate vision-language models on KiVA and Tri-HE, and keep every reply in DuckDB.

    Example: orchestrator demo

    Example: orchestrator run --bench kiva --model gpt-6-luna --dry-run
    """
    if version:
        print(VERSION)
        raise typer.Exit


def main() -> None:
    # We make few cycles, and at the default a tenth of a run goes on looking for them. Modules are never garbage.
    gc.set_threshold(100_000, 5, 10)
    gc.freeze()
    atexit.register(gc.freeze)
    escape_what_the_output_cannot_hold()
    try:
        with as_usage_errors():
            app()
    except (IncompleteError, OSError) as error:
        notice(f"Error: {error}")
        sys.exit(1)
    except OrchestratorError as error:
        notice(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
