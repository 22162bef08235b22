"""Recognise an evaluation log among the records of a JSON file."""

from collections.abc import Sequence
from dataclasses import replace

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.logs.harness import ROW_KEYS, read_harness_log
from mcqa_core.questions.reading.logs.inspect import LOG_KEYS, read_inspect_log
from mcqa_core.questions.reading.nesting import flat_table
from mcqa_core.questions.reading.table import Columns, Record, Table


def read_log(records: Sequence[Record], columns: Columns, answer_is: str | None) -> Table | None:
    """None if the records are no log."""
    keys = records[0].cells.keys() if records else set()
    if keys >= LOG_KEYS:
        if len(records) > 1:
            raise UserError(f"{records[1].location}: a second log starts here. Give each alone.")
        return read_inspect_log(records[0].cells, columns)
    if keys >= {"results", "configs", "n-shot"}:
        raise UserError(
            "it holds the scores of lm-evaluation-harness, and no questions. Run that with "
            "--log_samples, and give its samples_TASK_DATE.jsonl."
        )
    if not keys >= ROW_KEYS:
        return None
    if "options" in columns:
        note = "With --column options=, the log's documents are read without its answers."
        return replace(flat_table(records, columns), notes=(note,))
    return read_harness_log(records, columns, answer_is)
