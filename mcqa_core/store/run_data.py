"""A run's record and tables as frames and arrays. Every statistic takes a `RunData`."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow.compute import list_flatten

from mcqa_core.errors import UserError
from mcqa_core.memoization import Memoizable, memoize_per_run
from mcqa_core.paths import UserPath, expand_user_path
from mcqa_core.prompts.formats import COMPARED_FORMATS, FORMATS
from mcqa_core.store.reader import RunReader, create_damage_error
from mcqa_core.store.record import RunRecord
from mcqa_core.store.schema import QUESTIONS, Table, Tables

Float32s = NDArray[np.float32]


class RunData(Memoizable):
    def __init__(self, reader: RunReader, path: Path | None = None) -> None:
        super().__init__()
        self._reader = reader
        self.path = path
        """None for a run in memory."""
        self.record, self.migration = reader.record, reader.migration
        self.model = self.record.settings.model
        self.shape, self.labels = self.model.shape, self.record.settings.prompt.labels

    @classmethod
    def open(cls, path: UserPath) -> Self:
        path = expand_user_path(path)
        return cls(RunReader.open(path), path)

    @classmethod
    def from_tables(cls, record: RunRecord, tables: Tables) -> Self:
        return cls(RunReader.from_tables(record, tables))

    @memoize_per_run
    def read_table(self, table: Table) -> pd.DataFrame:
        """The rows of `table` in stored order. Empty if the run lacks it."""
        source = self._reader.build_source(table)
        return self._reader.query(f"SELECT * EXCLUDE (rowid) FROM {source}").to_pandas()

    @memoize_per_run
    def read_trials(self, table: Table) -> pd.DataFrame:
        """`read_table` plus set_id, and answer and predicted as option indices."""
        columns, source = "t.* EXCLUDE (rowid)", f"{self._reader.build_source(table)} t"
        if "question_id" in table.columns and "answer" not in table.columns:
            columns += "".join(f", q.{c}" for c in ("set_id", "answer") if c not in table.columns)
            source += f" JOIN {self._reader.build_source(QUESTIONS)} q USING (question_id)"
        if "logits" in table.columns:
            columns += ", list_position(logits, list_max(logits)) - 1 AS predicted"
        return self._reader.query(f"SELECT {columns} FROM {source} ORDER BY t.rowid").to_pandas()

    @memoize_per_run
    def questions(self) -> pd.DataFrame:
        """question_id, set_id, group, n_options, answer, question, options, passage, item_id."""
        frame = self.read_table(QUESTIONS).rename(columns={"group_name": "group"})
        return self._convert_to_labels(frame, "answer")

    @memoize_per_run
    def prompts(self) -> pd.DataFrame:
        """A row per question and format, in the order of `questions`: question_id, format, set_id,
        group, n_options, text, answer, predicted, correct, logits, label_probability.
        """
        rows = self._query(
            """SELECT question_id, format, set_id, group_name AS "group", n_options, text, answer,
                      predicted, answer = predicted AS correct, logits, label_probability
               FROM {prompts} p JOIN {questions} q USING (question_id) ORDER BY q.rowid, p.rowid"""
        )
        return self._convert_to_labels(rows.to_pandas(), "answer", "predicted")

    def read_accuracies(self) -> dict[str, float]:
        """By format. Faster than `prompts`, and raises if prompts are missing."""
        rows = self._query(
            """SELECT format, avg((answer = predicted)::INT) AS accuracy
               FROM {prompts} JOIN {questions} USING (question_id)
               GROUP BY format HAVING count(answer = predicted) = ?""",
            self.record.settings.dataset.questions,
        )
        accuracies = {row["format"]: row["accuracy"] for row in rows.to_pylist()}
        if not accuracies.keys() >= set(FORMATS):
            raise create_damage_error(self._reader.name, "prompts are missing")
        return accuracies

    @memoize_per_run
    def list_groups(self) -> list[str]:
        return sorted(self.questions()["group"].dropna().unique())

    @memoize_per_run
    def get_group_mask(self, group: str | None) -> NDArray[np.bool_]:
        """[question]: membership of `group`. None selects all questions."""
        validate_choice("group", group, [None, *self.list_groups()])
        return (self.questions()["group"] == group).to_numpy() | (group is None)

    def get_question_index(self, question_id: str) -> int:
        indices = np.flatnonzero(self.questions()["question_id"] == str(question_id))
        if len(indices) == 0:
            raise UserError(f"This run has no question {question_id!r}. See run.questions().")
        return int(indices[0])

    @memoize_per_run
    def head_effects(self, format: str) -> Float32s:
        """[question, layer, head]: every head's direct effect on every prompt. Padding is 0."""
        return self._read_effects("heads", format, self.shape)

    @memoize_per_run
    def mlp_effects(self, format: str) -> Float32s:
        """[question, layer]: every MLP's direct effect on every prompt."""
        return self._read_effects("mlps", format, self.shape[:1])

    def read_attention_rows(self, format: str) -> tuple[pd.DataFrame, Float32s, Float32s]:
        """A frame of answer, tag and prompts, with its means and totals as [row, head]."""
        rows = self._query(
            """SELECT answer, tag, prompts, mean, coalesce(total, mean) AS total
               FROM {tag_attention} WHERE format = ?""",
            validate_format(format),
        )
        shape = (len(rows), self.model.layers * self.model.heads)
        means, totals = (self._reshape(list_flatten(rows[c]), shape) for c in ("mean", "total"))
        return rows.select(["answer", "tag", "prompts"]).to_pandas(), means, totals

    @memoize_per_run
    def add_up(self) -> pd.DataFrame:
        """question_id, format, centred_logit, embedding, biases, remainder."""
        return self._query("SELECT * EXCLUDE (heads, mlps, rowid) FROM {effects}").to_pandas()

    @memoize_per_run
    def detailed_questions(self) -> list[str]:
        """The ids of the questions that have token-level detail."""
        return self._query("SELECT question_id FROM {tokens}")[0].unique().to_pylist()

    @memoize_per_run
    def detailed_heads(self) -> list[tuple[int, int]]:
        """The (layer, head) pairs that have token-level detail."""
        rows = self._query("SELECT DISTINCT layer, head FROM {token_detail} ORDER BY ALL")
        return [(row["layer"], row["head"]) for row in rows.to_pylist()]

    def token_detail(self, question_id: str, format: str, layer: int, head: int) -> pd.DataFrame:
        """token, tags, attention, effect: one head on one prompt. Empty if it was not stored."""
        self.get_question_index(question_id)
        validate_choice("layer", layer, range(self.model.layers))
        validate_choice("head", head, range(self.model.head_counts[layer]))
        return self._query(
            """SELECT unnest(pieces) AS token, unnest(tags) AS tags,
                      unnest(attention) AS attention, unnest(effect) AS effect
               FROM {tokens} JOIN {token_detail} USING (question_id, format)
               WHERE question_id = ? AND format = ? AND layer = ? AND head = ?""",
            *(str(question_id), validate_format(format), int(layer), int(head)),
        ).to_pandas()

    @memoize_per_run
    def logit_lens(self, format: str) -> pd.DataFrame:
        """question_id, layer, label, logit: the labels' logits after each layer."""
        rows = self._query(
            """SELECT question_id, i // n_options AS layer, i % n_options AS label, logit FROM (
                   SELECT question_id, n_options, q.rowid AS row, unnest(logits) AS logit,
                          generate_subscripts(logits, 1) - 1 AS i
                   FROM {logit_lens} JOIN {questions} q USING (question_id) WHERE format = ?)
               ORDER BY row, i""",
            validate_format(format),
        )
        return self._convert_to_labels(rows.to_pandas(), "label")

    def _query(self, sql: str, *parameters: object) -> pa.Table:
        """`{name}` in `sql` is the main table of that name."""
        return self._reader.query(sql.format_map(self._reader.main_sources), *parameters)

    def _read_effects(self, column: str, format: str, shape: tuple[int, ...]) -> Float32s:
        # Rows are stored in the order of the questions, which avoids a join over long lists.
        sql = f"SELECT unnest({column}) FROM {{effects}} WHERE format = ?"
        values = self._query(sql, validate_format(format))[0]
        return self._reshape(values, (self.record.settings.dataset.questions, *shape))

    def _reshape(self, values: pa.ChunkedArray, shape: tuple[int, ...]) -> Float32s:
        if len(values) != np.prod(shape):
            raise create_damage_error(self._reader.name, "its lists do not fit its model's shape")
        return values.to_numpy().reshape(shape)

    def _convert_to_labels(self, frame: pd.DataFrame, *columns: str) -> pd.DataFrame:
        labels = dict(enumerate(self.labels))
        return frame.assign(**{name: frame[name].map(labels).astype(str) for name in columns})


def validate_format(format: str) -> str:
    validate_choice("format", format, COMPARED_FORMATS)
    return format


def validate_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if not isinstance(value, Hashable) or value not in choices:
        options = ", ".join(map(repr, choices))
        expected = f"0 to {choices[-1]}" if isinstance(choices, range) else f"one of {options}"
        raise UserError(f"{name} must be {expected}, not {value!r}.")
