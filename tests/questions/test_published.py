"""ARC-Easy and TOEFL, on made-up files in their layouts and a stand-in for the Hub."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mcqa_core.errors import UserError
from mcqa_core.questions.domains import load_domain
from mcqa_core.questions.model import is_crossed, option_sets
from tests.hub import serve

ARC_ROWS = [
    {
        "id": f"item{size}",
        "question": f"Which is the second of {size}?",
        "choices": {"text": list("vwxyz"[:size]), "label": list(labels[:size])},
        "answerKey": labels[1],
    }
    for size, labels in [(3, "ABC"), (4, "1234"), (5, "ABCDE")]
]
WORDS = [
    {"word": f"{pos}{number}", "pos": pos, "definition_en": f"Meaning {number} of a {pos}."}
    for pos in ("noun", "verb")
    for number in range(8)
]


def load(name, source=None, limit=None, seed=0):
    return load_domain(name, limit=limit, seed=seed, source=source, select_single_tokens=list)


def load_words(tmp_path, words, **arguments):
    path = tmp_path / "words.json"
    path.write_text(json.dumps(words))
    return load("vocab", path, **arguments)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve both data sets on loopback, with an empty cache. Yields the client's settings."""
    from huggingface_hub import constants

    parquet = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(ARC_ROWS), parquet)
    files = {
        "/datasets/allenai/ai2_arc/resolve/main/"
        "ARC-Easy/test-00000-of-00001.parquet": parquet.getvalue(),
        "/datasets/wordlevel/toefl-essential-vocabulary-1k/resolve/main/"
        "toefl_essential_vocabulary.json": json.dumps(WORDS).encode(),
    }
    with serve(files, tmp_path / "cache", monkeypatch):
        yield constants


def test_arc_keeps_every_row_with_its_options_in_order(hub):
    dataset = load("arc-easy")
    assert [("".join(q.options), q.answer) for q in dataset.questions] == [
        ("vwx", 1),
        ("vwxy", 1),
        ("vwxyz", 1),
    ]
    assert "Clark et al." in dataset.notes[0]


@pytest.mark.parametrize("name", ["arc-easy", "vocab"])
def test_a_downloaded_data_set_is_found_again_offline(hub, name):
    online = load(name)
    hub.HF_HUB_OFFLINE = True
    assert load(name) == online


def test_offline_with_an_empty_cache_points_to_source(hub):
    hub.HF_HUB_OFFLINE = True
    with pytest.raises(UserError, match=r"allenai/ai2_arc.*--source FILE"):
        load("arc-easy")


def test_vocab_asks_each_word_once_among_its_own_part_of_speech(tmp_path):
    dataset = load_words(tmp_path, WORDS)
    assert {q.options[q.answer]: q.text for q in dataset.questions} == {
        entry["word"]: f"Definition: {entry['definition_en']}" for entry in WORDS
    }
    assert all(len({option[:4] for option in q.options}) == 1 for q in dataset.questions)
    assert "https://wordlevel.net" in dataset.notes[0]


def test_a_vocab_sample_is_whole_crossed_sets(tmp_path):
    sets = option_sets(load_words(tmp_path, WORDS, limit=8).questions)
    assert [is_crossed(option_set) for option_set in sets] == [True, True]


def test_vocab_keeps_a_word_away_from_a_definition_that_contains_it(tmp_path):
    words = [{**WORDS[0], "definition_en": "Like a Noun1, but smaller."}, *WORDS[1:]]
    for seed in range(20):
        for question in load_words(tmp_path, words, seed=seed).questions:
            assert not {"noun0", "noun1"} <= set(question.options)


def test_vocab_says_how_many_words_it_cannot_ask(tmp_path):
    circular = {"word": "ring", "pos": "noun", "definition_en": "A ring."}
    alone = {"word": "and", "pos": "conjunction", "definition_en": "Also."}
    dataset = load_words(tmp_path, [*WORDS, circular, alone])
    assert len(dataset.questions) == 16
    assert dataset.notes[1].startswith("2 of the list's 18 words are not asked")


def test_a_vocab_entry_without_a_definition_is_named(tmp_path):
    with pytest.raises(UserError, match=r"words.json: item 2: .*definition_en"):
        load_words(tmp_path, [WORDS[0], {"word": "ring", "pos": "noun"}])
