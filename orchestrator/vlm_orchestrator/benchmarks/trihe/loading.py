"""Setting Tri-HE up: from the data for a run, or from the store alone for judging one."""

import json
import os
from dataclasses import replace
from pathlib import Path

from vlm_orchestrator.benchmarks.trihe.benchmark import TriHE
from vlm_orchestrator.benchmarks.trihe.data import find_file, find_pictures, questions_of, read_entries
from vlm_orchestrator.benchmarks.trihe.judges import with_judges
from vlm_orchestrator.benchmarks.trihe.paper_prompts import paper_prompts
from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.files import hash_images
from vlm_orchestrator.hashing import digest
from vlm_orchestrator.options import Options, choose
from vlm_orchestrator.prompts import Prompts, load_prompts
from vlm_orchestrator.releases import data_folder
from vlm_store.store import Row, Store, fetch

MITIGATIONS = ("triplet", "general")
_JUDGES_WITH_GAPS = """
    SELECT judge FROM trihe_questions WHERE run_id = $1 AND answer_status = 'ok' AND n_claims IS NULL
    UNION SELECT judge FROM trihe_claims WHERE run_id = $1 AND verdict IS NULL AND (failed OR call_id IS NOT NULL)"""


def from_data(options: Options, *, has_openai_key: bool) -> TriHE:
    mitigation = options.mitigation and choose("mitigation", options.mitigation, MITIGATIONS)
    options = replace(with_judges(options, has_openai_key=has_openai_key), mitigation=mitigation)
    file = find_file(options.data or data_folder("trihe"))
    entries = read_entries(file)
    pictures = find_pictures(file, list(entries))
    prompts = trihe_prompts(options.prompts, file)
    settings = {
        "data": annotations_hash(entries),
        "images": hash_images(pictures.values()),
        "prompts": prompts.only(f"mitigation_{mitigation}", "mitigation_answer") if mitigation else {},
        "mitigation": mitigation,
        "repeats": options.repeats or 1,
    }
    return TriHE(
        options, questions_of(entries, options.limit, options.repeats or 1), settings, prompts, entries, pictures
    )


def from_store(options: Options, store: Store, run: Row) -> TriHE:
    has_openai_key = bool(os.environ.get("OPENAI_API_KEY") or options.api_key)
    options, settings = with_judges(options, has_openai_key=has_openai_key), json.loads(run["settings"])
    entries = stored_entries(store, run["run_id"])
    questions = questions_of(entries, options.limit, options.repeats or 1)
    prompts = Prompts(run["prompt_source"], json.loads(run["prompts"]))
    before = json.loads(run["options"])
    from_file = options.prompts not in (None, "", "paper", "builtin")
    if from_file or options.prompts != before.get("prompts") or options.stored()["data"] != before.get("data"):
        # Judging again with the authors' wording needs their scripts; the model's own prompts stay as they were.
        data = options.data or (data_folder("trihe") if options.prompts == "paper" or "model" in settings else None)
        chosen = trihe_prompts(options.prompts, data)
        prompts = Prompts(chosen.source, {**chosen.templates, **settings.get("prompts", {})})
    if "model" in settings:
        return TriHE(options, questions, settings, prompts, entries)
    return _imported(TriHE(options, questions, settings, prompts, entries), store, run["run_id"])


def _imported(whole: TriHE, store: Store, run_id: str) -> TriHE:
    """Only the questions that have an answer, and only the models that what is missing calls for."""
    options = whole.options
    with store.connection() as db:
        answers = fetch(db, "FROM trihe_answers WHERE run_id = ? AND answer IS NOT NULL", [run_id]).dicts()
        judges = fetch(db, "FROM trihe_judges WHERE run_id = ? AND judge_id LIKE 'imported%'", [run_id]).dicts()
        with_gaps = fetch(db, _JUDGES_WITH_GAPS, [run_id]).rows
    complete = {judge["kind"] for judge in judges if (judge["judge"],) not in with_gaps and not options.ignore_imported}
    needed = set(options.judge) - complete
    lacks_text = any(answer["imported_claims"] and not answer["answer"] for answer in answers)
    if lacks_text and (options.first_words or "nli-sentence" in needed):
        raise UsageError(
            f"Run {run_id} has claims without the text of their answer, which nli-sentence and --first-words read. "
            "Import a file that holds both, or give --judge llm, nli or entailment."
        )
    answered = {answer["item"] for answer in answers}
    benchmark = replace(
        whole,
        items=[question for question in whole.items if question.id in answered],
        imported_judges=[judge | {"settings": json.loads(judge["settings"])} for judge in judges],
        needs_extractor=bool(needed - {"nli-sentence"}) and any(a["imported_claims"] is None for a in answers),
    )
    if "llm" in complete:
        benchmark.judge_models.pop("judge", None)
    return benchmark


def stored_entries(store: Store, run_id: str) -> dict[str, Row]:
    images = store.rows("SELECT image_id, entry FROM trihe_images WHERE run_id = ? ORDER BY position", [run_id])
    return {image["image_id"]: json.loads(image["entry"]) for image in images}


def annotations_hash(entries: dict[str, Row]) -> str:
    """Of what scoring reads, so that the file's layout and its other keys do not matter."""
    return digest(
        [[name, [i["question"] for i in e["instance"]], e["triplets"], e["all_object"]] for name, e in entries.items()]
    )


def trihe_prompts(choice: str | None, near: Path | None) -> Prompts:
    """`near` is the release's root, or a folder or file at most two levels inside it."""
    return load_prompts("trihe", Path(__file__).with_name("prompts.toml"), choice, lambda: paper_prompts(near))
