"""Sentence embeddings."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

Embed = Callable[[Sequence[str]], NDArray[np.float32]]


class Encoder:
    def __init__(self, name: str, cache: Path) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModel.from_pretrained(name)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = np.empty((len(texts), self._model.config.hidden_size), np.float32)
        with torch.inference_mode():
            for row, text in enumerate(texts):
                tokens = self._tokenizer(text, truncation=True, max_length=384, return_tensors="pt")
                vectors[row] = torch.nn.functional.normalize(self._model(**tokens)[0].mean(1))[0].numpy()
        return vectors
