"""Separates what a model said from the hidden reasoning that some servers leave in its reply."""

import re

from vlm_judges.turns import without_dialogue, without_template

_NAME = r"(?:seed:|mm:)?(?:think|thinking|thought|reasoning|scratchpad)"
_TAGS = [
    (rf"<{_NAME}>", rf"</{_NAME}>"),
    (r"\[think\]", r"\[/think\]"),  # Mistral
    (r"◁think▷", r"◁/think▷"),  # Kimi
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    (r"<\|start_thinking\|>", r"<\|end_thinking\|>"),  # Cohere
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    (r"<unused94>", r"<unused95>"),  # MedGemma
    (r"<\|channel\|>analysis", r"(?:<\|start\|>assistant)?<\|channel\|>final ?(?:<\|constrain\|>\w*+)?<\|message\|>"),
    # A server that drops gpt-oss's special tokens leaves the names of its channels glued to the text.
    (r"(?-i:\Aanalysis(?=[A-Z]))", r"(?-i:assistantfinal|\Afinal(?=[A-Z(]))"),
]
_OPENS, _CLOSES = ("|".join(tags) for tags in zip(*_TAGS, strict=True))
_MARK = re.compile(rf"(?=[<\[◁af])(?:(?P<opens>{_OPENS})|{_CLOSES})", re.IGNORECASE)
_IN_EVERY_MARK = ("<", "[", "◁", "analysis", "final")  # One of them at least. They are far quicker to look for.
# All that is left of Gemma's thought channel without its special tokens. Nothing then marks where a thought ends.
_BARE_THOUGHT = re.compile(r"\Athought(?=[\n(A-Z])")

_QUOTED = re.compile(r'"[^"\n]*+"|\u201c[^\u201c\u201d\n]*+\u201d')
_OPENS_A_TRACE = re.compile(
    r"""\W{0,4}(?:
        (?:got\ it|so),\ let's | hmm | (?:here's\ a\ )?thinking\ process | we\ need\ to
        | (?:(?:okay|ok|alright|so|first),\ ){0,2}the\ user\ (?:is\ asking|asks|asked|wants|has\ (?:asked|provided))
    )\b | 嗯 | (?:好的?\W)?(?:用户|我现在需要)""",
    re.VERBOSE,
)
_SENTENCE_START = r"(?:^|[.?!] )(?:(?:but|oh|no),? )?"
_MUSINGS = [
    re.compile(musing, re.MULTILINE)
    for musing in (
        r"\A(?:okay|ok|alright|got it|so)[,.]",
        rf"{_SENTENCE_START}wait(?:[,.!]| no\b| a )",
        r"\bhmm+\b|\bhold on,",
        r"\blet me (?:re-?|double[- ])?(?:check|think|look|see|verify|confirm|consider|read|examine|count)|let's see\b",
        rf"{_SENTENCE_START}(?:alternatively|actually), (?:maybe|perhaps|no|wait|let|i)\b|\bmaybe [^.?\n]{{0,80}}\?",
        r"\bi (?:need|have) to (?:figure|check|find|determine|work out|answer)|\bthe user (?:is asking|asks|asked)\b",
    )
]


def visible(reply: str) -> str:
    """The model's own turn, without its reasoning, its template's tokens and outer white space.

    A block that is never closed hides the rest. A closing tag alone hides all before it, because many chat
    templates put the opening tag in the prompt. An answer box stays, with its tags, for the readers to find.
    """
    text = without_template(reply).strip()
    if any(map(text.__contains__, _IN_EVERY_MARK)):
        text = _outside_marks(text)
    return without_dialogue(_BARE_THOUGHT.sub("", text).strip())


def _outside_marks(text: str) -> str:
    said: list[str] = []
    start, hidden = 0, False
    for mark in _MARK.finditer(text):
        if not hidden:
            if mark["opens"]:
                said.append(text[start : mark.start()])
            else:
                said.clear()
        start, hidden = mark.end(), bool(mark["opens"])
    if not hidden:
        said.append(text[start:])
    return "\n".join(said)


def shows_reasoning(reply: str) -> bool:
    """Whether the reply holds a reasoning block or one of its tags."""
    text = without_template(reply).strip()
    return bool(_MARK.search(text) or _BARE_THOUGHT.match(text))


def reads_as_trace(text: str) -> bool:
    """Whether untagged text is thinking aloud. It takes two kinds of sign, as a chatty or looping answer has one."""
    return _signs_of_thinking(text) >= 2


def may_be_trace(text: str) -> bool:
    """Whether the text has any sign of thinking aloud."""
    return _signs_of_thinking(text) >= 1


def _signs_of_thinking(text: str) -> int:
    # A sign in a photograph may well say "Wait, let me see".
    words = _QUOTED.sub("", text).strip().lower().replace("\u2019", "'")
    kinds = sum(1 for musing in _MUSINGS if musing.search(words))
    return kinds + 2 if _OPENS_A_TRACE.match(words) else kinds
