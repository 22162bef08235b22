"""A run never records the revision of weights that it did not measure."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from mcqa_core import open_run
from mcqa_core.errors import UserError
from precompute.jobs.loader import ModelLoader
from precompute.jobs.studies import local
from precompute.models import loading, local_directory
from precompute.models.checkpoint import Checkpoint
from precompute.models.local_directory import LocalDirectory
from precompute.models.quantized_linear import get_precision
from precompute.models.quantizing import create_quantization_config
from tests import tiny
from tests.running import create_job, measure_run

IDS = torch.arange(3, 30)[None]


def save_model(directory, seed, precision="fp32"):
    tiny.save(tiny.random_model(seed=seed, hidden_size=192), directory)
    if config := create_quantization_config(precision, torch.float32):
        model = AutoModelForCausalLM.from_pretrained(directory, quantization_config=config)
        model.save_pretrained(directory)
    return directory


def overwrite_weights(directory, precision="fp32"):
    """In place, as `cp` does, so that a mapped file shows the new bytes."""
    new = save_model(directory.with_name("next-step"), 1, precision)
    with (directory / "model.safetensors").open("r+b") as file:
        file.write((new / "model.safetensors").read_bytes())


@pytest.mark.parametrize(
    ("stored", "precision"),
    [("fp32", "fp32"), ("fp32", "8bit"), ("8bit", "8bit"), ("4bit", "4bit")],
)
def test_loaded_weights_do_not_change_with_their_file(stored, precision, tmp_path, load_model):
    directory = save_model(tmp_path / "model", 0, stored)
    model = load_model(directory, precision)
    before = model(IDS).logits
    overwrite_weights(directory, stored)
    assert torch.equal(model(IDS).logits, before)
    assert not torch.allclose(load_model(directory, precision)(IDS).logits, before, atol=0.1)


def test_weights_overwritten_while_a_run_waits_are_refused(crossed_file, tmp_path):
    job = create_job(save_model(tmp_path / "model", 0), crossed_file, tmp_path)
    overwrite_weights(tmp_path / "model")
    with pytest.raises(UserError, match="files of model changed"):
        ModelLoader().run_job(job)
    assert not job.path.exists()


def test_weights_overwritten_while_they_load_are_refused(tmp_path, load_model, monkeypatch):
    directory = save_model(tmp_path / "model", 0)
    monkeypatch.setattr(
        loading, "_copy_memory_mapped_weights", lambda _: overwrite_weights(directory)
    )
    with pytest.raises(UserError, match="files of model changed"):
        load_model(directory)


def test_each_cell_of_a_study_names_the_weights_that_it_measured(
    crossed_file, tmp_path, monkeypatch
):
    directory = save_model(tmp_path / "model", 0)
    first = create_job(directory, crossed_file, tmp_path / "study", limit=4).request
    monkeypatch.setattr(local, "print_summary", lambda _: overwrite_weights(directory))
    local.run_cells([first, replace(first, labels="WXYZ")])
    for seed, labels in enumerate([None, "WXYZ"]):
        reference = save_model(tmp_path / str(seed) / "model", seed)
        job, expected = measure_run(reference, crossed_file, tmp_path, limit=4, labels=labels)
        runs = (expected, open_run(tmp_path / "study" / job.path.name))
        assert np.array_equal(*(run.head_effects("options-first") for run in runs))


def test_a_large_file_is_hashed_once_until_it_is_written_to(tmp_path, monkeypatch):
    directory, reads, read = save_model(tmp_path / "model", 0), [], local_directory._hash_file
    monkeypatch.setattr(local_directory, "_MIN_CACHED_BYTES", 10**5)
    monkeypatch.setattr(local_directory, "_MIN_CACHED_AGE_SECONDS", -1)
    monkeypatch.setattr(
        local_directory, "_hash_file", lambda path: reads.append(path.name) or read(path)
    )
    first, again = (LocalDirectory(directory).compute_revision() for _ in range(2))
    assert first == again and reads.count("model.safetensors") == 1
    backup = shutil.copy2(directory / "model.safetensors", tmp_path)
    overwrite_weights(directory)
    shutil.copystat(backup, directory / "model.safetensors")  # as rsync would leave it
    assert LocalDirectory(directory).compute_revision() != first


def test_shards_of_any_name_count_and_none_may_be_missing(llama, tmp_path, load_model):
    directory = shutil.copytree(llama, tmp_path / "model")
    shard = (directory / "model.safetensors").rename(directory / "part-1.safetensors")
    index = {"weight_map": {"lm_head.weight": shard.name}}
    (directory / "model.safetensors.index.json").write_text(json.dumps(index))
    before = LocalDirectory(directory).compute_revision()
    shard.write_bytes(b"other")
    assert LocalDirectory(directory).compute_revision() != before
    shard.unlink()
    with pytest.raises(UserError, match=r"lacks part-1\.safetensors"):
        load_model(directory)


def copy_with_config(llama, tmp_path, **changes):
    directory = shutil.copytree(llama, tmp_path / "model")
    config = json.loads((directory / "config.json").read_text()) | changes
    (directory / "config.json").write_text(json.dumps(config))
    return directory


@pytest.mark.parametrize("empty", [None, {}])
@pytest.mark.parametrize("precision", ["4bit", "8bit", "fp32"])
def test_an_empty_quantization_config_is_none(precision, empty, llama, tmp_path, load_model):
    directory = copy_with_config(llama, tmp_path, quantization_config=empty)
    assert get_precision(load_model(directory, precision)) == precision


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization": {"bits": 4}, "quantization_config": {"bits": 4}}, "with MLX"),
        ({"quantization_config": {"bits": 4}}, "a method that it does not name"),
        ({"model_type": "mamba"}, "'mamba' cannot be split"),
        ({"model_type": "jamba"}, "'jamba' cannot be split into heads' effects"),
        ({"model_type": "new", "auto_map": {"AutoConfig": "code.Config"}}, "does not have"),
        ({"hidden_size": "wide"}, "config.json of model is not valid"),
    ],
    ids=["mlx", "unnamed", "mamba", "jamba", "remote-code", "invalid"],
)
def test_a_model_that_cannot_be_measured_is_refused_by_name(changes, message, llama, tmp_path):
    with pytest.raises(UserError, match=message):
        Checkpoint.find(str(copy_with_config(llama, tmp_path, **changes)))
