"""Load a request's questions, with their few-shot examples and rotations."""

from functools import partial
from typing import Any

import pandas as pd
from transformers import PreTrainedTokenizerBase

from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions import asking
from mcqa_core.questions.domains import DOMAINS, Generated, load_domain
from mcqa_core.questions.files import load_file, load_frame, load_hub
from mcqa_core.questions.generation import OPTION_COUNT
from mcqa_core.questions.model import Dataset
from precompute.jobs.request import Request
from precompute.tokenizing import select_single_tokens


def read_questions(
    request: Request,
    tokenizer: PreTrainedTokenizerBase,
    style: PromptStyle,
    frame: pd.DataFrame | None,
) -> Dataset:
    """`frame` replaces the file `request.questions`."""
    path, seed = request.questions, request.seed
    options: dict[str, Any] = {"columns": request.column or {}, "answer_is": request.answer_is}
    if request.dataset:
        load = partial(load_hub, request.dataset, **options)
    elif frame is not None:
        load = partial(load_frame, frame, name=request.source_name, **options)
    elif path:
        load = partial(load_file, path, sheet=request.sheet, encoding=request.encoding, **options)
    else:
        domain, select = str(request.domain), partial(select_single_tokens, tokenizer)
        load = partial(load_domain, domain, source=request.source, select_single_tokens=select)

    def apply_style(dataset: Dataset) -> Dataset:
        dataset = asking.filter_relabelable(dataset, style.labels)
        return asking.with_groups(dataset) if style.names_group else dataset

    dataset = apply_style(load(limit=request.limit, seed=seed))
    if examples_path := request.shots_from:
        encoding = request.encoding if not path or path.suffix == examples_path.suffix else None
        examples = load_file(examples_path, limit=None, seed=seed, encoding=encoding, **options)
        dataset = asking.with_given_examples(dataset, apply_style(examples), request.shots)
    elif request.shots:
        if request.domain and isinstance(DOMAINS[request.domain].origin, Generated):
            pool = load(limit=len(dataset.questions) + OPTION_COUNT * request.shots, seed=seed)
        else:
            pool = load(limit=None, seed=seed) if request.limit else dataset
        dataset = asking.with_drawn_examples(
            dataset, apply_style(pool).questions, request.shots, seed, by_group=style.names_group
        )
    return asking.rotated(dataset) if request.rotate else dataset
