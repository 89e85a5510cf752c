"""Reads the option that a reply to a multiple-choice question chose.

Every way of writing a label is first rewritten as «b», and a list of labels as «». The rules then read clauses.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from vlm_judges.reasoning import visible

# A verdict opens or closes a reply, so this much of each end of a runaway one is read.
END_CHARS = 20_000

_LOOKALIKES = str.maketrans("\u3010\u3011\u300c\u300d\u00ab\u00bb\u2019\u201c\u201d\u3002", '[][]""\'"".')
_MARKUP = re.compile(r"</s>|</answer>|<\|\w+\|>|\\(?:text|math)\w*|\\[()\[\]]|\$|#|```(?:json)?")
_NOUN = r"(?:option|choice|rule|answer|letter|transformation|snippet|image|picture|pair|number)"
_STATES = r"(?:(?:answer|choice|option|rule)\"?(?: is:?| would be| remains|:)|choose|pick|select|go with|答案[是为:]:?)"
_INTRODUCED = re.compile(rf"{_STATES}\s?\"?(?:\w(?: or | and |[,/] ?))?\Z")
_NAMED = re.compile(r"(?:option|choice|rule|answer|letter)s? (?:number )?\Z")
_NO_WORD_FOLLOWS = re.compile(r"(?! (?!(?:is|was|because|since|as|and|or|but|matches|fits)\b)\w)")
_LABEL = re.compile(r"«(\w*)»")
_JOINS = r"(?:and|or(?: maybe| possibly| perhaps)?|nor|&|through)"
_LIST = re.compile(rf"«\w+»(?: ?[,/-]? ?(?:{_NOUN} )?«\w+»)*(?:,? {_JOINS} (?:{_NOUN} )?«\w+»)*")
_LEADS_LINE = re.compile(rf"^([^\w«\n]{{0,4}}(?:{_NOUN} )?)«(\w+)»\.?(.*)", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!]\"? |\n")
_CLAUSE_END = re.compile(
    r"[;\u2014]|\? |, (?=(?:and|as|which|where|making|it|the|then|only|none|i|we|my)\b)"
    r"| (?:but|while|whereas|because|since|though|although|however|so|(?:hence|thus)(?= the))\b"
)
_DOUBT = re.compile(
    r"\b(?:not|no(?!,| change| wait)|none|neither|nor|cannot|unable|incorrect(?:ly)?|wrong|if|whether|unless|than|"
    r"instead of|unlike|except|rul(?:es?|ed|ing) out|eliminat(?:e[sd]?|ing)|exclud\w+|initially|at first|tempt\w+|"
    r"irrelevant|inapplicable|(?:previous|earlier|original|initial|first|each) (?:answer|choice|response)|otherwise|"
    r"(?:might|could|may) (?:think|argue|say)|(?:second|next)[ -](?:best|closest)|least(?<!at least))\b|n't"
)
_FILLER = r"(?:(?:therefore|thus|indeed|still|actually|in fact|clearly|most|likely|probably|the|my|that|in|by|on),? )*"
_RIGHT = r"(?:correct(?:ed)?\b|right (?=answer|choice|option|one)|best|closest|most (?:appropriate|accurate|suitable))"
_BEFORE_VERDICT = re.compile(
    rf"(?:\b(?:answer\b|choice\b|verdict|conclusion|{_RIGHT}|matching|(?:that|which) (?:\w+ )?"
    r"(?:match|follow|describe|appl|fit|correspond|mirror|represent|is the same))[^«]*?(?:\bis|\bbe|\bremains|\bstands)"
    r"|\b(?:answer|choice|verdict|conclusion|correction|final|(?:correct|best) \w+)\"?:"
    r"|\b(?:i|we)(?:'ll|'d| \w+)? (?:choose|pick|select|go with)|\b(?:chang|switch|revis)\w+ (?:my answer )?to"
    r"|(?:^|\b(?:actually|wait|no),) ?it(?:'s| is| must be| should be)"
    r"|\b(?:actually|wait|i meant|scratch that)|答案[是为:])"
    rf"[ ,:\"]*{_FILLER}(?:{_NOUN} ){{0,2}}(?:(?:marked|labell?ed) (?:with |as )?)?{_FILLER}\"?$"
)
_AFTER_VERDICT = re.compile(
    rf"\"?,? (?:(?:is|remains|as|(?:would|must|should|to) be) {_FILLER}(?:{_RIGHT}|(?:final )?answer\b"
    rf"|(?:one|{_NOUN}) that|only (?:{_NOUN}|one|match)|(?:one|right)\W*$|a better)"
    r"|best |fits better|the correct (?:answer|choice))"
    r"(?!.*(?:\bnot?\b|n't|\bif\b))"
)
_WITHDRAWN = re.compile(r" (?:is|was) (?:\w+ly )?(?:wrong|incorrect|not (?:correct|right|the (?:correct )?answer))")
_DISCUSSED = re.compile(r" (?:is|has|shows|depicts|displays|looks|seems|appears)\b")
_DENIED = re.compile(r" (?:is|does|can) ?(?:not|n't)\b(?! apply\W*$)")
# A label alone on the line after a colon is an answer, unless other labels follow as headings.
_ANNOUNCED = re.compile(r":\n(?=«(\w+)»\.?$(?![\s\S]{0,1500}?(?<!:)\n«(?!\1)\w+»\.?$))", re.MULTILINE)
_EXPLAINS = re.compile(r"(?:reason|explanation|justif|rationale)[a-z ]{1,45}(?:answer|choice)(?: is)?(?=:)")
_CONCLUDES = re.compile(
    r"\W*(?:therefore|thus|hence|so\b|consequently|(?:in )?conclusion|in summary|based on|given these|the correct)"
)
_FITS = re.compile(
    rf"\b(?:match|follow|same (?:\w+ )?as|applies|fits|correspond|aligns|describes|mirrors"
    rf"|(?:does|undergoes|shows) (?:the same(?: change| transformation|\W*$)|just what)|is {_FILLER}(?:{_NOUN} )*«)"
)
_MISFITS = re.compile(r"\b(?:fails? to|a different|the opposite|same as the original)\b")
_REASONED = re.compile(r"[\W\d]{0,5}(?:since|given that|because) [^«]*«(\w+)»[^«]*, it is the correct")
_NONE_FITS = re.compile(
    r"(?:\A|\b(?:therefore|thus|hence|answer is(?: that)?),? )none of "
    rf"(?:these|them|the (?:\w+ ){{0,3}}(?:{_NOUN}s|above|«))"
    r"(?![^.\n]{0,200}\b(?:other|exact|perfect|remaining))"
)
_REFUSES = re.compile(r"\bsorry\b|\bplease (?:provide|share|upload)")
_NONE_OPTION = re.compile(r"\bnone\b|n't apply|not appl", re.IGNORECASE)


def earliest_label(reply: str, labels: Iterable[str]) -> str | None:
    """The paper's reading: the first label written exactly as `(B)`."""
    text = visible(reply)
    found = [(position, label) for label in labels if (position := text.find(f"({label})")) >= 0]
    return min(found)[1] if found else None


def read_choice(reply: str, options: Mapping[str, str], *, is_cut_off: bool = False) -> str | None:
    """The bare label of the reply's final choice, or None if it makes no single choice.

    `options` maps each bare label to the option's wording, which is empty for a picture. A reply that `is_cut_off`
    may have been going through the options, so it has chosen only if it opens with a label or states a verdict.
    """
    text = visible(reply)
    if len(text) > 2 * END_CHARS:
        text = f"{text[:END_CHARS]}\n{text[-END_CHARS:]}"
    # With an ellipsis, a label at the cut does not stand alone on its line.
    text = _marked(_plain(text), options) + " ..." * is_cut_off
    choice = _opening(text, is_cut_off)
    text, favoured = _EXPLAINS.sub("reasons", text), set()
    for label, stance in _stances(text if is_cut_off else _ANNOUNCED.sub(":\nanswer: ", text)):
        if stance == "chosen":
            choice = label
        elif stance == "favoured":
            favoured.add(label)
        elif label == choice:
            choice = ""
    if choice is None and (is_cut_off or _REFUSES.search(text)):
        return None
    if choice is None and _NONE_FITS.search(text):
        return next((label for label, wording in options.items() if _NONE_OPTION.search(wording)), None)
    if choice is None and len(favoured) == 1:
        choice = favoured.pop()
    return next((label for label in options if label.lower() == choice), None)


def _plain(text: str) -> str:
    """Without markup, full-width forms, blank lines and runs of spaces. An emphasised character gets brackets."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)
    text = _MARKUP.sub("", text.replace("\\boxed", " Answer: ").replace("<answer>", " Answer: "))
    text = re.sub(r"[*`_](?<!\w[*`_])(?!\d\.)(\w)[.):]?[*`_]+(?!\w)", r"(\1)", text).replace("*", "").replace("`", "")
    text = re.sub(r"(?<=[Aa]nswer) [-=\u2013\u2014\u2192]>? ", ": ", text)
    return "\n".join(" ".join(words) for line in text.splitlines() if (words := line.split()))


@lru_cache(maxsize=256)
def _plain_wording(wording: str) -> str:
    return _plain(wording).lower().strip(".")


def _marked(text: str, options: Mapping[str, str]) -> str:
    """The text in lower case, with its labels marked."""
    labels = "|".join(re.escape(form) for label in options for form in {label, label.lower()})
    candidates = rf"([(\[{{]\ ?)?(?<![\w'])({labels})(?![\w'\u00b0%]|[.,]\d|-\w)(\ ?[)\]}}])?"
    # Elsewhere "2." begins a step, and the wording after it is only that step's subject.
    numbered = r"(?<![^\n])" if text[:1].isdigit() else r"(?:\A|(?<=answer:\n))"
    text = re.sub(candidates, _mark, text).lower()
    text = re.sub(rf"[(\[{{]{{1,4}}(?:{_NOUN} )?(«\w+»)[)\]}}]*", r"\1", text)
    for label, wording in options.items():
        if (wording := _plain_wording(wording)) and wording in text:
            # Beside its label the wording is dropped, since "no change" or "doesn't apply" would read as a denial.
            label, wording = label.lower(), re.escape(wording)
            text = re.sub(rf"(?:«{label}»|{numbered}{label}[.)]?)[-:,. ]{{0,3}}\"?{wording}\b\"?", f"«{label}»", text)
            text = re.sub(rf"(\A|{_STATES}(?: that)?\s)\"?{wording}\"?(?![^.,\n])", rf"\1«{label}»", text)
    return _LIST.sub(lambda run: "«»" if len(named := set(_LABEL.findall(run[0]))) > 1 else f"«{named.pop()}»", text)


def _mark(candidate: re.Match[str]) -> str:
    """Without brackets, "A" may be an article and "2" a count or a step, so the text around it decides."""
    text, (opened, label, closed) = candidate.string, candidate.groups()
    start, end = candidate.span()
    if opened and closed:
        return f"«{label}»"
    alone = _NO_WORD_FOLLOWS.match(text, end)
    before, after = text[max(start - 25, 0) : start].lower(), text[end : end + 2]
    step = label.isdigit() and before.endswith("\n") and after[:1] in (".", " ") and after[1:].strip("\n")
    if step or (label.islower() and not alone):
        return candidate[0]
    if (
        (label.isupper() and (alone or label != "A" or before[-2:].strip().isalpha()))
        or _NAMED.search(before)
        or (before in ("", '"') and (closed or after[:1] in ("", "\n", '"', ":") or after in (".", " -")))
        or (before.endswith("\n") and after[:1] in ("", "\n") and not _is_number(label, text[:start]))
        or (alone and _INTRODUCED.search(before))
    ):
        return f"{opened or ''}«{label}»"
    return candidate[0]


def _is_number(label: str, earlier: str) -> bool:
    """Whether a digit alone on its line is a count under its heading, or the next step of a list that was cut off."""
    return label.isdigit() and (earlier.endswith(":\n") or f"\n{int(label) - 1}. " in f"\n{earlier[-1000:]}")


def _opening(text: str, is_cut_off: bool) -> str | None:
    """The first label named, if it leads its line and does not merely begin a list of the options."""
    line, newline, rest = text.partition("\n")
    if line.startswith("«"):  # The options may be listed on one line, a sentence each.
        text = re.sub(r"[.;] «", "\n«", line) + newline + rest
    leads = _LEADS_LINE.finditer(text)
    first, second = next(leads, None), next(leads, None)
    if not first or "«" in text[: first.start()] or _DENIED.match(first[3]):
        return None
    if second and second[1] == first[1] and second[2] > first[2] and _describes(second) == _describes(first):
        return None
    if _DISCUSSED.match(first[3]) and (is_cut_off or set(_LABEL.findall(text)) != {first[2]}):
        return None
    if is_cut_off and (first.start() or first[1] or first[3].startswith(":")):  # It may be a heading.
        return None
    # After an introduction, a label with a description is more likely an option under discussion than the answer.
    return first[2] if not first.start() or len(first[3].split()) < 6 else None


def _describes(lead: re.Match[str]) -> bool:
    return any(map(str.isalpha, lead[3]))


def _stances(text: str) -> Iterator[tuple[str, str]]:
    """In order, each label that is chosen, withdrawn or merely favoured. A list of labels is the empty label."""
    text = re.sub(r"(answer:?| is:| be:)\n«", r"\1 «", text)
    for whole in _SENTENCE_END.split(text):
        # A question or a condition commits to nothing.
        sentence = whole.partition(", if ")[0]
        if "«" not in sentence or whole.endswith("?") or whole.startswith(("if ", "had ")):
            continue
        if reasoned := _REASONED.match(sentence):
            yield reasoned[1], "chosen"
        for clause in _CLAUSE_END.split(sentence):
            for mention in _LABEL.finditer(clause):
                start, end = mention.span()
                before, after = clause[max(start - 250, 0) : start], clause[end : end + 120]
                if _WITHDRAWN.match(after):
                    yield mention[1], "withdrawn"
                elif _DOUBT.search(before) or after.startswith(" if "):
                    continue
                elif _AFTER_VERDICT.match(after) or (_BEFORE_VERDICT.search(before) and not _DENIED.match(after)):
                    yield mention[1], "chosen"
                elif (_FITS.search(before + "«" + after) or len(text) < 40) and not (
                    _DOUBT.search(after) or _MISFITS.search(after)
                ):
                    yield mention[1], "chosen" if mention[1] and _CONCLUDES.match(sentence) else "favoured"
    *others, last = text.split("\n")
    if (closing := re.fullmatch(r"«(\w+)»\.?", last)) and not any(line.startswith("«") for line in others[-1:]):
        yield closing[1], "chosen"
