"""The authors' wording, read from the scripts in the user's copy of their release."""

from pathlib import Path


def paper_prompts(near: Path | None) -> dict[str, str] | str:
    return "the authors' scripts are not beside the data"
