"""Which questions get a counterfactual, and the roles of their tokens."""

from itertools import groupby

import pytest

from mcqa_core.circuits.nodes import ROLES
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.model import Question
from precompute.passes.circuits.carried import Donor
from precompute.passes.circuits.sample import PairSample
from precompute.tokenizing import PromptEncoder
from tests import tiny

OPTIONS = ("cat", "old house", "dog", "ice ice ice")


@pytest.fixture(scope="module")
def encoder():
    return PromptEncoder(tiny.tokenizer(), PromptStyle().with_first_line(None), chat=True)


def lone(number, answer=0, options=OPTIONS, **more):
    return Question(
        str(number), f"{number}: Which is the cat?", options, answer, str(number), **more
    )


def test_only_an_option_of_the_same_length_is_swapped(encoder):
    questions = [lone(n) for n in range(6)] + [lone(6, answer=1)]
    questions.append(lone(7, options=("cat", "dog", "All of the above")))
    sample = PairSample.draw(questions, encoder, limit=32, seed=0)
    assert sample.available_counts == {"option swap": 6}
    assert {row["other"] for row in sample.build_rows()} == {2}
    assert [len(half) for half in sample.splits.values()] == [3, 3]


def test_roles_follow_the_prompt(encoder):
    sample = PairSample.draw([lone(n, passage="Ice.") for n in range(4)], encoder, limit=4, seed=0)
    pair = next(pair for pair in sample.pairs["0"] if pair.format == "options-first")
    tokens = zip(pair.node_roles, pair.prompt.pieces[pair.start :], strict=True)
    runs = [
        (ROLES[role], "".join(piece for _, piece in group))
        for role, group in groupby(tokens, lambda token: token[0])
    ]
    assert runs[:2] == [("words", " cat"), ("newline", "\n")]
    assert runs[5:8] == [("label", "C"), ("words", ") dog"), ("newline", "\n")]
    assert runs[-4:] == [
        ("question", "0: Which is the cat?\n"),
        ("closing", "<|end|><|start|>assistant\n"),
        ("cue", "Answer:"),
        ("last", " ("),
    ]


def test_an_unrelated_question_has_as_many_tokens_and_no_answer_among_the_options(encoder):
    words = ("cat", "dog", "ice", "house")
    questions = [
        Question(str(n), f"Which is {'the ' * (n // 4)}{word}?", (word, "old"), 0, str(n))
        for n, word in enumerate(words * 2)
    ]
    questions.append(Question("8", "Which is old?", ("old", "ice"), 0, "8"))
    questions.append(Question("9", "Which?", ("cat", "old"), 0, "9"))
    sample = PairSample.draw(questions, encoder, limit=32, seed=0)
    assert sample.available_counts["unrelated question"] == 9
    for pair in sample.list_pairs(questions):
        if pair.kind == "unrelated question":
            question, donor = pair.prompt.question, questions[int(pair.counterfactual.question.id)]
            assert pair.counterfactual.question.options == question.options
            assert len(donor.text.split()) == len(question.text.split())
            assert donor.options[donor.answer] not in question.options
            assert "question" not in pair.role_indices


@pytest.mark.parametrize("seed", range(20))
def test_a_donors_words_position_and_label_point_to_different_answers(seed):
    crossed = [Question(str(i), f"Which is {i}?", OPTIONS, i, "set") for i in range(4)]
    donor = Donor.draw(crossed, seed)
    position = donor.question.answer
    assert donor.outcomes == {
        donor.recipient.answer: "own",
        OPTIONS.index(donor.question.options[position]): "content",
        position: "position",
        donor.label_order[position]: "label",
    }
    assert len(donor.outcomes) == 4


def test_drawing_tokenizes_no_more_for_a_larger_run(encoder, monkeypatch):
    encode, encoded = encoder._encode_chunk, set()
    monkeypatch.setattr(
        encoder, "_encode_chunk", lambda qs, f: encoded.update(q.id for q in qs) or encode(qs, f)
    )
    monkeypatch.setattr("precompute.passes.circuits.sample._DONOR_COUNT", 8)
    options = (("cat", "dog"), ("ice", "old"))
    questions = [lone(n, options=options[n % 2]) for n in range(50, 100)]
    sample = PairSample.draw(questions, encoder, limit=4, seed=0)
    assert set(sample.pairs) <= encoded and len(encoded) == 8
    assert sample.available_counts == {"option swap": 50, "unrelated question": 50}
