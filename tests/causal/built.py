"""Two-layer Llamas whose weights are set by hand, so that what their options encode is known.

Layer 0 gives every token the nearest label, the question's subject and whether it is negated. Its
MLP writes a feature at each word that is in the subject's category. L1H0 attends to the word whose
feature best fits its query, and copies that word's label.

In the match model, the query takes the sign of the polarity. In the correctness model the feature
does, so that the right option is always the highest.
"""

from functools import cache

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from mcqa_core.questions.generation import word_table
from tests.circuits.built import _STILL, _head, create_blank_model

CATEGORIES = {row["word"]: row["category"] for row in word_table("categories.csv")}
SUBJECTS = list(dict.fromkeys(CATEGORIES.values()))
ONE, IS_LABEL, IS_WORD, IS_SUBJECT, IS_NOT, IS_BOS, SIGN, FEATURE = range(8)
LABEL, BOUND, ANSWER = slice(8, 12), slice(12, 16), slice(16, 20)
CATEGORY, SUBJECT, ASKED = slice(20, 32), slice(32, 44), slice(44, 56)


@cache
def create_tokenizer():
    nouns = [subject.split()[-1] for subject in SUBJECTS]
    pieces = ["<s>", "<unk>", "\n", "(", "NOT", *"ABCD", *nouns, *CATEGORIES]
    backend = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(" ", "removed"),
            pre_tokenizers.Punctuation(),
            pre_tokenizers.Split("\n", "isolated"),
        ]
    )
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>")


def generate_rows(set_count):
    """Crossed sets of affirmative questions, on which both models behave alike."""
    words = list(CATEGORIES)
    for index in range(set_count):
        options = [words[(5 * index + 25 * option) % len(words)] for option in range(4)]
        for label, word in zip("ABCD", options, strict=True):
            yield {"question": f"Name {CATEGORIES[word]}.", "options": options, "answer": label}


def save_model(encodes, directory):
    """`encodes` is "match", "correctness", or "match without negation", which ignores NOT."""
    model = create_blank_model()
    _set_embeddings(model)
    first, second = model.model.layers

    q, k, v, o = _head(first.self_attn, 0)  # the nearest label wins
    q[_STILL, ONE], q[2 + 16, ONE], k[_STILL, IS_LABEL], k[2, IS_LABEL] = 4000, 4000, 1, 1
    v[:4, LABEL] = o[BOUND, :4] = torch.eye(4)

    q, k, v, o = _head(first.self_attn, 1)
    q[_STILL, ONE], k[_STILL, IS_SUBJECT], k[_STILL, IS_BOS] = 200, 1, 0.5
    v[:12, SUBJECT] = o[ASKED, :12] = torch.eye(12)

    q, k, v, o = _head(first.self_attn, 2)  # SIGN is -1 after NOT, and otherwise 1
    q[_STILL, ONE], k[_STILL, IS_NOT], k[_STILL, IS_BOS] = 200, 1, 0.5
    v[0, IS_BOS], v[0, IS_NOT], o[SIGN, 0] = 1, -1, 1

    gate = first.mlp.gate_proj.weight[:12]  # 20 if a word's category is asked for, else -20 or less
    gate[:, CATEGORY], gate[:, ASKED], gate[:, ONE] = 40 * torch.eye(12), 40 * torch.eye(12), -60
    first.mlp.up_proj.weight[:12, SIGN if encodes == "correctness" else ONE] = 1 / 20
    first.mlp.down_proj.weight[FEATURE, :12] = 1

    q, k, v, o = _head(second.self_attn, 0)
    q[_STILL, ONE], k[_STILL, IS_WORD] = 200, 1
    q[_STILL + 1, SIGN if encodes == "match" else ONE], k[_STILL + 1, FEATURE] = 45, 1
    v[:4, BOUND] = o[ANSWER, :4] = torch.eye(4)

    model.save_pretrained(directory)
    create_tokenizer().save_pretrained(directory)
    return directory


def _set_embeddings(model):
    get_ids, embedding = create_tokenizer().convert_tokens_to_ids, model.model.embed_tokens.weight
    labels, words = get_ids(list("ABCD")), get_ids(list(CATEGORIES))
    nouns = get_ids([subject.split()[-1] for subject in SUBJECTS])
    embedding[:, ONE] = embedding[get_ids("<s>"), IS_BOS] = embedding[get_ids("NOT"), IS_NOT] = 1
    embedding[labels, IS_LABEL], embedding[labels, LABEL] = 1, torch.eye(4)
    embedding[nouns, IS_SUBJECT], embedding[nouns, SUBJECT] = 1, torch.eye(12)
    embedding[words, IS_WORD] = 1
    embedding[words, CATEGORY] = torch.eye(12)[[SUBJECTS.index(c) for c in CATEGORIES.values()]]
    model.lm_head.weight[labels, ANSWER] = 5 * torch.eye(4)
