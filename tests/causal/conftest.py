import pytest

from tests import tiny
from tests.causal.redo import Study

FORCED_SITES = {"llama": None, "mistral": "both", "gemma2": "word"}
"""Mistral has a sliding window. Gemma 2 has one too, with soft caps and norms after each branch."""


@pytest.fixture(scope="package", params=FORCED_SITES)
def study(request, crossed_file, tmp_path_factory):
    def forced(marks, _):
        return [m for m in marks if m.location.site == FORCED_SITES[request.param]][1]

    folder = tiny.save(tiny.random_model(request.param), tmp_path_factory.mktemp("model"))
    with pytest.MonkeyPatch.context() as patch:
        if FORCED_SITES[request.param]:
            patch.setattr("precompute.passes.causal.scan.select_direction", forced)
        return Study(folder, crossed_file, tmp_path_factory.mktemp("results"))
