"""A caller can neither change what a run says, nor be answered for a wrong question."""

import gc
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mcqa_core import open_run
from mcqa_core.analysis.accuracy import accuracy
from mcqa_core.analysis.attention import classify_heads, read_attention
from mcqa_core.analysis.averages import compute_mean_effects, select_questions
from mcqa_core.analysis.lists import Scope, head_lists
from mcqa_core.catalog import read_catalog
from mcqa_core.errors import UserError
from tests.synthetic import synthetic_run

F = "options-first"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return synthetic_run(tmp_path_factory.mktemp("run"), groups=("easy", "hard"))


def test_effects_can_be_centred_in_place(run):
    before = run.top_heads(F)
    effects = run.head_effects(F)
    effects -= effects.mean(0)
    assert np.abs(effects.mean(0)).max() < 1e-5
    assert run.head_effects(F).mean(0).max() == pytest.approx(before["effect"][0], rel=0.02)


def spoil(value):
    """Change in place all that can be reached."""
    if isinstance(value, pd.DataFrame):
        for cell in value.to_numpy().flat:
            with suppress(ValueError):  # the arrays in cells are read-only
                spoil(cell)
        value.iloc[0, 0] = value.iloc[-1, 0]
        value.pop(value.columns[0])
    elif isinstance(value, np.ndarray):
        value[...] = np.zeros_like(value)
    elif isinstance(value, list | dict):
        value.clear()
    else:
        for part in getattr(value, "__dict__", {}).values():
            spoil(part)


@pytest.mark.parametrize(
    "read",
    [
        lambda run: run.questions(),
        lambda run: run.prompts(),
        lambda run: run.mlp_effects(F),
        lambda run: compute_mean_effects(run, F),
        lambda run: select_questions(run, F, "both"),
        lambda run: run.get_group_mask("easy"),
        lambda run: classify_heads(run, F),
        lambda run: read_attention(run, F).means,
        lambda run: run.detailed_heads(),
        lambda run: run.detailed_questions(),
        lambda run: run.list_groups(),
        accuracy,
    ],
)
def test_no_caller_changes_what_the_next_is_told(run, read):
    before = repr(read(run))
    spoil(mine := read(run))
    assert repr(mine) != before
    assert repr(read(run)) == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.top_heads(F, group="typo"), "'easy', 'hard', not 'typo'"),
        (lambda run: run.top_heads(F, group=["easy"]), "group must be"),
        (lambda run: run.top_heads(F, over="right"), "'correct'.* not 'right'"),
        (lambda run: run.top_heads(F, p=80), "p must be"),
        (lambda run: run.top_heads(F, p="0.8"), "p must be"),
        (lambda run: run.top_heads("options first"), "format must be"),
        (lambda run: run.head_effects([F]), "format must be"),
        (lambda run: run.mlp_effects("options-only"), "format must be"),
        (lambda run: run.tag_attention(None), "format must be"),
        (lambda run: run.logit_lens("both"), "format must be"),
        (lambda run: run.prompt_effects("typo", F), "no question 'typo'"),
        (lambda run: run.token_detail("typo", F, 0, 0), "no question 'typo'"),
        (lambda run: run.token_detail("q0", F, 8, 0), "layer must be 0 to 7, not 8"),
        (lambda run: run.token_detail("q0", F, 0, "H1"), "head must be 0 to 5"),
        (lambda run: run.save(None), "A path must be"),
        (lambda run: head_lists(run, Scope(group="typo")), "group must be"),
        (lambda run: accuracy(run, "typo"), "group must be"),
        (lambda run: open_run(3), "A path must be"),
        (lambda run: open_run(run.path.parent), "no results file"),
        (lambda run: open_run("~nobody-at-all/a.duckdb"), "no results file"),
        (lambda run: read_catalog([run]), "A path must be"),
    ],
)
def test_a_bad_argument_is_named(run, call, message):
    with pytest.raises(UserError, match=message):
        call(run)


def test_a_catalog_takes_paths_in_any_form(run):
    directory = run.path.parent
    for locations in (
        [str(directory)],
        str(directory),
        directory,
        directory.glob("*.duckdb"),
        (str(run.path),),
    ):
        assert list(read_catalog(locations).entries) == [run.record.id]


def test_a_run_that_is_let_go_is_freed_at_once(run):
    other = open_run(run.path)
    other.top_heads(F)
    alive = weakref.ref(other)
    gc.disable()
    try:
        del other
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads as on Linux")
def test_an_open_file_starts_no_threads(run):
    before = set(Path("/proc/self/task").iterdir())
    others = [open_run(run.path) for _ in range(4)]
    assert len(set(Path("/proc/self/task").iterdir()) - before) < len(others)
