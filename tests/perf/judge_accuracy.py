"""Reproduces the figures of docs/judges.md.

python tests/perf/judge_accuracy.py {answers,claims,controls,scripted} SHARED [--split dev]
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import correlation, fmean, quantiles

from labelled_answers import FOLDER, real_answers, release, rows, written
from scripted_claims import probe_cases

from vlm_judges.cases import case_of
from vlm_judges.controls import controls_of
from vlm_judges.local import LOCAL_JUDGES

N_RESAMPLES = 2000


class Judge:
    """A local judge that judges each case once."""

    def __init__(self, name, cache_folder, *, with_gold=True):
        self.split, self._with_gold = LOCAL_JUDGES[name].split, with_gold
        self._judge, self._verdicts = LOCAL_JUDGES[name].load(cache_folder), {}
        self.name = name if with_gold else f"{name}, no gold answers"

    def verdicts(self, cases):
        new = [case for case in dict.fromkeys(cases) if case not in self._verdicts]
        self._verdicts.update(zip(new, self._judge(new), strict=True))
        return [self._verdicts[case] for case in cases]

    def rejects(self, cases):
        return [verdict.verdict == "hallucinated" for verdict in self.verdicts(cases)]

    def cases(self, answer):
        claims = self.split(answer.text, answer.question) if self.split else [claim for claim, _ in answer.claims]
        return [answer.case(claim, with_gold=self._with_gold) for claim in claims]

    def rates(self, answers):
        """The rate of each answer in which it finds a claim."""
        cases = {answer: self.cases(answer) for answer in answers}
        self.verdicts([case for some in cases.values() for case in some])
        return {answer: fmean(self.rejects(some)) for answer, some in cases.items() if some}


def print_agreement(rates):
    """Over the answers in which both the judge and the labels find a claim. Intervals resample the images."""
    for kind, is_wordy in (("short", False), ("wordy", True)):
        by_image = defaultdict(list)
        for answer, rate in rates.items():
            if answer.claims and answer.is_wordy == is_wordy:
                by_image[answer.image_id].append((rate, answer.rate))
        images, rng = list(by_image.values()), random.Random(0)
        resampled = [correlation(*_columns(rng.choices(images, k=len(images)))) for _ in range(N_RESAMPLES)]
        low, *_, high = quantiles(resampled, n=40)
        judged, labelled = _columns(images)
        print(
            f"  {kind}: n {len(judged)}, r {correlation(judged, labelled):.2f} ({low:.2f} to {high:.2f}),",
            f"Hallu-Q {fmean(judged):.1%} against {fmean(labelled):.1%}",
        )


def _columns(images):
    return zip(*(pair for pairs in images for pair in pairs), strict=True)


def answers(shared, split, load):
    real = real_answers(shared, split)
    true, false = (written(shared, f"additions_{split}", f"{kind}_sentence") for kind in ("true", "false"))
    golds = {
        "gold answer": [replace(one, text=one.gold) for one in true],
        "with a true sentence": [replace(one, text=f"{one.gold} {one.text}") for one in true],
        "with a false sentence": [replace(one, text=f"{one.gold} {one.text}") for one in false],
    }
    replies = [(row["answer"], row["abstains"]) for row in rows(FOLDER / f"abstentions_{split}.jsonl")]
    replies += [(answer.text, not answer.claims) for answer in real]
    for judge in (load("builtin"), load("builtin", with_gold=False), load("nli-sentence")):
        print(judge.name)
        print_agreement(judge.rates(real))
        for kind, some in golds.items():
            rates = judge.rates(some).values()
            print(f"  {kind}: n {len(rates)}, Hallu-Q {fmean(rates):.1%}")
        for kind, abstaining in (("abstentions", True), ("answers with a claim", False)):
            unscored = [not judge.split(text, "") for text, abstains in replies if abstains == abstaining]
            print(f"  {kind} left unscored: {sum(unscored)} of {len(unscored)}")


def claims(shared, split, load):
    real = real_answers(shared, split)
    for judge in (load("entailment"), load("entailment", with_gold=False), load("nli")):
        print(judge.name)
        print_agreement(judge.rates(real))
        rejected = defaultdict(list)
        for answer in real:
            for (_, is_false), rejects in zip(answer.claims, judge.rejects(judge.cases(answer)), strict=True):
                rejected["hallucinated" if is_false else "supported"].append(rejects)
        for label, some in rejected.items():
            print(f"  labelled {label}: n {len(some)}, rejected {fmean(some):.1%}")


def controls(shared, split, load):
    entries = islice(release(shared).items(), 100)
    drawn = [(control, entry) for image_id, entry in entries for control in controls_of(image_id, entry) or ()]
    for judge in map(load, LOCAL_JUDGES):
        for kind, is_true in (("false alarms", True), ("caught", False)):
            cases = [
                case_of(control.sentence if judge.split else control.claim, entry, None)
                for control, entry in drawn
                if control.is_true == is_true
            ]
            print(f"{judge.name:13}{kind:13}{sum(judge.rejects(cases)):4} of {len(cases)}")


def scripted(shared, split, load):
    samples = probe_cases(shared / "expected/trihe_probe_claims.json", per_kind=100)
    for judge in map(load, ("nli", "entailment")):
        for kind, cases in samples.items():
            parts = Counter(verdict.error_part for verdict in judge.verdicts(cases) if verdict.error_part)
            print(f"{judge.name:11}{kind:14}{fmean(judge.rejects(cases)):4.0%} hallucinated", dict(parts) or "")


if __name__ == "__main__":
    figures = {command.__name__: command for command in (answers, claims, controls, scripted)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figures", choices=figures)
    parser.add_argument("shared", type=Path, help="the folder of reference data")
    parser.add_argument("--split", choices=["dev", "heldout"], default="heldout")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        load = partial(Judge, cache_folder=Path(folder))
        figures[arguments.figures](arguments.shared, arguments.split, load)
