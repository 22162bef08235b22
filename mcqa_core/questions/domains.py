"""The built-in domains: what each is called, where its questions come from, and its caveats."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from mcqa_core.errors import UserError
from mcqa_core.questions import arithmetic, context, hub, negation, words
from mcqa_core.questions.files import read_questions
from mcqa_core.questions.model import Dataset, Question
from mcqa_core.questions.sampling import sample_sets, shortfall_notes, take_sets
from mcqa_core.questions.vocab import read_vocab

DEFAULT_GENERATED = 256
DEFINITION_FIRST_LINE = "Select the word that most closely matches the definition."


@dataclass(frozen=True)
class Generated:
    """Questions made on the spot. `sets` yields whole option sets in a seeded order."""

    sets: Callable[[random.Random, words.WordFilter], Iterable[list[Question]]]


@dataclass(frozen=True)
class Published:
    """Questions from a public data set. `read` takes its file and a seed."""

    file: hub.HubFile
    read: Callable[[Path, int], Dataset]


@dataclass(frozen=True)
class Domain:
    summary: str
    origin: Generated | Published
    first_line: str | None = None
    notes: tuple[str, ...] = ()


DOMAINS: dict[str, Domain] = {
    "token-match": Domain(
        "Find a quoted word among four single-token words.", Generated(words.token_match)
    ),
    "addition": Domain(
        "Add two digits, with the post's distractors.",
        Generated(lambda rng, _: arithmetic.addition(rng)),
        notes=(
            "Under the post's rule the answer is always the second smallest option, so a model "
            "can score without the question. The sums domain has no such shortcut.",
        ),
    ),
    "vocab": Domain(
        "Match a TOEFL word to its definition.",
        Published(hub.TOEFL, read_vocab),
        first_line=DEFINITION_FIRST_LINE,
        notes=("The TOEFL word list is by WordLevel (https://wordlevel.net), MIT licence.",),
    ),
    "arc-easy": Domain(
        "Grade-school science questions.",
        Published(hub.ARC_EASY, lambda path, _: read_questions(path)),
        notes=("ARC-Easy is by Clark et al. 2018 (AI2), CC BY-SA 4.0.",),
    ),
    "definitions": Domain(
        "Match an everyday word to its definition.",
        Generated(lambda rng, _: words.definitions(rng)),
        first_line=DEFINITION_FIRST_LINE,
        notes=("The words and their definitions are model-written.",),
    ),
    "sums": Domain(
        "Add two digits, with options that give nothing away.",
        Generated(lambda rng, _: arithmetic.sums(rng)),
    ),
    "rock-paper-scissors": Domain(
        "Say which of two hands wins, or loses.",
        Generated(lambda rng, _: context.rock_paper_scissors(rng)),
        notes=("There are two options, so chance is 50%.",),
    ),
    "late-detail": Domain(
        "Pick an option by a fact that comes after the options.",
        Generated(lambda rng, _: context.late_detail(rng)),
        notes=("The fact that decides the answer follows the options in both formats.",),
    ),
    "negation": Domain(
        "Say which option is in a category, and which is NOT.",
        Generated(lambda rng, _: negation.generate_negation_sets(rng)),
        notes=(
            "In the group of four options, the answer is always the odd one out, so compare it "
            "with the options-only control. With two options, chance is 50%.",
            "The words and their categories are model-written.",
        ),
    ),
    "line-label": Domain(
        "Give the label of the first, second, third or fourth option.",
        Generated(lambda rng, _: words.line_label(rng)),
        notes=("This is a control: it needs a label as output, and no judging of options.",),
    ),
}


def load_domain(
    name: str,
    *,
    limit: int | None,
    seed: int,
    source: Path | None = None,
    select_single_tokens: words.WordFilter,
) -> Dataset:
    """The questions of a built-in domain, in whole option sets of at most `limit` questions.

    `source` is a local copy of a published domain's file, to read instead of the Hub's.
    """
    if name not in DOMAINS:
        raise UserError(f"There is no domain '{name}'. Choose from: {', '.join(DOMAINS)}.")
    domain = DOMAINS[name]
    notes = domain.notes
    if isinstance(domain.origin, Published):
        whole = domain.origin.read(source or domain.origin.file.fetch(), seed)
        questions = sample_sets(whole.questions, limit, seed)
        notes += whole.notes
    elif source is None:
        sets = domain.origin.sets(random.Random(seed), select_single_tokens)
        questions = take_sets(sets, DEFAULT_GENERATED if limit is None else limit)
    else:
        raise UserError(
            f"The {name} domain is generated and reads no file. Leave out --source, or pass "
            "your own questions with --questions FILE."
        )
    notes += shortfall_notes(len(questions), limit)
    return Dataset(name, questions, domain.first_line, notes)
