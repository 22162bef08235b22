"""One forward pass gives every format's logits, and all heads' effects and attention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from mcqa_core.prompts.formats import FORMATS, OPTIONS_ONLY
from mcqa_core.questions.model import Question
from mcqa_core.store import schema
from precompute.engine.activations import Indices, Layer, TokenReader
from precompute.engine.direct_effects import DirectEffects
from precompute.engine.last_token_attention import LastTokenAttention
from precompute.engine.model_patching import patch_model
from precompute.engine.sequences import TokenSequence
from precompute.engine.transfer import Arrays, move_to_device
from precompute.models.devices import Fp16Overflow
from precompute.passes.attribution.leading_heads import build_format_weights
from precompute.passes.attribution.tag_attention import TagIndex, TagSums
from precompute.passes.attribution.token_detail import CANDIDATES, DetailReader
from precompute.passes.columns import (
    build_key_columns,
    build_list_column,
    build_option_column,
    get_option_mask,
    round_for_storage,
)
from precompute.passes.step import BatchResult, PassContext, Step
from precompute.tokenizing import Prompt

MEAN_EFFECTS = "mean effects"
"""A total of the shape [format, layer × head]."""


@dataclass(frozen=True)
class MainPassConfig:
    question_weights: Mapping[str, float]
    """By id, for the mean that finds the leading heads."""
    tag_index: TagIndex
    attention_heads: Indices
    """The heads that have an attention pattern, as indices into layer × head."""
    candidate_head_count: int
    """The heads whose token detail each batch journals."""
    has_text: bool
    """If False, no table holds question text, so that a stopped run leaves none on disk."""
    decimals: int


class _PromptStep(Step):
    """Adds each question's prompts without interventions."""

    def __init__(self, context: PassContext) -> None:
        super().__init__(context)
        self._prompts: list[Prompt] = []
        self._compared_rows: list[int] = []
        self._compared_tokens: list[Indices] = []

    def _add_question(self, question: Question) -> None:
        for prompt in self.context.encoder.encode_formats(question, self.formats):
            row, tokens = self._add_output(TokenSequence(prompt.ids))
            self._prompts.append(prompt)
            if prompt.format != OPTIONS_ONLY:
                self._compared_rows.append(row)
                self._compared_tokens.append(tokens)

    def _create_readers(self) -> tuple[list[Prompt], LastTokenAttention, DirectEffects]:
        """For the prompts of the compared formats."""
        prompts = [self._prompts[row] for row in self._compared_rows]
        last_tokens = np.take(self._output_tokens, self._compared_rows)
        effects = DirectEffects(self.context.readout, last_tokens, [p.question for p in prompts])
        return prompts, LastTokenAttention(self._compared_tokens), effects


class MainStep(_PromptStep):
    formats = FORMATS
    _tag_sums: TagSums
    _detail: DetailReader | None = None

    def __init__(self, context: PassContext, config: MainPassConfig) -> None:
        super().__init__(context)
        self._config = config

    def launch(self) -> dict[str, Tensor]:
        readout, config = self.context.readout, self._config
        prompts, attention, effects = self._create_readers()
        select_last = TokenReader(np.take(self._output_tokens, self._compared_rows))
        self._tag_sums = TagSums(config.tag_index, prompts)
        if config.candidate_head_count:
            self._detail = DetailReader(prompts, attention, effects)

        def read_layer(layer: Layer) -> dict[str, Tensor]:
            weights = attention.compute_weights(layer)
            weighted = attention.scale_by_value_norms(layer, weights)
            resid = select_last(layer.out)
            return {
                "by_code": self._tag_sums.sum_by_code(weighted),
                "logit_lens": readout.apply_logit_lens(resid),
                **(self._detail.read_layer(layer, weights, weighted) if self._detail else {}),
            }

        with patch_model(readout.decoder):  # once for both
            output = self._forward([effects, read_layer])
            probabilities = readout.compute_probabilities(output.normed)
        readings, device = output.readings, output.readings["scale"].device
        outputs = effects.normalize(readings)
        outputs["heads"] = outputs["heads"].flatten(1)
        format_weights = build_format_weights(prompts, config.question_weights)
        outputs[MEAN_EFFECTS] = move_to_device(format_weights, device) @ outputs["heads"]
        if self._detail:
            heads = move_to_device(config.attention_heads, device)
            sizes = outputs[MEAN_EFFECTS].abs().amax(dim=0)[heads]
            heads = heads[
                sizes.argsort(descending=True, stable=True)[: config.candidate_head_count]
            ]
            outputs |= self._detail.select_heads(readings, heads) | {"candidate_heads": heads}

        rows = move_to_device(np.array(self._compared_rows), device)
        is_option = move_to_device(get_option_mask(self._prompts, readout.label_count), device)
        logits = readout.compute_logits(output.normed).to(device)
        predicted = torch.where(is_option, logits, -torch.inf).argmax(dim=1)
        answers = move_to_device(np.array([prompt.question.answer for prompt in prompts]), device)
        uncapped_logits = readout.compute_uncapped_logits(output.normed).to(device)[rows]
        return (
            outputs
            | self._tag_sums.sum_by_cell(readings["by_code"], predicted[rows] == answers)
            | {
                "logits": logits,
                "predicted": predicted,
                "probabilities": probabilities,
                "centred_logit": (uncapped_logits * effects.weights(device)).sum(dim=1),
                "logit_lens": readings["logit_lens"],
            }
        )

    def collect(self, outputs: Arrays) -> BatchResult:
        self.context.readout.check_finite(outputs["logits"], "logits")
        prompts = [self._prompts[row] for row in self._compared_rows]
        keys = build_key_columns(prompts)
        logit_lens = build_option_column(outputs["logit_lens"].swapaxes(0, 1), prompts)
        tables = {
            schema.PROMPTS.name: self._build_prompt_table(outputs),
            schema.EFFECTS.name: pa.table(keys | self._build_effect_columns(outputs)),
            schema.LOGIT_LENS.name: pa.table(keys | {"logits": logit_lens}),
        }
        if self._detail:
            tables[CANDIDATES] = self._detail.build_table(outputs, outputs["candidate_heads"])
        is_correct = outputs["predicted"][self._compared_rows] == [
            prompt.question.answer for prompt in prompts
        ]
        totals = self._tag_sums.collect_totals(outputs, is_correct)
        return BatchResult(tables, totals | {MEAN_EFFECTS: outputs[MEAN_EFFECTS]})

    def _build_prompt_table(self, outputs: Arrays) -> pa.Table:
        is_option = get_option_mask(self._prompts, self.context.readout.label_count)
        columns = build_key_columns(self._prompts) | {
            "logits": build_option_column(outputs["logits"], self._prompts),
            "predicted": outputs["predicted"],
            "label_probability": (outputs["probabilities"] * is_option).sum(axis=1),
        }
        if self._config.has_text:
            columns["text"] = [prompt.text for prompt in self._prompts]
        return pa.table(columns)

    def _build_effect_columns(self, outputs: Arrays) -> dict[str, object]:
        centred, heads, mlps = outputs["centred_logit"], outputs["heads"], outputs["mlps"]
        explained = heads.sum(axis=1) + mlps.sum(axis=1) + outputs["embedding"] + outputs["biases"]
        adds_up = (abs(centred - explained) < 0.1 + 0.02 * abs(centred)).all()
        if not adds_up and self.context.readout.decoder.dtype == torch.float16:
            raise Fp16Overflow
        return {
            "centred_logit": centred,
            "heads": build_list_column(round_for_storage(heads, self._config.decimals)),
            "mlps": build_list_column(mlps),
            "embedding": outputs["embedding"],
            "biases": outputs["biases"],
            "remainder": centred - explained,
        }


class DetailStep(_PromptStep):
    """Measures only the token detail of `heads`, which index all heads."""

    _detail: DetailReader

    def __init__(self, context: PassContext, heads: Sequence[int]) -> None:
        super().__init__(context)
        self._heads = np.array(heads)

    def launch(self) -> dict[str, Tensor]:
        prompts, attention, effects = self._create_readers()
        self._detail = DetailReader(prompts, attention, effects)
        heads_per_layer = self.context.readout.decoder.shape[1]
        layers, layer_ranks = np.unique(self._heads // heads_per_layer, return_inverse=True)

        def read_layer(layer: Layer) -> dict[str, Tensor]:
            if layer.index not in layers:
                return effects.read_scale(layer)
            weights = attention.compute_weights(layer)
            weighted = attention.scale_by_value_norms(layer, weights)
            return self._detail.read_layer(layer, weights, weighted) | effects.read_scale(layer)

        readings = self._forward([read_layer]).readings
        columns = layer_ranks * readings["effect"].shape[2] + self._heads % heads_per_layer
        return self._detail.select_heads(
            readings, move_to_device(columns, readings["scale"].device)
        )

    def collect(self, outputs: Arrays) -> BatchResult:
        return BatchResult({CANDIDATES: self._detail.build_table(outputs, self._heads)})
