"""Runs whose causal trials come from a model with a planted behaviour, and no network."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa

from mcqa_core.causal.answer_direction import WORD
from mcqa_core.causal.option_swap import SITE_TOKENS
from mcqa_core.prompts.formats import OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.run import Run
from mcqa_core.store.causal_schema import (
    BLIND_OPTIONS,
    CLEAN,
    CONFLICT,
    MARK,
    NEGATION,
    NEGATION_PATCHING,
    OPTION_SWAP,
    PROBE,
    STEERING,
    TRANSPLANT,
)
from mcqa_core.store.record import CausalRecord
from mcqa_core.store.schema import PROMPTS, QUESTIONS
from tests.synthetic import synthetic_run

LAYER, EARLY_LAYER, LAYERS = 5, 1, 8
PATCHES = ("queries", "keys", "queries-and-keys", "option-tokens")


def right(question):
    return question.answer


def first(_):
    """What a model that cannot tell does. It scores exactly chance."""
    return 0


def follows(_, target):
    return target


def erases(question, _):
    return (question.answer + 1) % question.n_options


def stays(question, _):
    return question.answer


@dataclass(frozen=True)
class Behaviour:
    """By default, a mark on the last word carries the answer. Functions give the prediction."""

    site: str = WORD
    older: bool = False
    """As the first release wrote it: newlines alone, with no transplant or conflict."""
    option_share: float = 1.0
    site_share: float = 0.8
    options_first: object = right
    blinded: object = first
    probed: object = right
    """At the steered layer. An early layer is always right, and the rest are at chance."""
    steered: object = follows
    randomly_steered: object = stays
    transplanted: object = right
    transplanted_from_other: object = None
    """None for a run that is older than that control."""
    negation: tuple | None = None
    """The arguments of `build_negation_tables` after `layer_count`."""


def planted_run(folder, plan=None, **fields):
    """`plan` is for `synthetic_run`, and `fields` are those of `Behaviour`."""
    base = synthetic_run(folder, **{"questions": 160, "detailed": 0} | (plan or {}))
    model, questions = Behaviour(**fields), base.read_table(QUESTIONS)
    rows = {}
    for _, option_set in questions.groupby("set_id"):
        for question in option_set.itertuples():
            for table, row in _trials(model, question, list(option_set.itertuples())):
                key = {"question_id": question.question_id, "format": QUESTION_FIRST}
                rows.setdefault(table, []).append(key | row)
    if model.older:
        rows = {t: own for t, own in rows.items() if t not in (TRANSPLANT, CONFLICT)}
    else:
        rows[MARK] = [{"site": model.site, "layer": LAYER, "direction": [1.0]}]
    tables = {table: [pa.Table.from_pylist(own)] for table, own in rows.items()}
    tables |= {
        table: [pa.Table.from_pandas(base.read_table(table))] for table in (QUESTIONS, PROMPTS)
    }
    if model.negation:
        tables |= build_negation_tables(base.model.layers, *model.negation)
    causal = CausalRecord(limit=2 * len(questions), skipped={}, seconds=1)
    return Run.from_tables(base.record.model_copy(update={"causal": causal}), tables)


def build_negation_tables(
    layer_count, affirmative_highest, negated_highest, negated_correct, shares=(1, 0, 1, 0)
):
    """The three arguments after `layer_count` count lists, of 24. Projections tie at every layer
    but `LAYER`. `shares` are those of the patches, in the order of `PATCHES`.
    """
    counts = {
        "affirmative": (affirmative_highest, 24),
        "negated": (negated_highest, negated_correct),
    }
    clean = {}
    for index, polarity, answer in product(range(24), counts, range(2)):
        highest, predicted = (answer if index < n else 1 - answer for n in counts[polarity])
        projections = np.zeros((layer_count, 2))
        projections[LAYER, highest] = 1
        clean[index, polarity, answer] = {
            "question_id": f"{index}-{polarity}-{answer}",
            "format": QUESTION_FIRST,
            "set_id": str(index),
            "answer": answer,
            "logits": np.eye(2)[predicted],
            "group_name": "two options",
            "polarity": polarity,
            "projections": projections.ravel(),
        }
    patches = []
    for index in range(24):
        row, donor = clean[index, "affirmative", 0], clean[index, "negated", 1]
        keys = {name: row[name] for name in ("question_id", "format", "set_id", "answer")}
        for name, share in zip(PATCHES, shares, strict=True):
            logits = (1 - share) * row["logits"] + share * donor["logits"]
            patch = {"donor_id": donor["question_id"], "layers": [0], "heads": [0]}
            patches.append(keys | patch | {"patched": name, "logits": logits})
    tables = {NEGATION: list(clean.values()), NEGATION_PATCHING: patches}
    return {table: [pa.Table.from_pylist(rows)] for table, rows in tables.items()}


def _trials(model, question, option_set):
    def says(option):
        return {"logits": 4.0 * np.eye(question.n_options)[option]}

    last = {"format": OPTIONS_FIRST}
    yield CLEAN, says(question.answer)
    yield CLEAN, last | says(model.options_first(question))
    for hidden, predict in (("question", model.blinded), ("preamble", right)):
        yield BLIND_OPTIONS, {"hidden": hidden, "hidden_tokens": 3} | says(predict(question))
    for layer in range(LAYERS):
        picked = {LAYER: model.probed, EARLY_LAYER: right}.get(layer, first)(question)
        yield PROBE, {"half": "report", "layer": layer, "picked": picked}
        yield PROBE, last | {"half": "report", "layer": layer, "picked": 0}
    wrong = [option for option in range(question.n_options) if option != question.answer]
    where = {"half": "report", "layer": LAYER} | ({} if model.older else {"site": model.site})
    for target in wrong:
        for name, predict in (("probe", model.steered), ("random", model.randomly_steered)):
            trial = {"direction": name, "target": target} | says(predict(question, target))
            yield STEERING, where | trial
    for name, predict in (("mark", model.transplanted), ("random", model.options_first)):
        yield TRANSPLANT, last | {"condition": name} | says(predict(question))
    if predict := model.transplanted_from_other:
        yield TRANSPLANT, last | {"condition": "other-question"} | says(predict(question))
    for strength, winner in ((1.0, question.answer), (2.0, wrong[0])):
        yield CONFLICT, last | {"strength": strength, "target": wrong[0]} | says(winner)
    shares = {"all": model.option_share, SITE_TOKENS[model.site]: model.site_share}
    for donor in (other for other in option_set if other.answer != question.answer):
        for tokens, share in shares.items():
            own, given = (says(side.answer)["logits"] for side in (question, donor))
            swap = {"donor_id": donor.question_id, "tokens": tokens, "first_layer": 0}
            logits = (1 - share) * own + share * given
            yield OPTION_SWAP, swap | {"last_layer": LAYERS - 1, "logits": logits}
