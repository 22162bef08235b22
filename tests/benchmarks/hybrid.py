"""The main pass on a hybrid beside batched hooks, and the cost of the self-check.

    python -m tests.benchmarks.hybrid [--scale 4] [--layers 4] [--questions 64]

The model is random, with Qwen3.5-4B's layer at 1 / `scale` of its widths and head counts. The two
methods alternate, and are timed by this process's CPU time.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from time import process_time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, Qwen3_5TextConfig

from mcqa_core import open_run
from mcqa_core.prompts.formats import COMPARED_FORMATS
from precompute.cli.checking.baseline import CONTROL_FORMAT, HookBaseline
from precompute.cli.checking.random_models import DOMAIN, create_tokenizer
from precompute.cli.checking.timing import BASELINE_BATCH_TOKENS, time_main_pass
from precompute.engine.decoder import Decoder
from precompute.engine.self_check import check_decoder
from precompute.jobs.model_spec import ModelSpec
from precompute.jobs.request import Request

WIDTHS = {"hidden_size": 2560, "intermediate_size": 9216, "num_attention_heads": 16} | {
    "num_key_value_heads": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}


def create_hybrid(scale, layer_count):
    sizes = {name: size // scale for name, size in WIDTHS.items()}
    config = Qwen3_5TextConfig(vocab_size=2048, num_hidden_layers=layer_count, **sizes)
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


@torch.no_grad()
def run_hooks(model, workload, batch_tokens):
    """[prompt, head of any layer]: direct effects, from length-sorted batches.

    It has less to do than the main pass: no attention, logit lens or file.
    """
    body, results = model.model, {}
    projections = [
        layer.linear_attn.out_proj if hasattr(layer, "linear_attn") else layer.self_attn.o_proj
        for layer in body.layers
    ]
    directions = model.lm_head.weight[workload.label_tokens] * (1 + body.norm.weight)
    head_directions = [
        (directions @ projection.weight).view(len(directions), count, -1)
        for projection, count in zip(projections, Decoder(model).head_counts, strict=True)
    ]
    is_control = workload.formats == CONTROL_FORMAT
    controls = {workload.ids[row].tobytes(): row for row in np.flatnonzero(is_control)}
    rows = [*np.flatnonzero(~is_control), *controls.values()]
    for batch in HookBaseline.split_batches(None, workload, rows, batch_tokens):
        prompts = [torch.tensor(workload.ids[row]) for row in batch]
        last_tokens, inputs = (range(len(batch)), [len(ids) - 1 for ids in prompts]), []
        with ExitStack() as stack:
            for module in (*projections, body.norm):
                stack.enter_context(
                    module.register_forward_pre_hook(
                        lambda _, x, inputs=inputs, at=last_tokens: inputs.append(x[0][at])
                    )
                )
            body(torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True), use_cache=False)
        scales = (inputs.pop().square().mean(dim=1, keepdim=True) + body.norm.eps).sqrt()
        weights = (torch.eye(len(directions)) - 1 / len(directions))[workload.answers[batch]]
        effects = [
            torch.einsum(
                "pa,phd,ahd->ph", weights / scales, z.view(-1, *by_head.shape[1:]), by_head
            )
            for z, by_head in zip(inputs, head_directions, strict=True)
        ]
        results |= dict(zip(batch, torch.cat(effects, dim=1).numpy(), strict=True))
    return np.stack([results[row] for row in np.flatnonzero(~is_control)])


def time_call(function, *arguments):
    started, result = process_time(), function(*arguments)
    return process_time() - started, result


def main():
    parser = argparse.ArgumentParser()
    for name, default in (("scale", 4), ("layers", 4), ("questions", 64), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options, tokenizer = parser.parse_args(), create_tokenizer()
    decoder = Decoder(create_hybrid(options.scale, options.layers))
    print(f"Self-check: {time_call(check_decoder, decoder, tokenizer)[0]:.2f} s")
    spec = ModelSpec.from_decoder(decoder, tokenizer)
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as directory:
            request = Request("hybrid", domain=DOMAIN, limit=options.questions, out=Path(directory))
            seconds, timing = time_call(time_main_pass, decoder, spec, request)
            run, workload = open_run(timing.job.path), timing.build_workload()
            actual = np.stack([run.head_effects(f) for f in COMPARED_FORMATS], axis=1)
        hook_seconds, expected = min(
            (
                time_call(run_hooks, decoder.model, workload, size)
                for size in BASELINE_BATCH_TOKENS["cpu"]
            ),
            key=lambda result: result[0],
        )
        error = abs(actual[..., run.model.head_mask].reshape(expected.shape) - expected).max()
        print(
            f"Ours {seconds:.2f} s, hooks {hook_seconds:.2f} s: {hook_seconds / seconds:.2f}×. "
            f"Effects differ by at most {error:.0e}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
