"""A bias for one label must not pass as a result."""

import numpy as np
import pytest

from mcqa_core.analysis.accuracy import (
    accuracy,
    assess_competence,
    balanced_accuracy,
    compute_baselines,
    find_guessed_formats,
    label_recall,
    list_answered_formats,
)
from mcqa_core.analysis.averages import compute_mean_effects
from mcqa_core.analysis.balance import compute_balanced_weights
from mcqa_core.analysis.label_bias import (
    AS_ANSWERED,
    BALANCED,
    KEY,
    WITHOUT_PRIOR,
    accuracy_without_bias,
    label_shares,
)
from mcqa_core.analysis.lists import Scope, compare_formats, head_lists
from mcqa_core.analysis.overlap import RELIABILITY, format_overlap, overlap_benchmarks
from mcqa_core.analysis.profiles import summarize_head
from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.prompts.formats import COMPARED_FORMATS, OPTIONS_FIRST, QUESTION_FIRST
from mcqa_core.reports.accuracy import describe_chance, describe_label_bias
from mcqa_core.reports.export import export_html
from mcqa_core.reports.overlap import describe_overlap
from precompute.jobs.summary import print_summary
from tests.synthetic import Plan, synthetic_run

# D is right in 26 of 48 rows. Those come first, so they are the first to be answered rightly.
LOPSIDED = {"questions": 48, "crossed": False, "key": (3,) * 26 + (0, 1, 2) * 8, "detailed": 0}


def shipped(name):
    entries = read_catalog([SHIPPED]).entries.values()
    return next(entry.open() for entry in entries if entry.record.name == name)


def label_weights(counts):
    answers = np.repeat(np.arange(4), counts)
    return np.bincount(answers, compute_balanced_weights(answers, np.full(len(answers), 4)))


@pytest.mark.parametrize("counts", [(8, 8, 8, 8), (7, 7, 8, 26), (1, 2, 2, 7), (5, 20, 75, 900)])
def test_each_right_label_weighs_the_same(counts):
    assert label_weights(counts) == pytest.approx([0.25] * 4)


def test_a_label_that_is_right_once_in_hundreds_does_not_dominate():
    assert label_weights((100, 100, 100, 1)) == pytest.approx(np.array([5, 5, 5, 1]) / 16)


def test_a_few_questions_with_another_number_of_options_stay_few():
    weights = compute_balanced_weights([*"ABCD" * 60, "E"], [4] * 240 + [5])
    assert weights == pytest.approx(np.full(241, 1 / 241))


def test_many_samples_are_each_balanced_as_if_alone():
    random = np.random.default_rng(0)
    options = random.choice([2, 4, 5], 60)
    answers, counts = random.integers(options), random.integers(3, size=(5, 60))
    for drawn, weights in zip(
        counts, compute_balanced_weights(answers, options, counts), strict=True
    ):
        rows = np.repeat(np.arange(60), drawn)
        alone = compute_balanced_weights(answers[rows], options[rows])
        assert weights == pytest.approx(np.bincount(rows, alone, minlength=60))


def test_a_head_that_always_pushes_one_label_cancels_out(tmp_path):
    run = synthetic_run(tmp_path, **LOPSIDED, pusher=0)
    assert compute_mean_effects(run, QUESTION_FIRST, "all")[0, 0] == pytest.approx(
        (26 * 30 - 220) / 48
    )
    assert head_lists(run, Scope(over="correct"))["name"][0] == "L0H0"
    assert list(summarize_head(run, "L0H0")["value"]) == pytest.approx([0, 0], abs=1e-9)
    assert list(head_lists(run)["name"][:6]) == Plan().names(QUESTION_FIRST)
    # Each half of the questions is balanced anew, so the head does not come back there.
    assert overlap_benchmarks(run).set_index("comparison")["value"][RELIABILITY] > 0.9


def test_a_lopsided_key_does_not_lift_a_guesser_above_chance(tmp_path):
    run = synthetic_run(tmp_path, **LOPSIDED, accuracy=(27 / 48, 27 / 48))
    plain, balanced = accuracy(run).iloc[0], balanced_accuracy(run).iloc[0]
    assert plain["low"] > plain["chance"]
    recalls = label_recall(run).query("format == @QUESTION_FIRST")["value"]
    assert balanced["value"] == pytest.approx(recalls.mean()) == pytest.approx((1 + 1 / 8) / 4)
    assert tuple(find_guessed_formats(run)) == COMPARED_FORMATS
    assert not assess_competence(run, QUESTION_FIRST).is_sufficient
    marks = compute_baselines(run, None, 0.9)
    assert marks == pytest.approx({"chance": 0.25, "always D": 26 / 48, "threshold": 0.9})
    assert describe_chance(run) == "Chance is 25%, and always answering D scores 54.2%."


def test_chance_is_what_a_bias_scores_where_the_key_leaves_labels_out(tmp_path):
    run = synthetic_run(tmp_path, crossed=False, key=(0, 1), accuracy=(0.55, 1), detailed=0)
    assert balanced_accuracy(run)["chance"][0] == pytest.approx(0.5)
    assert list_answered_formats(run) == (OPTIONS_FIRST,)


def test_the_135m_models_overlap_came_from_its_bias():
    run = shipped("SmolLM2-135M-Instruct · token-match · 8bit")
    assert format_overlap(run, Scope(over="correct")).value > 0.7
    assert format_overlap(run).value < 0.2


@pytest.mark.parametrize("over", ["balanced", "correct"])
def test_an_overlap_is_that_of_the_lists_beside_it(over):
    run, scope = shipped("SmolLM2-1.7B-Instruct · line-label · 8bit"), Scope(over=over)
    actual = compare_formats(head_lists(run, scope))
    assert format_overlap(run, scope).value == actual.jaccard == actual.shared / actual.either


def test_the_overlap_sentence_prints_the_figure_that_it_tests():
    run, scope = shipped("SmolLM2-1.7B-Instruct · arc-easy · 8bit"), Scope(over="correct")
    ceiling, on_halves, _ = overlap_benchmarks(run, None, scope)["value"]
    assert f"{on_halves:.2f}, not clearly below the {ceiling:.2f}" in (
        describe_overlap(run, None, scope)
    )
    assert on_halves < ceiling


def test_the_terminal_and_the_export_show_the_heads_of_the_format_that_works(tmp_path, capsys):
    run = synthetic_run(tmp_path, accuracy=(1, 0.25), detailed=0)
    print_summary(run)
    for shown in (capsys.readouterr().out, export_html([run.path])):
        assert Plan().names(QUESTION_FIRST)[-1] in shown
        assert Plan().names(OPTIONS_FIRST)[-1] not in shown


def test_removing_the_label_prior_uncovers_what_a_biased_model_knows(tmp_path):
    run = synthetic_run(tmp_path, **LOPSIDED, always=3, knows=1)
    scores = accuracy_without_bias(run).query("format == @QUESTION_FIRST")
    assert dict(zip(scores["measure"], scores["value"], strict=True)) == pytest.approx(
        {AS_ANSWERED: 26 / 48, BALANCED: 0.25, WITHOUT_PRIOR: 1}
    )
    shares = label_shares(run).set_index(["source", "label"])["value"]
    assert list(shares[KEY] * 48) == pytest.approx([8, 7, 7, 26])
    assert list(shares[QUESTION_FIRST]) == [0, 0, 0, 1]
    assert (
        "D in 100% of the questions, and the key in 54.2%; removing its label prior moves "
        "accuracy by +45.8 points." in describe_label_bias(run, QUESTION_FIRST)
    )


def test_no_prior_is_removed_where_the_key_cannot_tell_it_from_knowledge(tmp_path):
    run = synthetic_run(tmp_path, crossed=False, key=(0,), detailed=0)
    assert WITHOUT_PRIOR not in set(accuracy_without_bias(run)["measure"])


def test_removing_olmos_prior_lifts_it_on_vocab():
    run = shipped("OLMo-2-0425-1B-Instruct · vocab · 8bit")
    prompts = run.prompts().query("format == @OPTIONS_FIRST")
    logits, answers = np.stack(prompts["logits"]), prompts["answer"].map("ABCD".index)
    right = [np.mean(scores.argmax(1) == answers) for scores in (logits, logits - logits.mean(0))]
    scores = accuracy_without_bias(run)
    values = scores.query("format == @OPTIONS_FIRST").set_index("measure")["value"]
    assert list(values[[AS_ANSWERED, WITHOUT_PRIOR]]) == pytest.approx(right)
    assert right[1] > right[0] + 0.1
