"""The stages of the causal tests, in order."""

from functools import partial

from mcqa_core.causal.registry import CAUSAL_TABLES, CAUSAL_TESTS
from mcqa_core.store.causal_schema import MARK, NEGATION, NEGATION_PATCHING, QUERY_KEY, STEERING
from precompute.passes.attribution.leading_heads import compute_question_weights
from precompute.passes.causal import query_key, scan
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.causal.fitting import Fit, FitStep
from precompute.passes.causal.held_out import HeldOutStep, HeldOutTests
from precompute.passes.causal.negation import run_negation_test
from precompute.passes.sampling import DataSplit
from precompute.passes.step import PassContext, PassResult
from precompute.passes.trials import TrialStep

TESTS_VERSION = "2"
"""Raise it when the trials change, so that --causal repeats them on a finished run."""


def run_causal_tests(split: DataSplit, context: PassContext) -> PassResult:
    create_fit_step = partial(FitStep, context, compute_question_weights(split.training))
    fit_stage = context.run_stage("training", "Choosing heads", split.training, create_fit_step)
    fit = Fit.from_totals(fit_stage.totals)

    locations = scan.list_locations(len(context.readout.decoder.blocks))
    candidates = [AnswerDirection.from_directions(item, fit.directions) for item in locations]
    create_scan_step = partial(TrialStep, context, partial(scan.create_trials, context, candidates))
    scan_stage = context.run_stage("scan", "Finding the direction", split.scanned, create_scan_step)
    scan_chunks = list(scan_stage.read_table(STEERING.name))
    answers = {question.id: question.answer for question in split.training}
    margins = scan.sum_margins(scan_chunks, answers, len(candidates))
    direction = scan.select_direction(candidates, margins)

    create_test_step = partial(HeldOutStep, HeldOutTests(context, split.held_out, fit, direction))
    test_stage = context.run_stage("held-out", "Causal tests", split.held_out, create_test_step)
    tables = {table: list(test_stage.read_table(table.name)) for table in CAUSAL_TABLES}
    site_directions = fit.select_directions(direction.location.site)
    negation_stage = run_negation_test(context, split, site_directions, fit.reading_heads)
    tables |= {t: list(negation_stage.read_table(t.name)) for t in (NEGATION, NEGATION_PATCHING)}
    tables[STEERING][:0] = scan_chunks
    tables[MARK] = [direction.build_table()]
    tables[QUERY_KEY] = query_key.build_margin_tables(
        test_stage.read_table(query_key.VECTORS),
        {question.id: question for question in split.held_out},
        fit.newline_heads,
    )
    skipped = {test.name: test.skip_reason for test in CAUSAL_TESTS if tables.get(test.table) == []}
    return PassResult(tables, skipped)
