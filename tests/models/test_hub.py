"""Finding and fetching models, against a mock Hub."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from huggingface_hub import constants
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from mcqa_core.errors import UserError
from mcqa_core.paths import APP_ROOT
from precompute.chat import is_chat_tuned
from precompute.jobs.job import prepare_job
from precompute.jobs.request import Request
from precompute.models.checkpoint import Checkpoint
from tests import tiny
from tests.hub import COMMIT, DROPS, HANGS, published, serve

IDS = torch.arange(3, 30)[None]


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sharded")
    tiny.random_model().save_pretrained(directory, max_shard_size="500KB")
    tiny.tokenizer().save_pretrained(directory)
    return directory


@pytest.fixture
def hub(sharded, tmp_path, monkeypatch):
    """The served files, the refusals and the requests. The model is lab/tiny."""
    files, refusals = published(sharded, "lab/tiny"), {}
    with serve(files, tmp_path / "cache", monkeypatch, refusals) as requests:
        yield files, refusals, requests


def find_checkpoint(model="lab/tiny", revision=None, adapter=None):
    return Checkpoint.find(model, revision, adapter)


def save_adapter(base, directory):
    config = LoraConfig(target_modules=["o_proj"], init_lora_weights=False)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(directory)
    return model


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((403, None), "rejects your token for lab/tiny. .*gated repositories"),
        ((401, "GatedRepo"), "is gated"),
        ((404, "RevisionNotFound"), "no branch, tag or commit 'step-9'"),
        ((404, "RepoNotFound"), "neither a local directory nor a model"),
        ((503, None), "cannot be reached"),
        (DROPS, "cannot be reached"),
    ],
    ids=str,
)
def test_each_failure_has_a_specific_message(refusal, message, hub):
    hub[1]["/lab"] = refusal
    with pytest.raises(UserError, match=message):
        find_checkpoint("lab/tiny@step-9")


def test_a_mirrors_bare_404_means_that_a_file_is_absent(hub, load_model):
    for name in ("adapter_config.json", "merges.txt"):
        hub[1][f"/lab/tiny/resolve/{COMMIT}/{name}"] = (404, None)
    find_checkpoint().download()
    assert torch.allclose(load_model("lab/tiny")(IDS).logits, tiny.random_model()(IDS).logits)


def test_a_download_with_a_shard_missing_fails(hub):
    files, refusals, _ = hub
    shard = next(path for path in files if "00002-of" in path)
    refusals[shard.replace("main", COMMIT)] = (403, None)
    with pytest.raises(UserError, match="rejects your token"):
        find_checkpoint().download()
    refusals.clear()
    del files[shard]
    with pytest.raises(UserError, match="lacks model-00002-of"):
        find_checkpoint().download()


@pytest.mark.parametrize("failure", [HANGS, DROPS, (503, None), (429, None)], ids=str)
def test_a_failing_hub_gets_one_request_and_the_cache_is_used(
    failure, hub, load_model, monkeypatch, capsys
):
    _, refusals, requests = hub
    find_checkpoint().download()
    refusals["/lab"] = failure
    requests.clear()
    monkeypatch.setattr("precompute.models.hub._CACHED_MODEL_TIMEOUT_SECONDS", 0.2)
    checkpoint = find_checkpoint()
    assert is_chat_tuned(checkpoint.tokenizer, checkpoint.generation_config)
    assert checkpoint.record.revision == COMMIT
    assert torch.allclose(load_model(checkpoint)(IDS).logits, tiny.random_model()(IDS).logits)
    assert len([path for path in requests if path.startswith("/lab")]) == 1
    assert "Using the cached copy of lab/tiny" in capsys.readouterr().err


def test_offline_it_says_what_the_cache_lacks(hub, load_model, monkeypatch):
    sizes, is_missing = zip(*find_checkpoint().base.list_weight_sizes(), strict=True)
    assert sum(sizes) > 500_000 and all(is_missing)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"cache lacks weights of lab/tiny\. HF_HUB_OFFLINE is set"):
        load_model("lab/tiny")
    with pytest.raises(UserError, match="lab/other is neither a local directory nor in the cache"):
        find_checkpoint("lab/other")


def test_a_downloaded_adapter_runs_offline(hub, sharded, tmp_path, load_model, monkeypatch):
    expected = save_adapter(sharded, tmp_path / "lora")(IDS).logits
    hub[0].update(published(tmp_path / "lora", "lab/lora"))
    find_checkpoint(adapter="lab/lora").download()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    checkpoint = find_checkpoint(adapter=f"lab/lora@{COMMIT}")
    assert checkpoint.adapter.get_location() == f"lab/lora@{COMMIT}"
    assert torch.allclose(load_model(checkpoint)(IDS).logits, expected)


def test_a_revision_can_follow_the_id(hub, sharded):
    files = hub[0]
    files["/lab/tiny/resolve/step-9/config.json"] = files["/lab/tiny/resolve/main/config.json"]
    checkpoint = find_checkpoint("lab/tiny@step-9")
    assert (checkpoint.record.name, checkpoint.requested_revision) == ("lab/tiny", "step-9")
    assert not [path for path in hub[2] if "/main/" in path]
    with pytest.raises(UserError, match="Two revisions"):
        find_checkpoint("lab/tiny@step-9", "main")
    with pytest.raises(UserError, match="local directory, so it has no revision"):
        find_checkpoint(f"{sharded}@step-9")


@pytest.mark.parametrize(("revision", "expected"), [(None, "tiny"), ("main", "tiny@main")])
def test_a_stored_command_keeps_the_run_name(hub, crossed_file, revision, expected):
    job = prepare_job(Request("lab/tiny", questions=crossed_file, revision=revision))
    arguments = shlex.split(job.format_command())
    options = dict(pairwise(arguments))
    repeated = replace(job.request, revision=options["--revision"], name=options.get("--name"))
    assert options["--revision"] == COMMIT
    assert prepare_job(repeated).name == job.name == f"{expected} · {crossed_file.stem} · 8bit"


def test_a_fully_local_run_never_contacts_the_hub(hub, llama, crossed_file, tmp_path):
    save_adapter(llama, tmp_path / "lora")
    hub[2].clear()
    env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    env |= {"HF_ENDPOINT": constants.ENDPOINT, "HF_HOME": str(tmp_path), "HF_TOKEN": "hf_fake"}
    command = [sys.executable, "-m", "precompute", "run", "--device=cpu", "--limit=4"]
    command += [f"--model={tmp_path / 'lora'}", f"--questions={crossed_file}", f"--out={tmp_path}"]
    process = subprocess.run(command, cwd=APP_ROOT, env=env, capture_output=True, text=True)
    assert (process.returncode, hub[2]) == (0, []), process.stderr
