"""Both benchmarks on samples drawn on the spot, answered by a small real model on the CPU."""

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from vlm_judges.local import require_local
from vlm_orchestrator.benchmarks.registry import RunOptions, family_for
from vlm_orchestrator.cli.driving import drive
from vlm_orchestrator.core.terminal import notice, safe
from vlm_orchestrator.endpoints.connector import Connector
from vlm_orchestrator.engine.session import Session
from vlm_orchestrator.report.narration import Narrator
from vlm_orchestrator.report.site import write_site
from vlm_orchestrator.serving.process import ANY_PORT, serving
from vlm_transforms import generation, recipes
from vlm_transforms.scenes import write_scenes

_CAVEAT = """These are a few drawn samples and a very small model. They are not the papers'
benchmarks, so do not quote the scores."""
_AT_CHANCE = "A model this small mostly guesses on KiVA; `within` needs a right `cross`."
_QUERIES = (
    "SELECT domain, stage, expected, chosen, outcome FROM kiva_answers",
    "SELECT sentence, verdict, score FROM trihe_claims",
    "SELECT stage, count(*) AS calls, avg(latency_ms) AS ms FROM calls GROUP BY stage",
)


def run_demo(folder: Path, db: Path) -> int:
    """Returns the exit status."""
    require_local()
    notice(_CAVEAT)
    trials, scenes = folder / "trials", folder / "scenes"
    if not (trials / "transformed objects").exists():
        generation.generate(trials, recipes.subdomains("kiva", None, None))
    if not (scenes / "data" / "tri-he.json").exists():
        write_scenes(scenes, 4)
    again = shlex.join(["orchestrator", "demo", "--output", str(folder), "--db", str(db)])
    run_ids = []
    with serving("small", port=ANY_PORT) as url:
        shared = RunOptions("", ["small"], url, db=db, max_tokens=48, concurrency=2)
        for options in (
            replace(shared, bench="kiva", data=trials, limit=5, repeats=1),
            replace(shared, bench="trihe", data=scenes, judge=["builtin"]),
        ):
            notice("")
            # The server is ours throughout and its files say which weights it has, so probes would only take time.
            session = Session(options, family_for(options), Narrator(), connector=partial(Connector, may_probe=False))
            # A reply that is cut off is counted in the tables, and is no reason to end the demo.
            if (status := drive(session, again)) > 1 or session.stopped_by:
                return status
            run_ids.append(session.runs[0].id)
    with session.store.held() as store:
        page = write_site(store, run_ids, folder / "report", caveat=_CAVEAT)
    queries = "".join(f'\n  orchestrator sql --db {shlex.quote(str(db))} "{query}"' for query in _QUERIES)
    print(safe(f"\n{_CAVEAT}\n{_AT_CHANCE}\n\nOpen {page} to see every picture and reply, or try:{queries}"))
    return 0
