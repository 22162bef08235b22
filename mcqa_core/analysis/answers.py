"""One question's answers, from a loaded model or from a run, before and after an intervention."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from mcqa_core.analysis.effects import tabulate_prompt_effects
from mcqa_core.analysis.heads import add_head_names
from mcqa_core.analysis.logit_lens import question_lens
from mcqa_core.analysis.outcomes import select_question_prompts
from mcqa_core.store.run_data import RunData

LARGEST_HEAD_COUNT = 10


class Answer(Protocol):
    """The common interface of `precompute.Answer` and `StoredAnswer`."""

    @property
    def text(self) -> str: ...
    @property
    def answer(self) -> str: ...
    @property
    def options(self) -> pd.Series: ...
    @property
    def logits(self) -> pd.Series: ...
    def effects(self) -> pd.DataFrame: ...
    def logit_lens(self) -> pd.DataFrame: ...
    def token_detail(self, layer: int, head: int) -> pd.DataFrame: ...


class StoredAnswer:
    """A run's answer to one prompt. Its texts and frames are empty where they were not stored."""

    def __init__(self, run: RunData, question_id: str, format: str) -> None:
        self._run, self._id, self._format = run, question_id, format
        prompt = select_question_prompts(run, question_id).loc[format].to_dict()
        question = run.questions().set_index("question_id").loc[question_id].to_dict()
        labels, has_text = list(run.labels[: prompt["n_options"]]), run.record.settings.has_text
        self.question: str = question["question"] if has_text else ""
        self.text: str = prompt["text"] if has_text else ""
        self.answer: str = prompt["answer"]
        self.options = pd.Series(question["options"] if has_text else "", labels)
        self.logits = pd.Series(prompt["logits"], labels, dtype=float)

    def effects(self) -> pd.DataFrame:
        return tabulate_prompt_effects(self._run, self._id, self._format)

    def logit_lens(self) -> pd.DataFrame:
        return question_lens(self._run, self._id, self._format)

    def token_detail(self, layer: int, head: int) -> pd.DataFrame:
        return self._run.token_detail(self._id, self._format, layer, head)


def answer_probabilities(now: Answer, before: Answer) -> pd.DataFrame:
    """label, option, probability, before, logit. The probabilities are among the labels."""
    columns = {"probability": compute_softmax(now), "before": compute_softmax(before)}
    frame = pd.DataFrame({"option": now.options, **columns, "logit": now.logits})
    return frame.reset_index(names="label")


def answer_heads(now: Answer, before: Answer, off: Sequence[str] = ()) -> pd.DataFrame:
    """name, effect, before, off: the heads of largest absolute effect, and the ablated ones.

    The first `LARGEST_HEAD_COUNT` rows and their order depend on `before` alone.
    """
    heads = add_head_names(now.effects()).assign(before=before.effects()["effect"])
    heads = heads.assign(off=heads["name"].isin(off))
    largest = heads["before"].abs().nlargest(LARGEST_HEAD_COUNT).index
    largest_now = heads["effect"].abs().nlargest(LARGEST_HEAD_COUNT // 2).index
    others = heads[heads.index.isin(largest_now) | heads["off"]].drop(largest, errors="ignore")
    parts = [part.sort_values("before", ascending=False) for part in (heads.loc[largest], others)]
    return pd.concat(parts)[["name", "effect", "before", "off"]]


def compute_softmax(answer: Answer) -> pd.Series:
    odds = (answer.logits - answer.logits.max()).map(np.exp)
    return odds / odds.sum()
