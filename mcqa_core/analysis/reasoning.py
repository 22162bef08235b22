"""When the forced answer settles along a reasoning, and where the final answer is read from."""

import pandas as pd
from scipy.special import softmax

from mcqa_core.analysis.frames import estimate_by_group
from mcqa_core.analysis.intervals import estimate_rate
from mcqa_core.memoization import memoize_per_run
from mcqa_core.store.reasoning_schema import FORCED_ANSWERS, REASONING, REASONING_KNOCKOUT
from mcqa_core.store.run_data import RunData

KNOCKOUTS = ("reasoning", "options", "both")
_KEY = ["question_id", "format"]


@memoize_per_run
def get_forced_answers(run: RunData) -> pd.DataFrame:
    """question_id, format, characters, tokens, logits, predicted: after each reasoning prefix."""
    trials = run.read_trials(FORCED_ANSWERS)
    return trials[[*FORCED_ANSWERS.columns]].assign(predicted=_get_labels(run, trials))


@memoize_per_run
def get_reasoning(run: RunData) -> pd.DataFrame:
    """A row per prompt: question_id, format, text, is_truncated, set_id, group, answer, tokens,
    first_predicted, predicted, settled_tokens, and the answers under attention knockout:
    without_reasoning, without_options, without_both.

    From `settled_tokens` on, every forced answer is the final one.
    """
    forced, knockout = get_forced_answers(run), run.read_trials(REASONING_KNOCKOUT)
    by_prompt = forced.groupby(_KEY, sort=False)
    is_change = forced["predicted"] != by_prompt["predicted"].shift()
    prompts = (
        forced.assign(change_tokens=forced["tokens"] * is_change)
        .groupby(_KEY, sort=False)
        .agg(
            tokens=("tokens", "last"),
            first_predicted=("predicted", "first"),
            predicted=("predicted", "last"),
            settled_tokens=("change_tokens", "max"),
        )
    )
    predictions = _get_labels(run, knockout).set_axis(pd.MultiIndex.from_frame(knockout[_KEY]))
    for name in KNOCKOUTS:
        prompts[f"without_{name}"] = predictions[(knockout["hidden"] == name).to_numpy()]
    questions = run.questions()[["question_id", "set_id", "group", "answer"]]
    return run.read_table(REASONING).merge(questions).merge(prompts.reset_index())


def select_reasoning(run: RunData, group: str | None = None) -> pd.DataFrame:
    """The rows of `get_reasoning` in `group` whose reasoning is not empty."""
    rows, question_ids = get_reasoning(run), run.questions()["question_id"]
    is_selected = rows["question_id"].isin(question_ids[run.get_group_mask(group)])
    return rows[is_selected & (rows["tokens"] > 0)]


@memoize_per_run
def summarize_settling(run: RunData, group: str | None = None) -> pd.DataFrame:
    """format, percent, value, low, high: the answers settled within `percent` of a reasoning."""
    rows = select_reasoning(run, group).merge(pd.Series(range(0, 101, 10), name="percent"), "cross")
    rows["is_settled"] = 100 * rows["settled_tokens"] <= rows["percent"] * rows["tokens"]
    return estimate_by_group(
        rows, ["format", "percent"], "value", lambda x: estimate_rate(x["is_settled"], x["set_id"])
    )


@memoize_per_run
def summarize_knockout(run: RunData, group: str | None = None) -> pd.DataFrame:
    """format, hidden, value, low, high, n: the answers that a knockout leaves unchanged."""
    rows = select_reasoning(run, group)
    trials = pd.concat(
        rows.assign(hidden=name, is_same=rows[f"without_{name}"] == rows["predicted"])
        for name in KNOCKOUTS
    )
    return estimate_by_group(
        trials,
        ["format", "hidden"],
        "value",
        lambda x: estimate_rate(x["is_same"], x["set_id"]),
        n=len,
    )


def tabulate_forced_probabilities(run: RunData, question_id: str, format: str) -> pd.DataFrame:
    """tokens, text, label, probability: of one prompt, among its labels, after each prefix.

    `text` is what a prefix adds to the previous one. It is empty in a run without text.
    """
    forced, reasoning = (
        frame[(frame["question_id"] == question_id) & (frame["format"] == format)]
        for frame in (get_forced_answers(run), get_reasoning(run))
    )
    text = reasoning["text"].item() if run.record.settings.has_text else ""
    starts = [0, *forced["characters"]]
    rows = [
        (point["tokens"], text[start : point["characters"]].strip(), label, float(probability))
        for start, point in zip(starts, forced.to_dict("records"), strict=False)
        for label, probability in zip(run.labels, softmax(point["logits"]), strict=False)
    ]
    return pd.DataFrame(rows, columns=["tokens", "text", "label", "probability"])


def _get_labels(run: RunData, trials: pd.DataFrame) -> pd.Series:
    return trials["predicted"].map(dict(enumerate(run.labels))).astype(str)
