"""The `orchestrator` command. Commands import the library when they run, so that `--help` stays quick."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from vlm_judges.errors import JudgeError
from vlm_orchestrator.cli import evaluate, flags, generate, reporting, results, setup, transfer
from vlm_orchestrator.errors import IncompleteError, UsageError
from vlm_orchestrator.terminal import notice
from vlm_store.errors import StoreError
from vlm_transforms.errors import TransformError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (evaluate, reporting, results, transfer, setup, generate):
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
        from importlib import metadata

        print(metadata.version("vlm-orchestrator"))
        raise typer.Exit


def main() -> None:
    gc.set_threshold(50_000, 5, 10)  # We make few cycles, and at the default a tenth of a run goes on looking for them.
    atexit.register(gc.freeze)  # Spares the last collection too.
    try:
        app()
    except (UsageError, StoreError, TransformError, JudgeError) as error:
        notice(f"Error: {error}")
        sys.exit(2)
    except (IncompleteError, OSError) as error:
        notice(f"Error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
