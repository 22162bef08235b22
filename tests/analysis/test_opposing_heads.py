import pytest

from mcqa_core import open_run
from mcqa_core.analysis.lists import Scope
from mcqa_core.analysis.profiles import opposing_heads
from mcqa_core.catalog import SHIPPED
from tests.synthetic import synthetic_run


def test_the_most_negative_head_comes_first():
    run = open_run(next(SHIPPED.glob("smollm2-1.7b-instruct-token-match-8bit-*.duckdb")))
    means = run.head_effects("question-first").mean(axis=0)
    first = opposing_heads(run, Scope(over="all")).iloc[0]
    assert first["name"] == "L{}H{}".format(*divmod(means.argmin(), run.shape[1]))
    assert first["value"] == pytest.approx(means.min(), rel=1e-4)


def test_noise_is_not_opposition(tmp_path):
    assert opposing_heads(synthetic_run(tmp_path)).empty
