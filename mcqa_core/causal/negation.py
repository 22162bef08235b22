"""The negation test: whether the answer direction encodes correctness or a match."""

import numpy as np
import pandas as pd

from mcqa_core.analysis.frames import estimate_accuracy, estimate_by_group, filter_format
from mcqa_core.analysis.intervals import Estimate, Floats, estimate_rate, estimate_share
from mcqa_core.causal.answer_direction import read_location
from mcqa_core.causal.trials import gather_logits
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import OPTIONS_ONLY, QUESTION_FIRST
from mcqa_core.questions.negation import FOUR_OPTIONS, TWO_OPTIONS
from mcqa_core.store.causal_schema import NEGATION, NEGATION_PATCHING
from mcqa_core.store.run_data import RunData, validate_choice

ACCURACY, RIGHT_HIGHEST, RIGHT_LOWEST = "accuracy", "right_highest", "right_lowest"
"""The values of `measure`."""
QUERIES, KEYS, BOTH, OPTION_TOKENS = "queries", "keys", "queries-and-keys", "option-tokens"
"""The values of `patched`."""


@memoize_per_run
def summarize_negation(run: RunData, group: str = TWO_OPTIONS) -> pd.DataFrame:
    """polarity, measure (accuracy, right_highest or right_lowest), value, low, high, questions.

    At the run's own site and layer. `group` is "two options", on which the verdict rests, or
    "four options".
    """
    validate_choice("group", group, [TWO_OPTIONS, FOUR_OPTIONS])
    trials = _read_trials(run).query("group == @group")
    ranks = _tabulate_ranks(run).query("group == @group & chosen")
    accuracy = trials.assign(measure=ACCURACY, value=trials["predicted"] == trials["answer"])
    rows = pd.concat([accuracy, ranks]).sort_values("polarity", kind="stable")
    return estimate_by_group(rows, ["polarity", "measure"], "value", _estimate_value, questions=len)


@memoize_per_run
def summarize_negation_by_layer(run: RunData) -> pd.DataFrame:
    """group, polarity, measure, layer, chosen (whether this is the run's layer), value, low, high.

    Each layer has its own direction, at the run's site.
    """
    keys = ["group", "polarity", "measure", "layer", "chosen"]
    return estimate_by_group(_tabulate_ranks(run), keys, "value", _estimate_value)


@memoize_per_run
def summarize_negation_patching(run: RunData) -> pd.DataFrame:
    """patched (queries, keys, queries-and-keys or option-tokens), share, low, high, questions.

    `share` is the fraction of the logit difference between the two polarities that a patch moves.
    """
    clean = _read_trials(run).set_index("question_id")["logits"]
    trials = run.read_trials(NEGATION_PATCHING)
    trials = trials.assign(
        donor_answer=1 - trials["answer"],
        clean_logits=trials["question_id"].map(clean),
        donor_logits=trials["donor_id"].map(clean),
    )

    def estimate(rows: pd.DataFrame) -> Estimate:
        patched, before, after = (
            gather_logits(rows, "donor_answer", logits) - gather_logits(rows, "answer", logits)
            for logits in ("logits", "clean_logits", "donor_logits")
        )
        return estimate_share(patched - before, after - before, rows["set_id"])

    return estimate_by_group(trials, ["patched"], "share", estimate, questions=len)


def get_negation_estimates(run: RunData) -> dict[tuple[str, str], Estimate]:
    """`summarize_negation` by polarity and measure."""
    return {
        (row["polarity"], row["measure"]): Estimate(row["value"], row["low"], row["high"])
        for row in summarize_negation(run).to_dict("records")
    }


def count_negation_lists(run: RunData, group: str = TWO_OPTIONS) -> int:
    return _read_trials(run).query("group == @group")["set_id"].nunique()


def estimate_options_only_accuracy(run: RunData) -> Estimate:
    """On the lists of four options, whose answer is always the odd one out."""
    return estimate_accuracy(_read_trials(run, OPTIONS_ONLY))


def _read_trials(run: RunData, format: str = QUESTION_FIRST) -> pd.DataFrame:
    return filter_format(run.read_trials(NEGATION), format).rename(columns={"group_name": "group"})


@memoize_per_run
def _tabulate_ranks(run: RunData) -> pd.DataFrame:
    """A row per question, measure and layer: set_id, group, polarity, chosen and value."""
    trials, layer_count = _read_trials(run), run.model.layers
    credits = [
        _compute_rank_credits(projections.reshape(layer_count, -1), answer)
        for projections, answer in zip(trials["projections"], trials["answer"], strict=True)
    ]
    cells = pd.MultiIndex.from_product(
        [(RIGHT_HIGHEST, RIGHT_LOWEST), range(layer_count)], names=["measure", "layer"]
    )
    rows = trials[["set_id", "group", "polarity"]].merge(cells.to_frame(index=False), how="cross")
    chosen_layer = None if trials.empty else read_location(run).layer
    return rows.assign(value=np.ravel(credits), chosen=rows["layer"] == chosen_layer)


def _compute_rank_credits(projections: Floats, answer: int) -> Floats:
    """[(highest, lowest), layer], from [layer, option]. Options that tie share the credit of 1."""
    signed = np.stack([projections, -projections])
    is_extreme = signed == signed.max(axis=2, keepdims=True)
    return is_extreme[..., answer] / is_extreme.sum(axis=2)


def _estimate_value(rows: pd.DataFrame) -> Estimate:
    return estimate_rate(rows["value"], rows["set_id"])
