"""Seeded results files with a planted answer, for tests and benchmarks only.

At p = 0.8 each format's list holds the `shared` planted heads and then one head of its own, so the
Jaccard overlap is shared / (shared + 2). Their types cycle through `TYPES`.
"""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from mcqa_core import open_run
from mcqa_core.prompts.formats import COMPARED_FORMATS, FORMATS
from mcqa_core.prompts.layout import Frame, lay_out
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.prompts.tags import ALL_TOKENS, compute_tag_codes, get_tags
from mcqa_core.questions.model import Question
from mcqa_core.store.record import DatasetRecord, ModelRecord, RunRecord, Settings
from mcqa_core.store.schema import MAIN_TABLES
from mcqa_core.store.writer import write_run
from tests.circuits.planted import Circuit, circuit_tables

TYPES = ("late", "correct-newline", "correct-label", "single-answer", "constant")


@dataclass(frozen=True)
class Plan:
    model: str = "lab/toy"
    domain: str = "token-match"
    precision: str = "8bit"
    quantization: str | None = None
    name: str | None = None
    layers: int = 8
    heads: int = 6
    questions: int = 64
    options: tuple[int, ...] = (4,)
    """The option sets take these sizes in turn."""
    crossed: bool = True
    rotated: bool = False
    """Each option set stands for the rotations of one item."""
    labels: str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    accuracy: tuple[float, float] = (1.0, 0.9375)
    """Met exactly: the last questions are the wrong ones."""
    always: int | None = None
    """The option that is answered whatever the question."""
    decides: tuple[int, int] | None = (2, 4)
    """Where each format's logit lens turns from the last option to the model's answer."""
    key: tuple[int, ...] = ()
    """Without `crossed`, the answers take these values in turn."""
    knows: float = 0.0
    """What the right label gains in the compared formats' logits. The answer leads by 3."""
    pusher: int | None = None
    """The flat index of a head that always pushes the fourth of four labels, and does no more."""
    shared: int = 5
    shift: int = 0
    """Runs of one shape have `shared - shift` of their shared heads in common."""
    groups: tuple[str, ...] = ()
    word: str = "word"
    has_text: bool = True
    detailed: int = 16
    notes: tuple[str, ...] = ()
    circuit: Circuit | None = None
    seed: int = 0
    digest: str | None = None
    """Runs that share one seem to have asked the same questions."""

    @property
    def style(self):
        return PromptStyle(labels=self.labels).with_first_line(None)

    def planted(self, format):
        """The flat index of each head in the format's top-0.8 list, in order."""
        order = np.random.default_rng(0).permutation(self.layers * self.heads)[self.shift :]
        return [*order[: self.shared], order[self.shared + COMPARED_FORMATS.index(format)]]

    def names(self, format):
        return [f"L{flat // self.heads}H{flat % self.heads}" for flat in self.planted(format)]


def synthetic_run(folder, **plan):
    return open_run(write_synthetic(folder, **plan))


def write_checkpoints(folder):
    """Three runs of a model that learns the task. The last has the usual planted heads."""
    steps = {5: ((0.25, 0.25), 12), 20: ((0.75, 0.5), 1), 100: ((1, 0.75), 0)}
    return [
        write_synthetic(folder, model=f"step-{step}", accuracy=scores, shift=shift, digest="same")
        for step, (scores, shift) in steps.items()
    ]


def write_synthetic(folder, **fields):
    """Write a run into `folder`, and return its path. The fields are those of `Plan`."""
    plan = Plan(**fields)
    rng = np.random.default_rng(plan.seed)
    questions = _questions(plan)
    tables = {name: [] for name in ("prompts", "effects", "logit_lens", "tag_attention")}
    tables |= {"tokens": [], "token_detail": [], "questions": [_question_table(plan, questions)]}
    for format in FORMATS:
        predicted = _predictions(plan, questions, format)
        tables["prompts"].append(_prompt_table(plan, questions, format, predicted))
        if format in COMPARED_FORMATS:
            tables["effects"].append(_effect_table(plan, questions, format, rng))
            if plan.decides:
                tables["logit_lens"].append(_lens_table(plan, questions, format, predicted))
            tables["tag_attention"] += _attention_tables(plan, questions, format, predicted)
            for question in questions[: plan.detailed]:
                tokens, detail = _detail_tables(plan, question, format)
                tables["tokens"].append(tokens)
                tables["token_detail"].append(detail)
    record = _record(plan)
    path = Path(folder) / f"{record.id}.duckdb"
    path.parent.mkdir(parents=True, exist_ok=True)
    whole = {t: [pa.concat_tables(tables[t.name])] for t in MAIN_TABLES if tables.get(t.name)}
    if plan.circuit:
        whole |= circuit_tables(plan.circuit, questions, (plan.layers, plan.heads))
    write_run(path, record, whole)
    return path


def _questions(plan):
    questions, index = [], 0
    while len(questions) < plan.questions:
        size = plan.options[index % len(plan.options)]
        options = tuple(f"{plan.word} {index}{chr(97 + option)}" for option in range(size))
        group = plan.groups[index % len(plan.groups)] if plan.groups else None
        one = plan.key[index % len(plan.key)] if plan.key else index // len(plan.options) % size
        for answer in range(size) if plan.crossed else [one]:
            text = f"Which option is {options[answer]}?"
            questions.append(
                Question(f"q{len(questions)}", text, options, answer, f"s{index}", group)
            )
        index += 1
    return questions[: plan.questions]


def _predictions(plan, questions, format):
    if plan.always is not None or format not in COMPARED_FORMATS:
        return [plan.always or 0] * len(questions)
    right = round(plan.accuracy[COMPARED_FORMATS.index(format)] * len(questions))
    return [(q.answer + (row >= right)) % len(q.options) for row, q in enumerate(questions)]


def _question_table(plan, questions):
    return pa.Table.from_pylist(
        [
            {"question_id": q.id, "set_id": q.set_id, "group_name": q.group, "answer": q.answer}
            | {"n_options": len(q.options), "item_id": q.set_id if plan.rotated else None}
            | ({"question": q.text, "options": q.options} if plan.has_text else {})
            for q in questions
        ]
    )


def _prompt_table(plan, questions, format, predicted):
    style, rows = plan.style, []
    for question, choice in zip(questions, predicted, strict=True):
        text = "".join(part.text for part in lay_out(question, [format], style, Frame())[0])
        logits = [3.0 * (option == choice) for option in range(len(question.options))]
        logits[question.answer] += plan.knows * (format in COMPARED_FORMATS)
        rows.append(
            {"question_id": question.id, "format": format, "predicted": choice, "logits": logits}
            | {"label_probability": 0.9, "text": text if plan.has_text else None}
        )
    return pa.Table.from_pylist(rows)


def _lens_table(plan, questions, format, predicted):
    late = np.arange(plan.layers) >= plan.decides[COMPARED_FORMATS.index(format)]
    logits = [
        (3 * np.eye(len(question.options))[np.where(late, choice, -1)]).ravel()
        for question, choice in zip(questions, predicted, strict=True)
    ]
    ids = [question.id for question in questions]
    return pa.table({"question_id": ids, "format": [format] * len(ids), "logits": logits})


def _effect_table(plan, questions, format, rng):
    strengths = np.append(np.geomspace(3, 1.3, plan.shared), 1.0)
    # The other heads add just enough for 0.8 of the total to fall midway through the last one.
    rest = (strengths.sum() - 0.5) / 0.8 - strengths.sum()
    means = np.random.default_rng(1).uniform(-0.5, 1, plan.layers * plan.heads) ** 3
    means[plan.planted(format)] = 0
    means *= rest / means.clip(0).sum()
    means[plan.planted(format)] = strengths
    noise = rng.standard_normal((len(questions), len(means)), dtype=np.float32)
    heads = means.astype(np.float32) * (1 + 0.1 * noise)
    if plan.pusher is not None:
        heads[:, plan.pusher] = [30.0 if q.answer == 3 else -10.0 for q in questions]
    mlps = rng.normal(np.linspace(0, 0.3, plan.layers), 0.05, (len(questions), plan.layers))
    remainder = np.full(len(questions), 0.01)
    return pa.table(
        {
            "question_id": [question.id for question in questions],
            "format": [format] * len(questions),
            "centred_logit": heads.sum(axis=1) + mlps.sum(axis=1) + remainder,
            "heads": _lists(heads),
            "mlps": _lists(mlps),
            "embedding": 0 * remainder,
            "biases": 0 * remainder,
            "remainder": remainder,
        }
    )


def _attend(plan, question, format):
    """A prompt's pieces and tags, and every head's attention to them as [head, token]."""
    (parts,) = lay_out(question, [format], plan.style, Frame())
    pieces = list(re.finditer(r" ?\w+| ?[^\w\s]|\s", "".join(part.text for part in parts)))
    codes = compute_tag_codes([parts], np.array([piece.span() for piece in pieces]), [len(pieces)])
    tags = [get_tags(code, plan.style.labels, question.answer) for code in codes.tolist()]
    rng = np.random.default_rng(question.answer)
    attention = rng.uniform(0, 0.1, (plan.layers * plan.heads, len(tags)))
    peaks = (
        "answer:2",
        "newline:correct",
        "label:correct",
        f"label:{plan.labels[0]}",
        "preamble:1",
    )
    for rank, head in enumerate(plan.planted(format)):
        attention[head, [peaks[rank % len(peaks)] in token for token in tags]] = 1
    return [piece.group() for piece in pieces], tags, attention


def _attention_tables(plan, questions, format, predicted):
    cells = {}
    for question, choice in zip(questions, predicted, strict=True):
        if choice == question.answer:
            cells.setdefault(question.answer, []).append(question)
    for answer, members in cells.items():
        _, tags, attention = _attend(plan, members[0], format)
        names = [*sorted({tag for token in tags for tag in token}), ALL_TOKENS]
        has = np.array([[name in (*token, ALL_TOKENS) for token in tags] for name in names])
        totals = has @ attention.T
        cell = {"format": format, "answer": answer, "prompts": len(members)}
        yield pa.table(
            {column: [value] * len(names) for column, value in cell.items()}
            | {"tag": names, "total": _lists(totals)}
            | {"mean": _lists(totals / has.sum(axis=1, keepdims=True))}
        )


def _detail_tables(plan, question, format):
    pieces, tags, attention = _attend(plan, question, format)
    prompt = {"question_id": question.id, "format": format}
    tokens = prompt | {"tags": tags} | ({"pieces": pieces} if plan.has_text else {})
    detail = [
        prompt
        | {"layer": head // plan.heads, "head": head % plan.heads}
        | {"attention": attention[head], "effect": attention[head] - 0.07}
        for head in sorted({head for name in COMPARED_FORMATS for head in plan.planted(name)})
    ]
    return pa.Table.from_pylist([tokens]), pa.Table.from_pylist(detail)


def _lists(array):
    return pa.FixedSizeListArray.from_arrays(array.astype(np.float32).ravel(), array.shape[1])


def _record(plan):
    digest = hashlib.sha256(repr(plan).encode()).hexdigest()[:12]
    return RunRecord(
        id=digest,
        name=plan.name or f"{plan.model.split('/')[-1]} · {plan.domain} · {plan.precision}",
        created=datetime(2026, 1, 1, tzinfo=UTC),
        command=f"mcqa-lens run --model {plan.model} --domain {plan.domain}",
        device="none (synthetic)",
        seconds=1.0,
        notes=plan.notes,
        circuit=plan.circuit and plan.circuit.record,
        settings=Settings(
            model=ModelRecord(
                name=plan.model, revision="0", family="llama", layers=plan.layers, heads=plan.heads
            ),
            dataset=DatasetRecord(
                name=plan.domain, digest=plan.digest or digest, questions=plan.questions
            ),
            prompt=plan.style,
            chat=False,
            precision=plan.precision,
            quantization=plan.quantization,
            arithmetic="fp32",
            device_type="cpu",
            seed=plan.seed,
            has_text=plan.has_text,
            detail_megabytes=1,
            packages={"torch": "0"},
        ),
    )
