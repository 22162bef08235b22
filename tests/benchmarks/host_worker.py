"""Profile the host's work in whichever release is first on the module path. `host.py` runs this.

It uses the documented API alone, apart from `select_gpu_settings`.
"""

import json
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import precompute
from precompute import Lens

TOKENIZER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def select_gpu_settings():
    """Give the CPU the batch and span sizes that a GPU has."""
    if Path(precompute.__file__).with_name("measure").is_dir():  # release 0.2.0
        for module, name in (
            ("measure.step", "BATCH_TOKENS"),
            ("measure.token_detail", "WORKING_MEGABYTES"),
            ("engine.spans", "SPAN_LENGTH"),
            ("engine.spans", "STACK_KEYS"),
        ):
            by_device = getattr(import_module(f"precompute.{module}"), name)
            by_device["cpu"] = by_device["cuda"]
        import_module("precompute.circuits.gradients")._GRAPH_BYTES.clear()
    else:
        tuning = import_module("precompute.engine.tuning").TUNING
        tuning["cpu"] = tuning["cuda"]


def create_lens():
    """Llama 8B's 32 x 32 heads at a width of 64, so that the host does all that it does there."""
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=224,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
        initializer_range=0.1,
    )
    return Lens(LlamaForCausalLM(config).eval(), tokenizer, chat=False)


def profile_measurement(lens, questions, options):
    """Seconds outside tensor operations, their number, and the tokens computed per layer."""
    token_counts = []
    projections = [layer.self_attn.k_proj for layer in lens.model.model.layers]
    for projection in projections:

        def count_tokens(hidden, projection=projection):
            token_counts.append(hidden.shape[1])
            return torch.nn.Linear.forward(projection, hidden)

        projection.forward = count_tokens
    with torch.autograd.profiler.profile(use_kineto=True) as profiler:
        started = time.perf_counter()
        lens.measure(questions, **options)
        seconds = time.perf_counter() - started
    intervals = sorted(
        (event.start_ns(), -event.end_ns())
        for event in profiler.kineto_results.events()
        if event.name().startswith("aten::")
    )
    operation_count = operation_nanoseconds = previous_end = 0
    for start, negated_end in intervals:
        if start >= previous_end:  # not nested in another operation
            previous_end = -negated_end
            operation_count += 1
            operation_nanoseconds += previous_end - start
    return {
        "host seconds": seconds - operation_nanoseconds / 1e9,
        "operations": operation_count,
        "tokens": sum(token_counts) / len(projections),
    }


def main(workloads):
    select_gpu_settings()
    lens, results = create_lens(), {}
    with tempfile.TemporaryDirectory() as directory:
        lens.measure("sums", limit=16, causal=True, out=directory)  # warm-up
        for title, (questions, options) in workloads.items():
            results[title] = profile_measurement(lens, questions, options | {"out": directory})
    print(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
