"""Option swap: how much of the answer follows option tokens taken from another question.

With `m(question, options) = logit(a') - logit(a)` for questions q and q' with answers a and a':

    share = ((m(q,q') - m(q,q)) + (m(q',q') - m(q',q))) / 2 / (m(q',q') - m(q,q))

Every pair is run in both orders, and the second term of one order is the first term of the other.
So over a set, the numerator is the mean shift towards the donor's answer, and the denominator is
twice the clean prompt's mean logit difference from that answer.
"""

import numpy as np
import pandas as pd

from mcqa_core.analysis.frames import estimate_by_group, filter_format
from mcqa_core.analysis.intervals import UNKNOWN, Estimate, estimate_share
from mcqa_core.causal.answer_direction import BOTH, NEWLINE, WORD
from mcqa_core.causal.trials import gather_logits, join_clean_trials
from mcqa_core.memoization import memoize_per_run
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.store.causal_schema import CLEAN, OPTION_SWAP
from mcqa_core.store.run_data import RunData
from mcqa_core.store.schema import PROMPT_KEY

ALL = "all"
SITE_TOKENS = {NEWLINE: "newlines", WORD: "last-words", BOTH: "last-words-and-newlines"}
"""The value of `tokens` under which each site is swapped."""


@memoize_per_run
def summarize_swaps(run: RunData) -> pd.DataFrame:
    """format, tokens, share, low, high, follows_options, _question, _neither, pairs."""
    return _summarize_pairs(run, ["format", "tokens"], at_all_layers=True)


@memoize_per_run
def summarize_swaps_by_layer(run: RunData) -> pd.DataFrame:
    """As `option_swap`, for all option tokens from first_layer to last_layer."""
    return _summarize_pairs(run, ["format", "first_layer", "last_layer"], at_all_layers=False)


def get_swap_share(run: RunData, tokens: str) -> Estimate:
    """The share of `tokens` under question-first."""
    swaps = filter_format(summarize_swaps(run), QUESTION_FIRST).set_index("tokens")
    shares = swaps[["share", "low", "high"]]
    return Estimate(*shares.loc[tokens]) if tokens in shares.index else UNKNOWN


@memoize_per_run
def check_alignment(run: RunData) -> pd.DataFrame:
    """format, same_answer, largest_change: the aligned clean prompts against the main pass."""
    pairs = run.read_trials(CLEAN).merge(run.prompts(), on=[*PROMPT_KEY], suffixes=("", "_main"))
    rows = []
    for format, trials in pairs.groupby("format", sort=False):
        changes = np.concatenate((trials["logits"] - trials["logits_main"]).tolist())
        is_same = trials["predicted"] == trials["logits_main"].map(np.argmax)
        rows.append((format, is_same.mean(), np.abs(changes).max()))
    return pd.DataFrame(rows, columns=["format", "same_answer", "largest_change"])


def _summarize_pairs(run: RunData, by: list[str], at_all_layers: bool) -> pd.DataFrame:
    pairs = join_clean_trials(run, OPTION_SWAP)
    pairs = pairs[(pairs["last_layer"] - pairs["first_layer"] == run.shape[0] - 1) == at_all_layers]
    clean = run.read_trials(CLEAN)
    answers = dict(zip(clean["question_id"], clean["answer"], strict=True))
    pairs["donor"] = pairs["donor_id"].map(answers)
    options, question = (pairs["predicted"] == pairs[side] for side in ("donor", "answer"))
    return estimate_by_group(
        pairs,
        by,
        "share",
        _estimate_swap_share,
        follows_options=lambda rows: options[rows.index].mean(),
        follows_question=lambda rows: question[rows.index].mean(),
        follows_neither=lambda rows: (~options & ~question)[rows.index].mean(),
        pairs=len,
    )


def _estimate_swap_share(pairs: pd.DataFrame) -> Estimate:
    swapped, clean = (
        gather_logits(pairs, "answer", column) - gather_logits(pairs, "donor", column)
        for column in ("logits", "clean_logits")
    )
    return estimate_share(clean - swapped, 2 * clean, pairs["set_id"])
