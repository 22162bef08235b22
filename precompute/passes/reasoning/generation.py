"""Generate each prompt's reasoning with transformers' `generate`, greedily and in batches."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from mcqa_core.prompts.formats import COMPARED_FORMATS
from mcqa_core.questions.model import Question, Reasoning
from precompute.engine.budgets import get_batch_tokens
from precompute.engine.model_patching import patch_model_for_generation
from precompute.engine.transfer import Arrays
from precompute.passes.step import BatchResult, PassContext, Step

MIN_CACHE_TOKENS = 16384
"""A batch's KV cache may reach this many tokens, or twice the tokens of a packed batch."""
_TABLE = "generated"


def generate_reasoning(
    questions: Sequence[Question], token_limit: int, context: PassContext
) -> list[Question]:
    """`questions`, each with the model's reasoning in both compared formats."""
    create_step = partial(_GenerationStep, context, token_limit)
    stage = context.run_stage("generation", "Reasoning", questions, create_step)
    rows = (row for chunk in stage.read_table(_TABLE) for row in chunk.to_pylist())

    def read_reasoning(question: Question) -> Reasoning:
        row = next(rows)
        return Reasoning(
            _apply_keystream(row["text"], question, row["format"]).decode(), row["is_truncated"]
        )

    return [
        replace(question, reasoning=tuple(read_reasoning(question) for _ in COMPARED_FORMATS))
        for question in questions
    ]


def _apply_keystream(data: bytes, question: Question, format: str) -> bytes:
    """XORs `data` with a hash of the question's text, so it is its own inverse.

    A stopped `--no-text` run must resume, yet leave no text in its journal.
    """
    key = repr((question.passage, question.text, question.options, format)).encode()
    keystream = hashlib.shake_256(key).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(keystream, np.uint8)).tobytes()


class _GenerationStep(Step):
    """Left-padded rows, which share no tokens."""

    max_set_overflow = max_passage_overflow = 0

    def __init__(self, context: PassContext, token_limit: int) -> None:
        super().__init__(context)
        self._token_limit, self._decoder = token_limit, context.readout.decoder
        self._cache_ratio = max(2, MIN_CACHE_TOKENS // get_batch_tokens(self._decoder))
        self._keys: list[tuple[Question, str]] = []
        self._rows: list[Tensor] = []
        self._stop_text = context.encoder.reasoning_frame.after_reasoning.strip()
        eos = self._decoder.model.generation_config.eos_token_id
        eos_ids = [
            *(eos if isinstance(eos, list) else [eos]),
            context.encoder.tokenizer.eos_token_id,
        ]
        self._eos_ids = [token_id for token_id in eos_ids if token_id is not None]

    @property
    def token_count(self) -> int:
        row_length = max(map(len, self._rows)) + self._token_limit
        return len(self._rows) * row_length // self._cache_ratio

    def add(self, question: Question) -> None:
        self._add_question(question)

    def _add_question(self, question: Question) -> None:
        for format in COMPARED_FORMATS:
            self._keys.append((question, format))
            self._rows.append(torch.tensor(self.context.encoder.encode_opening(question, format)))

    def launch(self) -> dict[str, Tensor]:
        pad = partial(pad_sequence, batch_first=True, padding_side="left")
        ids, mask = pad(self._rows), pad([*map(torch.ones_like, self._rows)])
        config = GenerationConfig(
            max_new_tokens=self._token_limit,
            do_sample=False,
            use_cache=True,
            eos_token_id=self._eos_ids or None,
            pad_token_id=next(iter(self._eos_ids), None),
            stop_strings=self._stop_text or None,
        )
        with patch_model_for_generation(self._decoder, config):
            output = self._decoder.model.generate(
                ids.to(self._decoder.device),
                attention_mask=mask.to(self._decoder.device),
                tokenizer=self.context.encoder.tokenizer,
            )
        return {"ids": output[:, ids.shape[1] :]}

    def collect(self, outputs: Arrays) -> BatchResult:
        rows = []
        for (question, format), ids in zip(self._keys, outputs["ids"].tolist(), strict=True):
            text, is_truncated = self._decode(ids)
            data = _apply_keystream(text.encode(), question, format)
            rows.append({"format": format, "text": data, "is_truncated": is_truncated})
        return BatchResult({_TABLE: pa.Table.from_pylist(rows)})

    def _decode(self, ids: list[int]) -> Reasoning:
        """The text before the first EOS token or the end of the reasoning block."""
        ids = [*takewhile(lambda token_id: token_id not in self._eos_ids, ids)]
        text = self.context.encoder.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        text, stop, _ = text.partition(self._stop_text) if self._stop_text else (text, "", "")
        return Reasoning(text.lstrip(" ").rstrip(), not stop and len(ids) == self._token_limit)
