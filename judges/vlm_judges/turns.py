"""Finds where a model's own turn ends, in a reply that leaks its chat template or goes on to make up the next turn."""

import re
from collections.abc import Callable
from functools import cache

_STARTS_TURN = re.compile(
    r"""\A(?:\s*+(?:
        <s> | <bos> | <\|(?:begin_of_text|startoftext|assistant)\|>
        | (?:<\|im_start\|>|<\|start\|>|<start_of_turn>)(?:assistant|model)
        | <\|start_header_id\|>assistant<\|end_header_id\|>
        # The prompt, which a script that decodes the whole sequence leaves in an answer.
        | (?:\[INST\]|(?:<\|im_start\|>|<start_of_turn>)(?:system|user))
          .*?(?:\[/INST\]|<\|im_start\|>assistant|<start_of_turn>model)
    ))++""",
    re.VERBOSE | re.DOTALL,
)
_ENDS_TURN = re.compile(
    r"""(?P<struck_out>(?<=.)<s>[^<\n]*+</s>)  # HTML, and no token
    | </s> | <eos> | <end_of_(?:turn|utterance)> | <start_of_turn> | <turn\|> | \[INST\]
    | <\|(?:im_end|im_start|eot_id|eot|endoftext|end_of_text|start_header_id|user|return|END_OF_TURN_TOKEN)\|>
    | <\uff5c(?:end\u2581of\u2581sentence|User)\uff5c>
    | <\|end\|>(?!\s*+<\|(?:start\|>assistant|channel\|>))  # gpt-oss also ends each channel with this one
    """,
    re.VERBOSE,
)
_PADDING = re.compile(r"<pad>|<\|(?:begin_of_solution|end_of_solution|START_RESPONSE|END_RESPONSE)\|>")
_USER_SPEAKS = re.compile(r"\n(?:#{1,3} ?)?(?:(?:User|USER|Human|HUMAN):|user\n)")
_ASSISTANT_SPEAKS = re.compile(r"\b(?:Assistant|ASSISTANT):|\n(?:assistant|model)\n")


def without_template(reply: str) -> str:
    """The reply up to the token that ends its turn, without the tokens that start or pad it."""
    if "<" not in reply and "[" not in reply:  # Every token has one, and few replies do.
        return reply
    text = _PADDING.sub("", _STARTS_TURN.sub("", reply))
    end = next((token for token in _ENDS_TURN.finditer(text) if not token["struck_out"]), None)
    return text[: end.start()] if end else text


def without_dialogue(text: str) -> str:
    """The text before a made-up exchange. It takes both speakers, since a description may have a line "Human: ..."."""
    user = _USER_SPEAKS.search(text)
    if not user or not _ASSISTANT_SPEAKS.search(text, user.end()):
        return text
    is_quoted = text[: user.start()].rstrip().endswith((":", "```"))
    return text if is_quoted else text[: user.start()].rstrip()


def first_task(text: str, heading: str, has_answered: Callable[[str], object]) -> str:
    """The part of the text that answers the task that was set, without further tasks that the model set itself.

    `heading` is a pattern for the words that open a task in the prompt. A model may also repeat the task before it
    answers, so a heading ends the turn only once it `has_answered`.
    """
    parts = _before(heading).split(text)
    return text if len(parts) == 1 else next(filter(has_answered, parts), text).strip()


@cache
def _before(heading: str) -> re.Pattern[str]:
    return re.compile(rf"^(?=[#* ]{{0,6}}(?:{heading}|user|human)\*{{0,2}}:)", re.IGNORECASE | re.MULTILINE)
