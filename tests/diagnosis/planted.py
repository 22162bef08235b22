"""Add `--diagnose` tables of seeded noise to a results file, which needs no model."""

import numpy as np
import pyarrow as pa

from mcqa_core import open_run
from mcqa_core.store.diagnosis_schema import CLOZE, PROBE, ROTATIONS
from mcqa_core.store.record import CausalRecord
from mcqa_core.store.schema import QUESTIONS
from mcqa_core.store.writer import rewrite_run


def add_diagnosis(path, knowledge=0.0):
    """The right option gains `knowledge` standard deviations in cloze and in the probe."""
    run, rng = open_run(path), np.random.default_rng(0)
    rows = {ROTATIONS: [], CLOZE: [], PROBE: []}
    for question in run.read_table(QUESTIONS).itertuples():
        key, options = {"question_id": question.question_id}, np.arange(question.n_options)
        rows[ROTATIONS] += [
            key
            | {"rotation": shift, "option_order": np.roll(options, -shift)}
            | {"logits": rng.normal(size=len(options))}
            for shift in options
        ]
        summed, normalized, probe = rng.normal(
            knowledge * (options == question.answer), size=(3, len(options))
        )
        rows[CLOZE].append(key | {"log_likelihoods": summed, "per_character": normalized})
        rows[PROBE].append(key | {"layer": 1, "scores": probe})
    entry = CausalRecord(limit=len(rows[CLOZE]), skipped={}, seconds=1)
    tables = {table: [pa.Table.from_pylist(values)] for table, values in rows.items()}
    rewrite_run(run.path, run.record.model_copy(update={"diagnosis": entry}), tables)
    return path
