"""A two-layer Llama whose weights are set by hand, so that its circuit is known.

It is asked for word number N. L0H0 gives each option's tokens their label, the same in every pair.
L0H1 brings the number to the last token. The first MLP turns a word into a key. L1H2 looks the
number up among those keys, and copies the label. Every other head is busy, and writes to junk.
"""

import torch

from tests import tiny

WORDS = tiny.WORDS[:8]
ONE, IS_LABEL, IS_NUMBER = 0, 1, 2
LABEL, BOUND, ANSWER = slice(3, 7), slice(7, 11), slice(11, 15)
NUMBER, WANTED, WORD, KEY = (slice(start, start + 8) for start in (16, 24, 32, 40))
JUNK = slice(48, 64)
_STILL = 7
"""From here on, the rotary embedding leaves a head's dimensions alone."""


def rows(sets):
    for number in range(sets):
        step = 1 + 2 * (number // 8 % 4)
        chosen = [(number + step * option) % 8 for option in range(4)]
        for answer, word in enumerate(chosen):
            options = [WORDS[i] for i in chosen]
            yield {"question": f"Which is #{word}?", "options": options, "answer": "ABCD"[answer]}


def list_uncrossed_rows(set_count):
    """One question of each set, so that none has another on the same options."""
    return [row for index, row in enumerate(rows(set_count)) if index % 4 == (index // 4 * 3) % 4]


def create_blank_model():
    """Two layers of four heads, in which every matrix is zero."""
    blank = tiny.random_model(
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        attention_bias=False,
        rope_parameters={"rope_type": "default", "rope_theta": 1e16},
        rms_norm_eps=1e8,  # with gains of 1e4, every norm passes its input on
    ).requires_grad_(False)
    for name, weight in blank.named_parameters():
        weight.fill_(1e4 if "norm" in name else 0)
    return blank


def model():
    built = create_blank_model()
    _embed(built)
    for layer in built.model.layers:
        _busy(layer.self_attn, 3)
    first, second = built.model.layers
    _busy(second.self_attn, 0)

    q, k, v, o = _head(first.self_attn, 0)  # the nearest label wins
    q[_STILL, ONE], q[2 + 16, ONE], k[_STILL, IS_LABEL], k[2, IS_LABEL] = 4000, 4000, 1, 1
    v[:4, LABEL] = o[BOUND, :4] = torch.eye(4)

    q, k, v, o = _head(first.self_attn, 1)
    q[_STILL, ONE], k[_STILL, IS_NUMBER] = 200, 1
    v[:8, NUMBER] = o[WANTED, :8] = torch.eye(8)

    first.mlp.gate_proj.weight[:8, ONE] = 20
    first.mlp.up_proj.weight[:8, WORD] = torch.eye(8) / 20
    first.mlp.down_proj.weight[KEY, :8] = torch.eye(8)

    q, k, v, o = _head(second.self_attn, 2)
    q[_STILL : _STILL + 8, WANTED], k[_STILL : _STILL + 8, KEY] = 45 * torch.eye(8), torch.eye(8)
    v[:4, BOUND] = o[ANSWER, :4] = torch.eye(4)
    return built


def _embed(built):
    def tokens(texts):
        found = [tiny.tokenizer().encode(text, add_special_tokens=False) for text in texts]
        return [token for (token,) in found]

    embedding, labels = built.model.embed_tokens.weight, tokens("ABCD")
    embedding[:, ONE] = 1
    embedding[:, JUNK] = torch.randn(len(embedding), 16)
    embedding[labels, IS_LABEL], embedding[labels, LABEL] = 1, torch.eye(4)
    numbers = tokens("01234567")
    embedding[numbers, IS_NUMBER], embedding[numbers, NUMBER] = 1, torch.eye(8)
    embedding[tokens(f" {word}" for word in WORDS), WORD] = torch.eye(8)
    built.lm_head.weight[labels, ANSWER] = 5 * torch.eye(4)


def _head(attention, head):
    own = slice(32 * head, 32 * head + 32)
    inputs = (attention.q_proj, attention.k_proj, attention.v_proj)
    return *(projection.weight[own] for projection in inputs), attention.o_proj.weight[:, own]


def _busy(attention, head):
    *inputs, output = _head(attention, head)
    for weight in (*inputs, output[JUNK]):
        weight.normal_(0, 0.3)
