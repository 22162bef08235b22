"""The passes that follow the main pass, and can be added to a finished run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mcqa_core.circuits.frames import LEARNED_INPUTS
from mcqa_core.questions.model import Question
from mcqa_core.store.record import ModelRecord, RunRecord
from precompute.jobs.request import Request
from precompute.passes.causal.plan import TESTS_VERSION, run_causal_tests
from precompute.passes.causal.transfer import StoredDirection, run_transfer_test
from precompute.passes.circuits.plan import find_circuits
from precompute.passes.circuits.sample import PairSample
from precompute.passes.diagnosis.plan import run_diagnosis
from precompute.passes.sampling import DataSplit
from precompute.passes.step import PassContext, PassResult
from precompute.tokenizing import PromptEncoder

type PassFunction = Callable[[PassContext], PassResult]
type Plan = tuple[PassFunction, dict[str, str]]
"""A pass, and what it depends on apart from the run's settings. Other inputs rerun it."""


class PlanContext(NamedTuple):
    request: Request
    questions: tuple[Question, ...]
    encoder: PromptEncoder
    model: ModelRecord


@dataclass(frozen=True)
class AddedPass:
    name: str
    """Its field in `RunRecord`."""
    options: tuple[str, ...]
    """Any of these fields of `Request` enables it. The first is a flag, or the input `file`."""
    limit_option: str | None
    """None if it takes every question."""
    create_plan: Callable[[PlanContext, int], Plan]
    """Gets the limit. It runs before the model is loaded, so it should reject bad input."""


def _plan_causal_tests(context: PlanContext, limit: int) -> Plan:
    split = DataSplit.draw(context.questions, limit, context.request.seed)
    return partial(run_causal_tests, split), {"version": TESTS_VERSION}


def _plan_transfer_test(context: PlanContext, limit: int) -> Plan:
    path = context.request.direction_from
    assert path
    stored = StoredDirection.read(path, context.model)
    split = DataSplit.draw(context.questions, limit, context.request.seed)
    inputs = {"file": path.name, "direction": stored.digest}
    return partial(run_transfer_test, split, stored), inputs


def _plan_circuits(context: PlanContext, limit: int) -> Plan:
    sample = PairSample.draw(context.questions, context.encoder, limit, context.request.seed)
    return partial(find_circuits, sample), LEARNED_INPUTS


def _plan_diagnosis(context: PlanContext, _limit: int) -> Plan:
    return partial(run_diagnosis, context.questions), {}


ADDED_PASSES = (
    AddedPass("causal", ("causal", "direction_from"), "causal_limit", _plan_causal_tests),
    AddedPass("transfer", ("direction_from",), "causal_limit", _plan_transfer_test),
    AddedPass("circuit", ("circuit",), "circuit_limit", _plan_circuits),
    AddedPass("diagnosis", ("diagnose",), None, _plan_diagnosis),
)


class PlannedPass(NamedTuple):
    name: str
    limit: int
    run: PassFunction
    inputs: dict[str, str]

    def is_done_in(self, record: RunRecord) -> bool:
        entry = getattr(record, self.name)
        return bool(entry and entry.limit >= self.limit and entry.inputs == self.inputs)


def list_enabled_passes(request: Request) -> list[AddedPass]:
    return [item for item in ADDED_PASSES if any(getattr(request, name) for name in item.options)]


def plan_added_passes(context: PlanContext) -> Iterator[PlannedPass]:
    for added_pass in list_enabled_passes(context.request):
        option = added_pass.limit_option
        limit = getattr(context.request, option) if option else len(context.questions)
        yield PlannedPass(added_pass.name, limit, *added_pass.create_plan(context, limit))


def get_recorded_options(record: RunRecord) -> dict[str, Any]:
    """The options that enable every pass in `record`, whichever command added it."""
    options: dict[str, Any] = {}
    for added_pass in ADDED_PASSES:
        if entry := getattr(record, added_pass.name):
            file_name = entry.inputs.get("file")
            options[added_pass.options[0]] = Path(file_name) if file_name else True
            if added_pass.limit_option:
                options.setdefault(added_pass.limit_option, entry.limit)
    return options
