"""Compare an evaluation log's prompts with a job's, before the model loads."""

from dataclasses import replace
from difflib import Differ

from mcqa_core.formatting import truncate_text
from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.model import Dataset
from precompute.tokenizing import PromptEncoder

_MAX_DIFF_LINES, _MAX_LINE_LENGTH = 24, 240


def add_log_note(dataset: Dataset, encoder: PromptEncoder) -> Dataset:
    """The note is stored, so it holds no text of a prompt."""
    if not (log := dataset.log):
        return dataset
    differing_count = len(_list_differing_prompts(dataset, encoder))
    note = (
        f"The answer in this {log.tool} log is {log.scoring}; this run takes the label with the "
        f"highest logit after the answer cue. The log's prompt differs from question-first in "
        f"{differing_count:,} of {len(dataset.unrotated):,} questions."
    )
    return replace(dataset, notes=(*dataset.notes, note))


def format_prompt_diff(dataset: Dataset, encoder: PromptEncoder) -> str:
    """The last lines of the diff of the first question whose prompts differ, if there is one."""
    if not dataset.log or not (prompts := _list_differing_prompts(dataset, encoder)):
        return ""
    question_id, logged, actual = prompts[0]
    diff = Differ().compare(logged.split("\n"), actual.split("\n"))
    lines = [truncate_text(line, _MAX_LINE_LENGTH) for line in diff if not line.startswith("?")]
    if len(lines) > _MAX_DIFF_LINES:
        lines[:-_MAX_DIFF_LINES] = [f"  ({len(lines) - _MAX_DIFF_LINES:,} earlier lines)"]
    model = f" of {dataset.log.model}" if dataset.log.model else ""
    return "\n    ".join([f"Question {question_id} in the log{model} (-) and here (+):", *lines])


def _list_differing_prompts(dataset: Dataset, encoder: PromptEncoder) -> list[tuple[str, str, str]]:
    """Each as the question's id, the logged text and the job's."""
    assert dataset.log
    texts = (
        (prompt.question.id, dataset.log.prompts[prompt.question.id], prompt.text)
        for (prompt,) in encoder.encode_all(dataset.unrotated, [QUESTION_FIRST])
    )
    # The space before a label ends the prompt where a tokenizer does not join it to the label.
    return [item for item in texts if item[1].rstrip(" ") != item[2].rstrip(" ")]
