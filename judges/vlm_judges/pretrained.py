"""Fetches a pinned model from the Hugging Face Hub, or from its local cache, and feeds it texts of like length."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers.utils import logging

from vlm_judges.errors import JudgeError

# The encoder's own cut. No premise and claim of the entailment judge come near it.
MAX_TOKENS = 384


def load(architecture: Any, model: str) -> tuple[Tokenizer, Any]:
    """The tokenizer and float32 network of `name@commit`. A commit that is already cached needs no network."""
    name, commit = model.split("@")
    logging.set_verbosity_error()
    try:
        files = [
            Path(hf_hub_download(name, file, revision=commit))
            for file in ("config.json", "tokenizer.json", "model.safetensors")
        ]
        logging.disable_progress_bar()
        tokenizer = Tokenizer.from_file(str(files[1]))
        network = architecture.from_pretrained(files[0].parent, dtype=torch.float32)
        network.to("cuda" if torch.cuda.is_available() else "cpu")
    except Exception as error:  # The hub, tokenizers, safetensors and torch share no narrower base.
        raise JudgeError(
            f"Cannot load the model {name}: {error}\nIts first use needs access to the Hugging Face Hub, or a copy of "
            "that model's cache folder under HF_HOME. If a cached file is damaged, delete that folder."
        ) from error
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer, network


def encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which tokenizers refuse."""
    return text.encode(errors="replace").decode()


def batches(tokens: Sequence[Sequence[int]], budget: int) -> Iterator[list[int]]:
    """The positions of all texts, shortest first, in groups of about `budget` tokens."""
    batch: list[int] = []
    for position in sorted(range(len(tokens)), key=lambda position: len(tokens[position])):
        if batch and (len(batch) + 1) * len(tokens[position]) > budget:
            yield batch
            batch = []
        batch.append(position)
    if batch:
        yield batch
