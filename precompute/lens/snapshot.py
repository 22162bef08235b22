"""One state of a model's weights, under which answers are computed."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question
from precompute.engine.activations import ActivationCache, Layer
from precompute.engine.batch import Batch
from precompute.engine.budgets import get_batch_tokens
from precompute.engine.decoder import Decoder
from precompute.engine.forward import forward
from precompute.engine.model_patching import (
    MODEL_LOCK,
    patch_attribute,
    patch_model,
    reset_torch_modes,
)
from precompute.engine.prefix_cache import create_batch
from precompute.engine.readout import Readout
from precompute.engine.sequences import TokenSequence
from precompute.models.devices import is_out_of_memory
from precompute.models.fingerprint import compute_fingerprint
from precompute.passes.trials import Trial
from precompute.tokenizing import PromptEncoder


@dataclass(frozen=True)
class Trace:
    """All that one prompt's pass computed."""

    layers: list[Layer]
    """Their tokens are numbered by their index in the prompt."""
    logits: np.ndarray
    """[option]"""
    label_probability: float
    """The total next-token probability of the options' labels."""


class ModelSnapshot:
    """It holds no copy of the weights, and refuses to compute once they have changed."""

    def __init__(self, decoder: Decoder, encoder: PromptEncoder, label_count: int) -> None:
        self.decoder = decoder
        self.encoder = encoder
        self.readout = Readout(decoder, encoder.label_tokens[:label_count])
        self.fingerprint: object = None
        self._is_checking = True

    @contextmanager
    def use_model(self) -> Iterator[None]:
        """Patches the model, or raises `UserError` if it has changed since the first use.

        The check reads every weight, so nested blocks skip it.
        """
        with patch_model(self.decoder), reset_torch_modes():
            self._check_weights("since this question was asked. Ask again")
            with self._skip_checks():
                yield
            # After the first pass, which may reset buffers such as dynamic RoPE's frequencies.
            self.fingerprint = self.fingerprint or compute_fingerprint(self.decoder.model)

    @contextmanager
    def lock_model(self) -> Iterator[None]:
        """For many passes with user code between them, which gets the model unpatched.

        Raises `UserError` at the end if the model has changed.
        """
        with MODEL_LOCK:
            with self.use_model():  # a minimal first pass, to take the fingerprint
                batch = Batch()
                tokens = batch.add(TokenSequence(np.zeros(1, dtype=np.int64)))
                forward(self.decoder, batch, tokens, layer_count=1)
            with self._skip_checks():
                yield
            self._check_weights("during this call. Repeat it with fixed weights and adapters")

    def create_trial(self, question: Question, format: str) -> Trial:
        with MODEL_LOCK:  # a tokenizer is not safe in two threads either
            return Trial.from_prompt(self.encoder.encode(question, format))

    def compute_traces(self, trials: Sequence[Trial], clean: Trace | None = None) -> list[Trace]:
        """In one batch. If they share a prompt, its `clean` trace spares all that is unchanged."""
        batch = create_batch([trials[0].prompt.ids]) if clean else Batch()
        all_tokens = [batch.add(trial.sequence) for trial in trials]
        caches = [ActivationCache(tokens) for tokens in all_tokens]
        with self.use_model():
            # Every token is an output, so that the last MLP's output can be read at each.
            output = forward(
                self.decoder,
                batch,
                np.concatenate(all_tokens),
                caches,
                cached_layers=clean.layers if clean else (),
            )
            normed = output.normed[(np.cumsum([*map(len, all_tokens)]) - 1).tolist()]
            logits = self.readout.compute_logits(normed).cpu().numpy()
            probabilities = self.readout.compute_probabilities(normed).cpu().numpy()
        self.readout.check_finite(logits, "logits")
        return [
            Trace(cache.layers, logits[row, :count], float(probabilities[row, :count].sum()))
            for row, (cache, trial) in enumerate(zip(caches, trials, strict=True))
            for count in [len(trial.question.options)]
        ]

    def compute_logits(self, sequences: Sequence[TokenSequence], clean: Trace) -> np.ndarray:
        """[sequence, option], for many variants of the prompt whose trace is `clean`."""
        logits, start, batch_tokens = [], 0, get_batch_tokens(self.decoder)
        with self.use_model():
            while start < len(sequences):
                batch, last_tokens = create_batch([sequences[start].ids]), []
                for sequence in sequences[start:]:
                    last_tokens.append(batch.add(sequence)[-1])
                    if batch.uncached_count >= batch_tokens:
                        break
                try:
                    output = forward(self.decoder, batch, last_tokens, cached_layers=clean.layers)
                except (RuntimeError, MemoryError) as error:
                    if len(last_tokens) == 1 or not is_out_of_memory(error):
                        raise
                    batch_tokens = min(batch_tokens, batch.uncached_count) // 2
                    continue
                logits.append(self.readout.compute_logits(output.normed)[:, : len(clean.logits)])
                start += len(last_tokens)
        return self.readout.check_finite(torch.cat(logits).cpu().numpy(), "logits")

    def _check_weights(self, explanation: str) -> None:
        is_due = self._is_checking and self.fingerprint
        if is_due and compute_fingerprint(self.decoder.model) != self.fingerprint:
            raise UserError(f"The model has changed {explanation}.")

    def _skip_checks(self) -> AbstractContextManager[None]:
        return patch_attribute(self, "_is_checking", False)
