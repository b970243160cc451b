"""The engine as Python programs see it."""

import os
import threading
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rigtune.engine.base.events import Event, Notice
from rigtune.engine.base.settings import Settings
from rigtune.engine.model.sources import find_model
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.text.tokenizer import Tokenizer, load_tokenizer


class Engine:
    """A loaded model: a GGUF path (any shard), `hf:OWNER/REPO/FILE`, or None for the built-in synthetic one."""

    def __init__(self, model: str | os.PathLike[str] | None = None, settings: Settings | None = None) -> None:
        self._runner = Runner(find_model(model, _warn), settings or Settings(), _warn)
        self._lock = threading.Lock()

    def tokenize(self, text: str) -> list[int]:
        """Return the ids of a text, starting with the beginning-of-text token if the model expects one."""
        return self._tokenizer.encode(text)

    def logits(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """Return positions x vocabulary logits, from an empty context, in batches of `Settings.batch`."""
        with self._lock:
            self._runner.check_open()
            sequence = self._runner.sequences.acquire()
            try:
                return np.ascontiguousarray(self._runner.evaluate(sequence, tokens, outputs=len(tokens)))
            finally:
                self._runner.sequences.release(sequence)

    def close(self) -> None:
        """Stop the threads and free the memory."""
        with self._lock:
            self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return load_tokenizer(self._runner.model)


def _warn(event: Event) -> None:
    if isinstance(event, Notice) and event.level == "warning":
        warnings.warn(event.message, RuntimeWarning, stacklevel=2)
