"""The options of a run. `mcqa-lens run`, a study file and `Lens.measure` all derive from `Request`.

`--help` imports this module, so it must not import pydantic, pandas or torch. A field's type
selects its validator in `validation.py`.
"""
# ruff: noqa: RUF009

import math
import shlex
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from pathlib import Path
from typing import Any, get_args

from mcqa_core.errors import UserError
from mcqa_core.questions.reading.roles import USUAL_NAMES, AnswerIs
from precompute.models.precision import Precision

type ModelPath = str
"""A Hub id or a directory."""
type DeviceName = str
type Labels = str
type Columns = Mapping[str, str]
"""Column names by role."""

# The panels of `--help`. A `Lens` fixes the model options, and takes the prompt options itself.
MODEL, QUESTIONS, PROMPT, RESULTS = "Model", "Questions", "Prompt", "Results"
SOURCE_OPTIONS = ("domain", "questions", "dataset")
"""A request has exactly one of these."""


def _option(panel: str, help: str, default: Any = None, **metadata: Any) -> Any:
    """Declares a field. `metadata` may have a `minimum`, and a `metavar` for `--help`."""
    return field(default=default, metadata={"panel": panel, "help": help, **metadata})


@dataclass(frozen=True)
class Request:
    model: ModelPath = _option(
        MODEL, "A Hub id or a directory: a model, or a LoRA adapter.", MISSING, metavar="ID"
    )
    revision: str | None = _option(MODEL, "A Hub branch, tag or commit.")
    adapter: ModelPath | None = _option(MODEL, "A LoRA adapter to apply to --model.")
    domain: str | None = _option(QUESTIONS, "A built-in domain, such as token-match or arc-easy.")
    source: Path | None = _option(QUESTIONS, "A local copy of the data for arc-easy or vocab.")
    questions: Path | None = _option(QUESTIONS, "A question file.")
    dataset: str | None = _option(
        QUESTIONS, "A data set on the Hugging Face Hub.", metavar="OWNER/NAME[:CONFIG][:SPLIT]"
    )
    column: Columns | None = _option(
        QUESTIONS,
        f"Name a column of the question file; repeatable. Roles: {', '.join(USUAL_NAMES)}. "
        "For a column for each option, write options=NAME,NAME,... A NAME can be a dotted path "
        "into nested fields, or a column's number where there is no header.",
        metavar="ROLE=NAME",
    )
    answer_is: AnswerIs | None = _option(
        QUESTIONS, "How answers are written, if ambiguous: a label, an index from 0 or 1, or text."
    )
    sheet: str | None = _option(QUESTIONS, "The sheet of a workbook to read.")
    encoding: str | None = _option(QUESTIONS, "A non-Unicode text file's encoding, as in cp1252.")
    precision: Precision | None = _option(MODEL, "Weight storage; 4bit is NF4. 8bit unless given.")
    device: DeviceName | None = _option(
        MODEL, "cpu, mps, cuda, cuda:1 or cuda:0,1. Unless given: the fewest GPUs that fit."
    )
    limit: int | None = _option(
        QUESTIONS, "The sample size. Unless given: 256 generated, or all of a file.", minimum=1
    )
    seed: int = _option(QUESTIONS, "Seeds every sample, shuffle and split.", 0, minimum=0)
    rotate: bool = _option(QUESTIONS, "Ask each question in every cyclic option order.", False)
    shots: int = _option(QUESTIONS, "The number of few-shot examples.", 0, minimum=0)
    shots_from: Path | None = _option(QUESTIONS, "A file of examples, or else --seed draws them.")
    reasoning_tokens: int | None = _option(
        QUESTIONS, "Let the model reason for at most this many tokens before it answers.", minimum=1
    )
    chat: bool | None = _option(PROMPT, "Use the chat template. On if the model was tuned on one.")
    first_line: str | None = _option(PROMPT, "The line before the question. It may hold {group}.")
    question_line: str | None = _option(PROMPT, "'{question}' unless given.")
    labels: Labels | None = _option(PROMPT, "Such as QZRX, 1234 or I,II,III,IV.")
    option_line: str | None = _option(PROMPT, "'{label}) {option}' unless given.")
    answer_cue: str | None = _option(PROMPT, "'Answer: (' unless given.")
    system: str | None = _option(PROMPT, "A system message.")
    diagnose: bool = _option(RESULTS, "Also find the cause of each wrong answer.", False)
    causal: bool = _option(RESULTS, "Also run the causal tests.", False)
    causal_limit: int = _option(RESULTS, "The most questions for the causal tests.", 192, minimum=1)
    circuit: bool = _option(RESULTS, "Also find and check each format's circuit.", False)
    circuit_limit: int = _option(
        RESULTS, "The most pairs of each kind: half find a circuit, half check it.", 32, minimum=4
    )
    direction_from: Path | None = _option(
        RESULTS, "A causal run of this model on another domain, to test its answer direction here."
    )
    text: bool = _option(RESULTS, "Store the questions' text.", True)
    detail_mb: float = _option(RESULTS, "Megabytes to spend on token-level detail.", 4.0, minimum=0)
    name: str | None = _option(RESULTS, "The run's name in the dashboard.")
    out: Path = _option(RESULTS, "The output directory.", Path("results"))

    def __post_init__(self) -> None:
        if sum(getattr(self, name) is not None for name in SOURCE_OPTIONS) != 1:
            raise UserError("Give either --domain NAME, --questions FILE or --dataset OWNER/NAME.")
        if self.source and not self.domain:
            raise UserError("--source goes with --domain. For a question file, use --questions.")
        if (self.column or self.answer_is) and self.domain and not self.shots_from:
            raise UserError("--column and --answer-is go with --questions or --dataset.")
        if not self.questions and (self.sheet or (self.encoding and not self.shots_from)):
            raise UserError("--sheet and --encoding go with --questions.")
        if self.shots_from and not self.shots:
            raise UserError("--shots-from needs a number of examples, as in --shots 5.")
        for name, option in OPTIONS.items():
            value, minimum = getattr(self, name), option.metadata.get("minimum")
            if None not in (value, minimum) and not minimum <= value < math.inf:
                raise UserError(f"{format_flag(name)} must be {minimum} or more, not {value}.")

    @property
    def source_name(self) -> str:
        return self.questions.name if self.questions else str(self.dataset or self.domain)

    @property
    def title(self) -> str:
        parts = (self.adapter or self.model, self.source_name, self.precision)
        return " · ".join(filter(None, parts))

    def format_command(self, full_paths: bool = False) -> str:
        """Without `full_paths`, the command has only base names, and no `--out`."""
        words = ["mcqa-lens", "run"]
        for name, option in OPTIONS.items():
            value, flag = getattr(self, name), format_flag(name)
            if full_paths and isinstance(value, Path):
                words += [flag, str(value.expanduser().resolve())]
            elif name == "out" or value == option.default:
                continue
            elif isinstance(value, bool):
                words.append(flag if value else format_flag(f"no_{name}"))
            elif isinstance(value, Mapping):
                words += [word for pair in value.items() for word in (flag, "=".join(pair))]
            else:
                words += [flag, value.name if isinstance(value, Path) else str(value)]
        return shlex.join(words)


OPTIONS = {option.name: option for option in fields(Request)}
PROMPT_OPTIONS = [name for name, option in OPTIONS.items() if option.metadata["panel"] == PROMPT]
MEASURE_OPTIONS = [
    name
    for name, option in OPTIONS.items()
    if option.metadata["panel"] != MODEL and name not in SOURCE_OPTIONS
]


def get_value_type(option: Field[Any]) -> Any:
    """`T`, for a field of type `T` or `T | None`."""
    return (*get_args(option.type), option.type)[0]


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
