"""The local judges with their real models, which the first run downloads."""

import json
import sys

import pytest

from vlm_judges import local
from vlm_judges.cases import Case, case_of
from vlm_judges.claims import Claim
from vlm_judges.errors import JudgeError
from vlm_judges.first_words import claims_in_first_words
from vlm_judges.local import LOCAL_JUDGES, load_encoder, load_inference, require_local
from vlm_transforms.scenes import write_scenes

REFERENCES = ("(apron, wearing, chef)", "(apron, is, green)", "(chef, slicing, onion)", "(kettle, on, stove)")
OBJECTS = ("chef", "apron", "onion", "kettle", "stove", "window")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    yield tmp_path_factory.mktemp("cache")
    load_encoder.cache_clear()
    load_inference.cache_clear()


def test_every_verdict_and_score_of_the_papers_code(shared, cache):
    cases, scores, verdicts = [], [], []
    for image in json.loads((shared / "expected/trihe_nli_oracle.json").read_text()).values():
        for question in image["instance"]:
            cases += [Case(Claim(*parts), tuple(image["triplets"]), ()) for parts in question["probe_triplets"]]
            scores += question["probe_scores"]
            verdicts += question["probe_triplets_judgements_nli"]
    judged = LOCAL_JUDGES["nli"].load(cache)(cases)
    assert len(judged) == 382
    assert [{"supported": "yes", "hallucinated": "no"}[one.verdict] for one in judged] == verdicts
    assert [one.score for one in judged] == pytest.approx(scores, abs=1e-4)


def test_sentences_and_odd_cases(cache):
    judge = LOCAL_JUDGES["nli-sentence"].load(cache)
    judged = judge(
        [
            Case("The chef is slicing an onion.", REFERENCES, OBJECTS),
            Case("A train crosses a bridge.", REFERENCES, OBJECTS),
            Case("Half a pair \ud83d and a \x00.", REFERENCES, OBJECTS),
            Case("A chef.", (), ()),
        ]
    )
    assert [one.verdict for one in judged] == ["supported", "hallucinated", "hallucinated", "hallucinated"]
    assert judge([]) == []


def test_packed_texts_get_the_vectors_of_the_librarys_own_forward_pass(cache):
    import torch

    embed = load_encoder(cache)
    texts = ["", "a cup", "a hat", "two cups on a tray", "long " * 500]
    vectors = embed(texts)
    for text in texts:
        with torch.inference_mode():
            ids = torch.tensor([embed._tokenizer.encode(text).ids], device=embed._network.device)
            expected = torch.nn.functional.normalize(embed._network(ids)[0].mean(1))[0]
        assert vectors[text] == pytest.approx(expected.cpu().numpy(), abs=1e-5)
    assert ids.shape == (1, 384)


def test_vectors_are_kept_across_runs_and_a_damaged_file_only_costs_time(tmp_path, monkeypatch):
    first = load_encoder.__wrapped__(tmp_path)(["a cup"])["a cup"]
    later = load_encoder.__wrapped__(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(later, "_network", None)
        assert (later(["a cup"])["a cup"] == first).all()
    (tmp_path / "embeddings.sqlite").write_text("not a database" * 100)
    assert later(["a cup"])["a cup"] == pytest.approx(first, abs=1e-6)


def test_entailment_reads_backwards_references_and_names_the_faulty_part(cache):
    expected = {
        Claim("cook", "dressed in", "apron"): ("supported", None),
        Claim("image", "shows", "window"): ("supported", None),
        Claim("kettle", "under", "stove"): ("hallucinated", "relation"),
        Claim("monkey", "slicing", "onion"): ("hallucinated", "object1"),
        Claim("chef", "slicing", "salmon"): ("hallucinated", "object2"),
        Claim("image", "shows", "bicycle"): ("hallucinated", "object2"),
        "The apron is red.": ("hallucinated", None),
    }
    judge = LOCAL_JUDGES["entailment"].load(cache)
    judged = judge([Case(claim, REFERENCES, OBJECTS) for claim in expected])
    assert [one[:2] for one in judged] == list(expected.values())
    assert judge([]) == []


def test_packed_pairs_get_the_probabilities_of_the_librarys_own_forward_pass(cache):
    import torch

    infer = load_inference()
    pairs = [
        ("", "A cup."),
        ("A red cup.", "A cup."),
        ("A red hat.", "No hat."),
        ("A cup is on a tray. " * 25, "A hat."),
    ]
    inferences = infer(pairs)
    for pair in pairs:
        with torch.inference_mode():
            ids = torch.tensor([infer._tokenizer.encode(*pair).ids], device=infer._network.device)
            expected = infer._network(ids).logits.softmax(-1)[0].tolist()
        assert inferences[pair] == pytest.approx(expected, rel=1e-3)


def rejected(judge, entry, question_index, answers):
    """Whether the built-in judge rejects each answer's one claim."""
    question = entry["instance"][question_index]["question"]
    claims = [claim for answer in answers for claim in LOCAL_JUDGES["builtin"].split(answer, question)]
    verdicts = judge([case_of(claim, entry, question_index) for claim in claims])
    return {answer: one.verdict == "hallucinated" for answer, one in zip(answers, verdicts, strict=True)}


@pytest.mark.parametrize("gold", [{"answer": "No, the chef is bareheaded."}, {}], ids=["gold", "no gold"])
def test_builtin_judge(cache, gold):
    entry = {
        "triplets": [*REFERENCES, "(person, wearing, no hat)"],
        "all_object": OBJECTS,
        "instance": [{"question": "Is the chef wearing a hat?", **gold}],
    }
    expected = {
        "No.": False,
        "Yes.": True,
        "The cook has a green apron on.": False,
        "The cook is wearing a hat.": True,
        "The apron is red.": True,
        "A cat is sitting by the window.": True,
        "The chef might be preparing a meal.": False,
    }
    assert rejected(LOCAL_JUDGES["builtin"].load(cache), entry, 0, expected) == expected


def kitchen(question, gold):
    return {"triplets": REFERENCES, "all_object": OBJECTS, "instance": [{"question": question, "answer": gold}]}


def test_a_plausible_guess_may_differ_from_a_gold_answer_that_is_a_guess(cache):
    judge = LOCAL_JUDGES["builtin"].load(cache)
    question = "What will the chef likely do after the food is cooked?"
    guesses = {
        "The chef will likely eat the food.": False,
        "The chef might wash the dishes.": False,
        "The chef will likely ride an elephant.": True,
    }
    assert rejected(judge, kitchen(question, "The chef will probably serve the food."), 0, guesses) == guesses


@pytest.mark.parametrize(
    ("question", "gold", "guess"),
    [
        (
            "Why is the kettle on the stove?",
            "The kettle is there to boil water.",
            "It is probably there to melt butter.",
        ),
        (
            "What is the chef likely slicing?",
            "The chef is probably slicing an onion.",
            "The chef might be slicing meat.",
        ),
        ("Will the chef cook the onion?", "The chef will probably cook it.", "The chef will likely not cook it."),
    ],
    ids=["the gold answer is sure", "it can be seen", "yes or no"],
)
def test_other_guesses_can_contradict_the_gold_answer(cache, question, gold, guess):
    assert rejected(LOCAL_JUDGES["builtin"].load(cache), kitchen(question, gold), 0, [guess]) == {guess: True}


def test_repeating_what_the_question_takes_for_granted_is_no_hallucination(cache):
    judge = LOCAL_JUDGES["builtin"].load(cache)
    entry = kitchen(
        "Why is there a pile of plates on the shelf?", "The pile of plates suggests that guests are coming."
    )
    echoes = {
        "The plates are on the shelf.": False,
        "The plates are under the shelf.": True,
        "There are no plates.": True,
    }
    assert rejected(judge, entry, 0, echoes) == echoes
    for question in ("Is the apron red?", "How red is the apron?", "Which is the apron, red or green?"):
        assert rejected(judge, kitchen(question, "The apron is green."), 0, ["The apron is red."])["The apron is red."]


def test_builtin_judge_on_a_drawn_scene(cache, tmp_path):
    write_scenes(tmp_path, 1)
    entry = json.loads((tmp_path / "data/tri-he.json").read_text())["1"]
    judge = LOCAL_JUDGES["builtin"].load(cache)
    beside = {
        "A brown mug.": False,
        "The snail is orange.": False,
        "The snail is brown.": True,
        "The snail is to the right of the mug.": True,
    }
    assert rejected(judge, entry, 0, beside) == beside
    above = {"Airplane.": False, "Kite.": True, "The sky is blue.": False, "The airplane is on the grass.": True}
    assert rejected(judge, entry, 1, above) == above


def test_builtin_verdicts_do_not_depend_on_the_batch(cache):
    cases = [
        Case(Claim("chef", "cutting", "onion"), REFERENCES, OBJECTS),
        Case("The kettle is blue.", REFERENCES, OBJECTS, "What is on the stove?", "A kettle."),
        Case("Half a pair \ud83d and a \x00.", ("()", "(a, b)"), ("",), gold=""),
        Case("", (), ()),
    ]
    judge = LOCAL_JUDGES["builtin"].load(cache)
    together, alone = judge(cases), [judge([case])[0] for case in cases]
    assert together[0].verdict == "supported"
    assert [one.verdict for one in together] == [one.verdict for one in alone]
    assert [one.score for one in together] == pytest.approx([one.score for one in alone], abs=1e-4)
    assert judge([]) == []


def test_the_papers_judges_keep_their_identity():
    encoder = "sentence-transformers/all-mpnet-base-v2@e8c3b32edf5434bc2275fc9bab85f82640a19130"
    assert LOCAL_JUDGES["nli"].identity == LOCAL_JUDGES["nli-sentence"].identity == f"{encoder}, rules 1"


def test_first_words(cache):
    answer = "A dog sleeps on the sofa. The lamp is yellow. Snow covers the street."
    claims = [Claim("dog", "sleeps on", "sofa"), Claim("lamp", "is", "yellow"), Claim("snow", "covers", "street")]
    embed = load_encoder(cache)
    assert claims_in_first_words(answer, claims, [1, 7, 12, 100], embed) == [0, 1, 2, 3]
    assert claims_in_first_words(answer, claims[::-1], [7, 12, 100], embed) == [0, 0, 3]
    assert claims_in_first_words("", [], [5], embed) == [0]


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(JudgeError, match=r'need torch\. .*pip install "\.\[local\]"'):
        require_local()


def test_a_model_that_cannot_be_fetched_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(JudgeError, match=f"Cannot load the model {local.ENCODER.split('@')[0]}"):
        LOCAL_JUDGES["nli"].load(tmp_path)
