"""Work that has no command of its own. Each job prints the time that it took once everything was loaded.

The authors' code is run from the user's checkout, in an environment that does not hold this project.
"""

import json
import runpy
import sys
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def timed():
    found, wall, cpu = {}, time.perf_counter(), time.process_time()
    yield found
    print(json.dumps(found | {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}))


def our_judge(claims_file):
    from vlm_judges.cases import Case
    from vlm_judges.claims import Claim
    from vlm_judges.local import LOCAL_JUDGES

    judge = LOCAL_JUDGES["nli"].load(Path.cwd())
    judge([Case("warming up", ("(this, is, first)",), ())])
    cases = [
        Case(Claim(*claim), tuple(entry["triplets"]), ())
        for entry in json.loads(Path(claims_file).read_text()).values()
        for instance in entry["instance"]
        for claim in instance["probe_triplets"]
    ]
    with timed() as found:
        found["verdicts"] = [verdict.verdict == "supported" for verdict in judge(cases)]


def their_judge(claims_file, checkout, encoder):
    from sentence_transformers import SentenceTransformer

    name, commit = encoder.split("@")
    model = SentenceTransformer(name, revision=commit)
    model.encode(["warming up"])
    # The script reads MODEL before it sets it, and so cannot load unaided.
    judge_image = runpy.run_path(f"{checkout}/NLI_judge.py", {"MODEL": "probe", "model": model})["runkey"]
    entries = json.loads(Path(claims_file).read_text())
    with timed() as found:
        # `yesc` keeps its progress bar from dividing by zero.
        images = [judge_image(entries, image_id, printres=False, yesc=[1]) for image_id in entries]
        found["verdicts"] = [verdict == "yes" for image in images for question in image for verdict in question]


def their_stitching(checkout, setting, n_trials, font):
    """What their runners do before each repetition's first request."""
    from PIL import ImageFont

    truetype = ImageFont.truetype
    ImageFont.truetype = lambda _, size: truetype(font, size)  # They name a font by its path on their machine.
    theirs = runpy.run_path(f"{checkout}/utils_{setting}.py")
    firsts = Path(checkout, "transformed objects", "KiVA").glob("*/*_train_0_input.png")
    stems = [str(path).removesuffix("train_0_input.png") for path in firsts]
    stems = sorted(stems, key=lambda stem: (int(stem.split("_")[-2]), stem))[: int(n_trials)]
    roles = ("train_0_input", "train_0_output", "test_0_input", "test_mc_0_input", "test_mc_1_input", "test_0_input")
    with timed() as found:
        for number, stem in enumerate(stems * 3):
            before, after, *tests = (theirs["read_image"](f"{stem}{role}.png").convert("RGB") for role in roles)
            strip, options = theirs["stitch_images_train"](before, after), theirs["stitch_images_test"](tests)
            pictures = [theirs["stitch_final_images"](strip, options)] if setting == "single" else [strip, *options]
            for k, picture in enumerate(pictures):
                picture.save(f"{number}_{k}.jpg")
        found["trials"] = len(stems)


def dataset(length, objects=None):
    from vlm_transforms.dataset import TrialDataset
    from vlm_transforms.recipes import subdomains

    with timed() as found:
        found["trials"] = sum(1 for _ in TrialDataset(subdomains("kiva-adults"), int(length), objects=objects))


def function_model(data, form):
    from vlm_orchestrator import batched, run

    async def awaited(messages):
        return "A thing."

    forms = {"plain": lambda _: "A thing.", "async": awaited, "batched": batched(lambda all: ["A thing."] * len(all))}
    with timed() as found:
        found["complete"] = run("trihe", forms[form], data=data, judge="none").complete


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
