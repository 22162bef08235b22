"""Teach SmolLM2-135M-Instruct question-first token-match with LoRA, and keep its checkpoints.

    python examples/lora_checkpoints.py
    mcqa-lens study examples/lora_checkpoints.toml
    mcqa-lens app

The Compare page then shows how accuracy, the leading heads and the verdict change over the steps.
"""

import random
from functools import partial
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.domains import load_domain
from precompute.tokenizing import Prompt, PromptEncoder, select_single_tokens

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path(__file__).parent / "checkpoints"
SAVED_STEPS = (5, 10, 15, 20, 30, 40)
BATCH = 8


def label_logits(model: torch.nn.Module, prompts: list[Prompt], labels: list[int]) -> torch.Tensor:
    """Padding comes after a prompt's last token, which therefore never sees it."""
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(p.ids) for p in prompts], batch_first=True)
    ends, end_of = torch.tensor([len(p.ids) - 1 for p in prompts]).unique(return_inverse=True)
    return model(ids, logits_to_keep=ends).logits[range(len(prompts)), end_of][:, labels]


def main() -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    # The study draws its questions with seed 0, from the same list of words.
    dataset = load_domain(
        "token-match",
        limit=4 * BATCH * SAVED_STEPS[-1],
        seed=1,
        source=None,
        select_single_tokens=partial(select_single_tokens, tokenizer),
    )
    encoder = PromptEncoder(tokenizer, PromptStyle().with_first_line(dataset.first_line), chat=True)
    questions = iter(random.Random(0).sample(dataset.questions, len(dataset.questions)))

    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], lr=1e-3)
    for step in range(1, SAVED_STEPS[-1] + 1):
        prompts = [encoder.encode(next(questions), "question-first") for _ in range(BATCH)]
        answers = torch.tensor([prompt.question.answer for prompt in prompts])
        logits = label_logits(model, prompts, encoder.label_tokens[:4])
        loss = torch.nn.functional.cross_entropy(logits, answers)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}", flush=True)
        if step in SAVED_STEPS:
            model.save_pretrained(FOLDER / f"checkpoint-{step}")


if __name__ == "__main__":
    main()
