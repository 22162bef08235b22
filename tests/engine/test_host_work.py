"""The host's part in a run with a GPU's settings: how many operations, and when it waits."""

from collections import Counter
from contextlib import contextmanager

import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode

from precompute import Lens
from precompute.engine.transfer import HostTransfer
from precompute.engine.tuning import TUNING
from precompute.passes.attribution.steps import MainStep
from precompute.passes.step import Step
from tests import tiny
from tests.circuits import built
from tests.running import measure_run, read_stored_rows, set_tuning

EVERYTHING = {"diagnose": True, "causal": True, "circuit": True, "circuit_limit": 4}
BLOCKING_CALLS = {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "masked_select"} | {
    f"__{name}__" for name in ("bool", "int", "float", "index", "array")
}


class CallCounter(TorchFunctionMode):
    """Counts calls into torch by name, without attribute reads such as `shape`."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function.__name__ in ("__getitem__", "__setitem__"):
            indices = arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]
            if any(getattr(index, "dtype", None) is torch.bool for index in indices):
                self.counts["nonzero"] += 1
        if function.__name__ != "__get__":
            self.counts[function.__name__] += 1
        return function(*arguments, **keywords or {})


def wrap_launches(monkeypatch, create_context):
    """Runs every step's `launch` inside `create_context()`."""
    classes = [Step]
    for step_class in classes:
        classes += step_class.__subclasses__()
        if launch := step_class.__dict__.get("launch"):
            monkeypatch.setattr(step_class, "launch", create_context()(launch))


@pytest.fixture
def launches(monkeypatch):
    """Each launch's counts of calls."""
    counts = []

    @contextmanager
    def count_calls():
        with CallCounter() as counter:
            yield
        counts.append(counter.counts)

    monkeypatch.setitem(TUNING, "cpu", TUNING["cuda"])
    wrap_launches(monkeypatch, count_calls)
    return counts


def test_no_launch_reads_a_value_from_the_device(launches):
    Lens(tiny.random_model(), tiny.tokenizer()).measure(pd.DataFrame(built.rows(4)), **EVERYTHING)
    assert len(launches) == 16
    assert not [name for counts in launches for name in counts if name in BLOCKING_CALLS]


@pytest.mark.parametrize("family", ["qwen3_5_text", "gemma4_text"])
def test_no_launch_reads_a_value_in_a_family_whose_layers_differ(family, launches):
    lens = Lens(tiny.random_model(family, enable_moe_block=False), tiny.tokenizer())
    lens.measure(pd.DataFrame(built.rows(2)))
    assert launches and BLOCKING_CALLS.isdisjoint(launches[0])


def test_a_source_answer_is_read_from_the_device_once_for_a_whole_data_set():
    lens = Lens(tiny.random_model(), tiny.tokenizer())
    sources = [lens.ask(f"Is it {word}?", ["cat", "dog"]) for word in ("cat", "dog")]

    def count_reads(limit):
        with CallCounter() as counter:
            lens.evaluate_intervention(
                "sums",
                lambda a: a.ablate("L1H1", to=sources).patch("L2MLP", source=sources[0]),
                limit=limit,
            )
        return counter.counts["cpu"]

    assert count_reads(4) - count_reads(16) == 3


def test_a_layer_of_the_main_pass_takes_few_calls_for_any_number_of_prompts(launches):
    for layer_count, set_count in ((4, 2), (8, 2), (4, 40), (8, 40)):
        lens = Lens(tiny.random_model(num_hidden_layers=layer_count), tiny.tokenizer())
        lens.measure(pd.DataFrame(tiny.crossed_rows(set_count)), detail_mb=0)
    shallow, deep, shallow_large, deep_large = (counts.total() for counts in launches)
    assert deep - shallow == deep_large - shallow_large
    assert (deep - shallow) / 4 < 250  # with views, and with the layer's own calls


def test_a_busy_device_is_awaited_once_a_batch_after_the_next_launch(
    llama, crossed_file, tmp_path, monkeypatch
):
    set_tuning(monkeypatch, batch_tokens=300)
    expected, _ = measure_run(llama, crossed_file, tmp_path / "serial", **EVERYTHING)
    events, launch, wait = [], MainStep.launch, HostTransfer.wait
    monkeypatch.setattr(HostTransfer, "is_complete", False)
    monkeypatch.setattr(HostTransfer, "wait", lambda self: events.append("wait") or wait(self))
    monkeypatch.setattr(MainStep, "launch", lambda self: events.append("launch") or launch(self))
    measure_run(llama, crossed_file, tmp_path)
    assert events == ["launch", "launch", "wait", "launch", "wait", "wait"]
    actual, _ = measure_run(llama, crossed_file, tmp_path, **EVERYTHING)
    assert read_stored_rows(actual.path) == read_stored_rows(expected.path)
