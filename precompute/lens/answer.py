"""A model's answer to one prompt: what produced it, and what it becomes under an intervention."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, InstanceOf
from scipy.special import softmax
from torch import Tensor

from mcqa_core.analysis.heads import list_heads
from mcqa_core.errors import UserError
from mcqa_core.questions.model import Question
from mcqa_core.run import Run
from precompute import arguments as types
from precompute.arguments import validate_arguments, with_message
from precompute.engine.interventions import (
    AddVector,
    AttentionKnockout,
    CopyActivation,
    SetToMean,
)
from precompute.engine.sequences import Intervention
from precompute.lens import sweeps
from precompute.lens.components import Component, parse_components, parse_one_component
from precompute.lens.html import render_answer
from precompute.lens.questions import find_option, list_cyclic_orders, reorder_options
from precompute.lens.readings import Readings, compute_logit_lens
from precompute.lens.snapshot import ModelSnapshot, Trace
from precompute.lens.token_selection import LAST, match_tokens, select_tokens
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.trials import Trial

type SourceAnswer = Annotated[
    InstanceOf[Answer], with_message("Activations must come from answers of Lens.ask")
]
type AblationTarget = Annotated[
    Literal["zero", "mean"]
    | SourceAnswer
    | Annotated[list[SourceAnswer], Field(min_length=1)]
    | types.Vector,
    BeforeValidator(lambda value: [*value] if isinstance(value, Iterator) else value),
    with_message('Ablate to "zero", to "mean", to a list of answers or to a vector'),
]


class Answer:
    """What `Lens.ask` returns. It is immutable: each intervention returns another, so they chain.

    An intervention is computed when its answer is first read. Components are named `L17H19`,
    `L17H19q` (or `k`, `v`), `L17attn`, `L17MLP`, `L17resid` or `final`. `at` takes a tag such as
    `newline:B` or `question`, `last`, `all`, a token index, a list of these, or a boolean mask.
    """

    def __init__(
        self,
        snapshot: ModelSnapshot,
        trial: Trial,
        clean: Answer | None = None,
        interventions: tuple[str, ...] = (),
    ) -> None:
        self._snapshot, self._trial, self._clean_answer = snapshot, trial, clean
        self._prompt, self._decoder = trial.prompt, snapshot.decoder
        self._cached_trace: Trace | None = None
        self._source_values: dict[object, np.ndarray] = {}
        self.interventions = interventions
        """A description of each."""

    @classmethod
    def compute_all(
        cls, snapshot: ModelSnapshot, trials: Sequence[Trial], has_key: bool = True
    ) -> list[Answer]:
        """Clean answers, computed now in one batch. Without a key, the prediction becomes it."""
        answers = []
        for trial, trace in zip(trials, snapshot.compute_traces(trials), strict=True):
            if not has_key:
                question = replace(trial.question, answer=int(trace.logits.argmax()))
                trial = trial._replace(prompt=replace(trial.prompt, question=question))
            answers.append(cls(snapshot, trial))
            answers[-1]._cached_trace = trace
        return answers

    @property
    def question_id(self) -> str:
        return self._prompt.question.id

    @property
    def text(self) -> str:
        return self._prompt.text

    @property
    def format(self) -> str:
        return self._prompt.format

    @property
    def options(self) -> pd.Series:
        return self._index_by_label(self._prompt.question.options, "option")

    @property
    def answer(self) -> str:
        """The label that effects point to: the given one, or the model's clean prediction."""
        return self._prompt.labels[self._prompt.question.answer]

    @property
    def predicted(self) -> str:
        return self._prompt.labels[self._trace.logits.argmax()]

    @property
    def logits(self) -> pd.Series:
        return self._index_by_label(self._trace.logits.tolist(), "logit")

    @property
    def probabilities(self) -> pd.Series:
        """By label. They sum to 1, as other tokens are left out."""
        return self._index_by_label(softmax(self._trace.logits).tolist(), "probability")

    @property
    def label_probability(self) -> float:
        """The labels' total next-token probability, which `probabilities` rescales to 1."""
        return self._trace.label_probability

    @property
    def centred_logit(self) -> float:
        """The logit of `answer`, minus the mean over the labels."""
        return float(self._trial.centre_logits(self._trace.logits))

    def tokens(self) -> pd.DataFrame:
        """token, tags: a row for each position."""
        return pd.DataFrame({"token": self._prompt.pieces, "tags": map(list, self._prompt.tags)})

    def effects(self) -> pd.DataFrame:
        """layer, head, effect: each head's direct effect on the centred logit."""
        heads = list_heads(self._decoder.head_counts)
        effects = self._readings.effects["heads"][0, heads["layer"], heads["head"]]
        return heads.assign(effect=effects.tolist())

    def mlp_effects(self) -> pd.DataFrame:
        """layer, effect"""
        effects = self._readings.effects["mlps"][0].tolist()
        return pd.DataFrame({"layer": range(len(effects)), "effect": effects})

    def logit_lens(self) -> pd.DataFrame:
        """layer, label, logit: the logits if the model ended after each layer."""
        return compute_logit_lens(self._snapshot, self._trial, self._trace)

    @validate_arguments
    def token_detail(
        self, layer: types.LayerOrHeadName, head: types.Index | None = None
    ) -> pd.DataFrame:
        """token, tags, attention (value-weighted), effect: one head, at the last token."""
        name = str(layer) if head is None else f"L{layer}H{head}"
        if (component := parse_one_component([name], self._decoder)).site != "z":
            raise UserError(f"Only a head attends to tokens, and {component.name} is none.")
        if self._decoder.blocks[component.layer].is_recurrent:
            raise UserError(f"{component.name} is recurrent, so it has no attention pattern.")
        return self.tokens().assign(**self._readings.compute_token_detail(component))

    @validate_arguments
    def activation(self, name: types.ComponentNames, at: types.TokenSelection = LAST) -> Tensor:
        """[token, dim]: one component's values."""
        component = parse_one_component(name, self._decoder)
        return component.read(self._trace.layers, select_tokens(self._prompt, at))

    @validate_arguments
    def ablate(
        self,
        *names: types.ComponentNames,
        to: AblationTarget = "zero",
        at: types.TokenSelection = LAST,
    ) -> Answer:
        """Sets components to zero, to a vector, or to their mean over a list of answers.

        `"mean"` takes this question with its options in every cyclic order, so it favours no label.
        """
        components, indices = (
            parse_components(names, self._decoder),
            select_tokens(self._prompt, at),
        )
        interventions: Iterable[Intervention]
        if isinstance(to, np.ndarray):
            target = "a vector"
            interventions = (item.create_setter(indices, to) for item in components)
        elif to == "zero":
            target = to
            interventions = (
                item.create_setter(indices, np.zeros(item.size)) for item in components
            )
        else:
            target = to if to == "mean" else "a mean"
            sources = (
                self._clean._rotations if to == "mean" else to if isinstance(to, list) else [to]
            )
            interventions = self._create_means(components, indices, sources, at)
        return self._intervene(interventions, f"{_join_names(components)} set to {target} at {at}")

    @validate_arguments
    def patch(
        self, *names: types.ComponentNames, source: SourceAnswer, at: types.TokenSelection = LAST
    ) -> Answer:
        """Gives components the values that they have in another answer."""
        components, interventions = parse_components(names, self._decoder), list[Intervention]()
        indices, source_indices = match_tokens(self._prompt, source._prompt, at)
        for item in components:
            if self._can_share_batch([source]):
                tokens = source._trial.select(source_indices)
                interventions.append(
                    CopyActivation(item.site, item.layer, indices, tokens, item.head)
                )
            else:
                values = source._read_as_source(item, source_indices)
                interventions.append(item.create_setter(indices, values))
        return self._intervene(interventions, f"{_join_names(components)} patched at {at}")

    @validate_arguments
    def steer(
        self,
        vector: types.Vector,
        layer: types.Index,
        at: types.TokenSelection = LAST,
        scale: types.Number = 1.0,
    ) -> Answer:
        """Adds a vector, or one for each token, to the residual stream as it enters `layer`."""
        stream = parse_one_component([f"L{layer}resid"], self._decoder)
        indices = select_tokens(self._prompt, at)
        addition = AddVector(layer, indices, stream.check_vectors(scale * vector, len(indices)))
        return self._intervene([addition], f"{stream.name} steered at {at}")

    @validate_arguments
    def apply_direction(
        self, run: InstanceOf[Run], option: types.AnswerKey, scale: types.Number = 1.0
    ) -> Answer:
        """Adds a `--causal` run's answer direction to `option`, at that run's site and layer."""
        direction = AnswerDirection.from_run(run)
        if (shape := (run.model.layers, run.model.heads)) != self._decoder.shape:
            raise UserError(
                f"The direction is from {run.model.name}, which has (layers, heads) = {shape}; "
                f"expected {self._decoder.shape}."
            )
        stream = parse_one_component([f"L{direction.location.layer}resid"], self._decoder)
        for vector in direction.vectors.values():
            stream.check_vectors(vector)
        index = find_option(option, self._prompt.question.options, self._prompt.labels)
        description = f"{scale:g} × the answer direction added to {self._prompt.labels[index]}"
        return self._intervene(
            direction.create_additions(self._prompt, {index: scale}), description
        )

    @validate_arguments
    def hide(
        self,
        tag: types.TokenSelection,
        from_: types.TokenSelection = "all",
        layers: types.LayerRange | None = None,
    ) -> Answer:
        """Stops the tokens in `from_` from attending to those with `tag`, except to themselves."""
        hidden, layer_count = select_tokens(self._prompt, tag), self._decoder.shape[0]
        layers = range(layer_count) if layers is None else layers
        if not (layers.step == 1 and 0 <= layers.start < layers.stop <= layer_count):
            raise UserError(f"Give layers as a range within range({layer_count}), not {layers!r}.")
        queries = [index for index in select_tokens(self._prompt, from_) if index > hidden[0]]
        knockout = AttentionKnockout(layers, queries, hidden)
        return self._intervene([knockout], f"{tag} hidden from {from_}")

    @validate_arguments
    def change_format(self, format: types.FormatName) -> Answer:
        """The clean answer to the same question in `format`."""
        return self._ask_lazily(self._prompt.question, format)

    @validate_arguments
    def reorder_options(self, order: types.OptionOrder) -> Answer:
        """The clean answer with the options in `order`, such as `"BACD"`. The key follows."""
        return self._ask_lazily(reorder_options(self._prompt, order), self.format)

    @validate_arguments
    def patch_each_head(
        self, source: SourceAnswer, at: types.TokenSelection = LAST
    ) -> pd.DataFrame:
        """layer, head, change: what patching each head alone does to the centred logit."""
        return sweeps.patch_each_head(self._create_sweep(source, at))

    @validate_arguments
    def patch_each_token(
        self, source: SourceAnswer, at: types.TokenSelection = "all"
    ) -> pd.DataFrame:
        """layer, position, token, change: the same for the residual stream at each token."""
        return sweeps.patch_each_token(self._create_sweep(source, at))

    def __repr__(self) -> str:
        prediction = f"{self.predicted} ({self.probabilities[self.predicted]:.0%})"
        return f"<Answer {'; '.join((prediction, *self._describe()))}>"

    def _repr_html_(self) -> str:
        before = self._clean.probabilities if self.interventions else None
        title = " · ".join(self._describe())
        return render_answer(
            title, self.text, self.options, self.probabilities, before, self.answer, self.effects()
        )

    def _describe(self) -> tuple[str, ...]:
        share = f"labels hold {self.label_probability:.0%} of the next-token probability"
        return (self.format, *self.interventions, share)

    @property
    def _clean(self) -> Answer:
        return self._clean_answer or self

    @property
    def _trace(self) -> Trace:
        if not self._cached_trace:
            clean_trace = self._clean_answer._trace if self._clean_answer else None
            (self._cached_trace,) = self._snapshot.compute_traces([self._trial], clean_trace)
        return self._cached_trace

    @cached_property
    def _readings(self) -> Readings:
        with self._snapshot.use_model():  # one check of the weights for both computations
            return Readings(self._snapshot, self._trial, self._trace)

    @cached_property
    def _rotations(self) -> list[Answer]:
        """If this answer is computed, they are too, so that later ablations reuse them."""
        answers = [
            self._ask_lazily(q, self.format) for q in list_cyclic_orders(self._prompt.question)
        ]
        if self._cached_trace:
            return Answer.compute_all(self._snapshot, [answer._trial for answer in answers])
        return answers

    def _ask_lazily(self, question: Question, format: str) -> Answer:
        return Answer(self._snapshot, self._snapshot.create_trial(question, format))

    def _intervene(self, interventions: Iterable[Intervention], description: str) -> Answer:
        trial = self._trial.intervene(*interventions)
        return Answer(self._snapshot, trial, self._clean, (*self.interventions, description))

    def _can_share_batch(self, sources: Sequence[Answer]) -> bool:
        """Whether `sources` can be computed along with this answer. If not, their traces serve.

        Those may come from another model, such as a checkpoint, if its shape matches.
        """
        for source in sources:
            if source._decoder is not self._decoder:
                self._decoder.check_same_shapes(source._decoder)
        return all(s._snapshot is self._snapshot and not s._cached_trace for s in sources)

    def _create_means(
        self, components: list[Component], indices: list[int], sources: Sequence[Answer], at: Any
    ) -> Iterator[Intervention]:
        selections = [(source, select_tokens(source._prompt, at)) for source in sources]
        can_share_batch = self._can_share_batch(sources)
        for item in components:
            if can_share_batch:
                tokens = [source._trial.select(selected) for source, selected in selections]
                yield SetToMean(item.site, item.layer, indices, tokens, item.head)
            else:
                values = [source._read_as_source(item, selected) for source, selected in selections]
                yield item.create_setter(indices, np.concatenate(values).mean(axis=0))

    def _read_as_source(self, item: Component, indices: list[int]) -> np.ndarray:
        """Cached, as each read waits for the device, and every prompt of a data set repeats it."""
        if (key := (item, *indices)) not in self._source_values:
            self._source_values[key] = item.read(self._trace.layers, indices).numpy()
        return self._source_values[key]

    def _create_sweep(self, source: Answer, at: Any) -> sweeps.Sweep:
        self._can_share_batch([source])
        indices, source_indices = match_tokens(self._prompt, source._prompt, at)
        traces = self._clean._trace, self._trace, source._trace
        shared_count = 0
        if self._snapshot.fingerprint == source._snapshot.fingerprint:
            shared_count = sweeps.count_shared_tokens(self._trial, source._trial)
        return sweeps.Sweep(
            self._snapshot, self._trial, *traces, indices, source_indices, shared_count
        )

    def _index_by_label(self, values: Sequence[Any], name: str) -> pd.Series:
        labels = pd.Index(self._prompt.labels[: len(values)], name="label")
        return pd.Series(values, labels, name=name)


def _join_names(components: Sequence[Component]) -> str:
    return ", ".join(component.name for component in components) or "nothing"
