"""`--dataset`, against a stand-in for the Hub."""

import json

import pandas as pd
import pytest

from mcqa_core.errors import UserError
from mcqa_core.questions.files import load_hub
from tests.hub import COMMIT, serve

CONFIGS, SPLITS = ("birds", "fish"), ("dev", "test")


def rows(config, split):
    asked = [{"question": f"{config} {split}?", "choices": ["x", "y"], "answer": a} for a in (1, 0)]
    return pd.DataFrame(asked).to_parquet()


def card(configs, default):
    listed = [
        {
            "config_name": name,
            "default": name == default,
            "data_files": [{"split": s, "path": f"{name}-{s}.parquet"} for s in SPLITS],
        }
        for name in configs
    ]
    return f"---\nconfigs: {json.dumps(listed)}\n---\n".encode()


def repository(name, configs, default=None):
    files = {f"{c}-{s}.parquet": rows(c, s) for c in configs for s in SPLITS}
    files["README.md"] = card(configs, default)
    tree = [{"type": "file", "path": p, "size": len(body), "oid": p} for p, body in files.items()]
    about = json.dumps({"id": name, "sha": COMMIT}).encode()
    return {
        **{f"/datasets/{name}/resolve/main/{path}": body for path, body in files.items()},
        f"/api/datasets/{name}": about,
        f"/api/datasets/{name}/revision/main": about,
        f"/api/datasets/{name}/tree/main?recursive=false&expand=false": json.dumps(tree).encode(),
    }


@pytest.fixture
def settings(tmp_path, monkeypatch):
    from datasets import config
    from huggingface_hub import constants

    files = repository("zoo/quiz", CONFIGS) | repository("zoo/plain", ["default"])
    files |= repository("zoo/pets", CONFIGS, default="fish")
    with serve(files, tmp_path / "hub", monkeypatch):
        monkeypatch.setattr(config, "HF_ENDPOINT", constants.ENDPOINT)
        monkeypatch.setattr(config, "HF_DATASETS_CACHE", tmp_path / "datasets")
        monkeypatch.setattr(config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")
        # The last two would reach hosts other than the stand-in.
        for name in ("HF_HUB_OFFLINE", "HF_UPDATE_DOWNLOAD_COUNTS", "USE_PARQUET_EXPORT"):
            monkeypatch.setattr(config, name, False)
        yield config


def load(dataset):
    return load_hub(dataset, limit=None, seed=0, columns={}, answer_is=None)


@pytest.mark.parametrize(
    ("dataset", "name", "text"),
    [
        ("zoo/quiz:fish:dev", "quiz-fish-dev", "fish dev?"),
        ("zoo/quiz:birds", "quiz-birds", "birds test?"),
        ("zoo/plain:dev", "plain-dev", "default dev?"),
    ],
)
def test_a_config_and_a_split_can_each_be_left_out(settings, dataset, name, text):
    read = load(dataset)
    assert (read.name, [(q.text, q.answer) for q in read.questions]) == (
        name,
        [(text, 1), (text, 0)],
    )


def disconnect(settings):
    from huggingface_hub import constants

    settings.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE = True


@pytest.mark.parametrize("dataset", ["zoo/quiz:birds", "zoo/plain", "zoo/pets"])
def test_a_data_set_is_found_again_offline(settings, dataset):
    load("zoo/pets:birds")
    online = load(dataset)
    disconnect(settings)
    assert load(dataset) == online


@pytest.mark.parametrize(
    ("dataset", "message"), [("zoo/quiz", "give a config.* birds, fish"), ("zoo/pets", "'fish'")]
)
def test_offline_the_only_cached_config_is_not_the_default(settings, dataset, message):
    load(f"{dataset}:birds")
    disconnect(settings)
    with pytest.raises(UserError, match=message):
        load(dataset)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("zoo/quiz", "give a config.* birds, fish"),
        ("zoo/quiz:cats", "'cats' not found.*birds.*fish"),
        ("zoo/quiz:fish:train", "no split 'train'. Its splits are dev, test"),
        ("zoo/absent", "cannot be read from the Hub"),
        ("quiz", "takes OWNER/NAME"),
    ],
)
def test_a_wrong_name_is_refused_with_the_right_ones(settings, dataset, message):
    with pytest.raises(UserError, match=message):
        load(dataset)
