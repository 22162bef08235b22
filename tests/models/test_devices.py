"""Choosing GPUs and the compute dtype, with mocks of torch's driver queries."""

import numpy as np
import pytest
import torch

from mcqa_core import open_run
from mcqa_core.errors import UserError
from precompute.jobs.loader import ModelLoader
from precompute.lens import Lens
from precompute.models import devices, loading
from precompute.models.devices import Hardware
from tests import tiny
from tests.running import create_job, measure_run

GENERATIONS = {"P100": (6, 0), "V100": (7, 0), "T4": (7, 5), "A40": (8, 6), "H100": (9, 0)}


@pytest.fixture
def mock_gpus(monkeypatch):
    """Mock GPUs by name. torch has no kernels for one that is not in `GENERATIONS`."""

    def set_gpus(*names):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda i: GENERATIONS[names[i]])
        monkeypatch.setattr(
            devices, "_find_fault", lambda i: None if names[i] in GENERATIONS else "bad"
        )

    return set_gpus


@pytest.mark.parametrize(
    ("names", "device", "gpus", "dtype"),
    [
        (["T4"], None, (0,), torch.float16),
        (["V100", "T4"], None, (0, 1), torch.float16),
        (["P100"], None, (0,), torch.float32),
        (["P100", "A40", "H100"], None, (1, 2), torch.bfloat16),
        (["too new", "A40"], "cuda", (1,), torch.bfloat16),
        (["T4", "A40"], "cuda:0,1", (0, 1), torch.float16),
    ],
)
def test_an_old_or_unusable_gpu_is_skipped(names, device, gpus, dtype, mock_gpus):
    mock_gpus(*names)
    hardware = Hardware.from_device(device)
    assert (hardware.gpus, hardware.get_compute_dtype("8bit")) == (gpus, dtype)
    assert hardware.get_compute_dtype("fp32") == torch.float32


@pytest.mark.parametrize(
    ("names", "device"), [(["too new"], None), (["too new", "A40"], "cuda:0,1")]
)
def test_an_unusable_gpu_is_refused_if_it_is_named_or_alone(names, device, mock_gpus):
    mock_gpus(*names)
    with pytest.raises(UserError, match="cannot use an NVIDIA GPU here: bad"):
        Hardware.from_device(device)


@pytest.mark.parametrize("family", ["gpt_neox", "gpt2"])
def test_families_that_are_imprecise_in_bf16_avoid_it(family, mock_gpus, crossed_file, tmp_path):
    job = create_job(
        tiny.save(tiny.random_model(family), tmp_path), crossed_file, tmp_path, precision=None
    )
    assert job.settings.arithmetic == "float32"
    mock_gpus("H100")
    assert job.checkpoint.get_compute_dtype(Hardware.from_device(None), "8bit") == torch.float16


def test_an_apple_gpu_is_used_on_request(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(UserError, match="no Apple GPU"):
        Hardware.from_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: None)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 900)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: 100)
    hardware = Hardware.from_device("mps")
    assert (hardware.device_type, hardware.get_free_bytes()) == ("mps", {"mps": 800})


def test_an_arm_cpu_computes_in_fp32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"neon": True, "bf16": True})
    assert Hardware().get_compute_dtype("8bit") == torch.float32
    assert devices.describe_device("cpu").startswith("CPU (")


@pytest.fixture
def mock_t4(monkeypatch):
    def get_compute_dtype(hardware, *_):
        return torch.float16 if hardware.allows_fp16 else torch.float32

    monkeypatch.setattr(Hardware, "get_compute_dtype", get_compute_dtype)


def save_overflowing_model(directory, word=None):
    """Save a model whose residual stream overflows fp16, on every token or on one word."""
    model = tiny.random_model()
    rows = tiny.tokenizer().encode(word, add_special_tokens=False) if word else slice(None)
    model.model.embed_tokens.weight.data[rows] *= 1e7
    return tiny.save(model, directory)


@pytest.mark.parametrize("word", [None, " river"], ids=["at-once", "in-a-question"])
def test_a_run_that_overflows_fp16_restarts_in_fp32(word, mock_t4, crossed_file, tmp_path):
    directory = save_overflowing_model(tmp_path / "model", word)
    job = create_job(directory, crossed_file, tmp_path / "out", precision="8bit")
    run = open_run(path := ModelLoader().run_job(job))
    assert (job.settings.arithmetic, run.record.settings.arithmetic) == ("float16", "float32")
    assert np.abs(run.add_up()["remainder"]).max() < 1e-4
    assert {file.name for file in path.parent.iterdir()} == {".locks", path.name}


def test_a_lens_falls_back_to_fp32_only_on_overflow(mock_t4, llama, tmp_path):
    assert Lens.load(llama, device="cpu").decoder.dtype == torch.float16
    assert Lens.load(save_overflowing_model(tmp_path), device="cpu").decoder.dtype == torch.float32


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError(), MemoryError(), RuntimeError("MPS backend out of memory")],
    ids=repr,
)
def test_running_out_of_memory_while_loading_is_explained(
    error, llama, crossed_file, tmp_path, monkeypatch
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(loading, "_load_base_model", raise_error)
    with pytest.raises(UserError, match="Memory ran out while loading tiny-llama"):
        measure_run(llama, crossed_file, tmp_path)


def test_gradients_that_overflow_fp16_are_rejected(crossed_file, monkeypatch):
    monkeypatch.setattr("precompute.passes.circuits.scores.POINTS", {0.5: 1e9})
    lens = Lens(tiny.random_model().half(), tiny.tokenizer())
    with pytest.raises(UserError, match="overflows fp16"):
        lens.measure(crossed_file, circuit=True, circuit_limit=4)
