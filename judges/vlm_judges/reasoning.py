"""Separates what a model said from the hidden reasoning that some servers leave in its reply."""

import re

_NAME = r"(?:seed:)?(?:think|thinking|thought|reasoning|scratchpad)"
_OPENS = rf"<{_NAME}>|\[think\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis|<\|channel>thought"
_CLOSES = rf"</{_NAME}>|\[/think\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>|<channel\|>"
_MARK = re.compile(rf"(?=[<\[◁])(?:(?P<opens>{_OPENS})|{_CLOSES})", re.IGNORECASE)


def visible(reply: str) -> str:
    """The reply without its reasoning blocks and outer white space.

    A block that is never closed hides the rest. A closing tag alone hides all before it, because many chat
    templates put the opening tag in the prompt.
    """
    said: list[str] = []
    start, hidden = 0, False
    for mark in _MARK.finditer(reply):
        if not hidden:
            if mark["opens"]:
                said.append(reply[start : mark.start()])
            else:
                said.clear()
        start, hidden = mark.end(), bool(mark["opens"])
    if not hidden:
        said.append(reply[start:])
    return "\n".join(said).strip()
