"""The main pass beside the post's recipe, its peers and the machine's limit: `make bench`.

Ours is timed from a request to a closed results file. Loading a model is timed for nobody.
"""

import argparse
import gc
import pickle
import subprocess
import tempfile
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoTokenizer

from mcqa_core import open_run
from mcqa_core.prompts.formats import COMPARED_FORMATS
from precompute import Lens
from precompute.cli.checking.baseline import CONTROL_FORMAT, CachedHookBaseline, HookBaseline
from precompute.cli.checking.random_models import SHAPES, create_random_model
from precompute.cli.checking.timing import (
    BASELINE_BATCH_TOKENS,
    measure_peak_flop_rate,
    time_main_pass,
)
from precompute.jobs.model_spec import ModelSpec
from precompute.jobs.request import Request
from precompute.models.devices import Hardware, describe_device
from precompute.passes.attribution.tag_attention import TagIndex
from tests.benchmarks.peers import PEERS, time_peer

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DOMAINS = ("token-match", "vocab", "arc-easy")
QUANTIZED = ("8bit", "4bit")
BASELINES = {"hooks": HookBaseline, "hooks+cache": CachedHookBaseline}


def load_lens(options, precision, hardware):
    """`--model` is a checkpoint, or the shape of a random Llama."""
    gc.collect()
    torch.cuda.empty_cache()
    if options.model not in SHAPES:
        return Lens.load(options.model, precision)
    arithmetic = hardware.get_compute_dtype(precision)
    model = create_random_model(options.model, precision, arithmetic, {"": hardware.device_type})
    return Lens(model, AutoTokenizer.from_pretrained(options.tokenizer))


def time_workloads(options, lens, output_directory):
    """By workload, its `Timing`."""
    sources = {domain: Path(file) for domain, file in (pair.split("=") for pair in options.source)}
    model_spec = ModelSpec.from_decoder(lens.decoder, lens.tokenizer)
    model_spec = replace(model_spec, create_record=cache(model_spec.create_record))

    def time_workload(domain, chat, limit):
        arguments = {"source": sources.get(domain), "limit": limit, "out": output_directory}
        request = Request(options.model, domain=domain, chat=chat, **arguments)
        return time_main_pass(lens.decoder, model_spec, request)

    time_workload("sums", False, 4)  # warm-up
    return {
        f"{domain}, {'chat' if chat else 'plain'}": time_workload(domain, chat, options.questions)
        for domain, chat in product(options.domain or DOMAINS, (False, True))
    }


def run_peer(name, options, lens, workloads, path):
    """By workload, the peer's seconds and results."""
    batch_sizes = BASELINE_BATCH_TOKENS[lens.model.device.type]
    if name in BASELINES:
        lens.model.set_attn_implementation("eager")
        return time_peer(BASELINES[name], lens.model, workloads, batch_sizes)
    model = (options.model, lens.model.dtype, lens.model.device.type)
    path.write_bytes(pickle.dumps((*model, workloads, batch_sizes)))
    subprocess.run([options.peers, "-m", "tests.benchmarks.peers", name, path], check=True)
    return pickle.loads(path.read_bytes())


def compare_results(job, workload, peer_results):
    """The largest difference in effects, and the correlation of attention to the last token."""
    run = open_run(job.path)
    effects = np.stack([run.head_effects(format) for format in COMPARED_FORMATS], axis=1)
    peer_effects = peer_results["effects"][workload.formats != CONTROL_FORMAT]
    tags = TagIndex(job.main_input.tag_codes, job.settings.prompt.labels).tags
    peer_sums = peer_results["tag_sums"][0].sum(axis=0)
    attention = run.tag_attention(COMPARED_FORMATS[0]).query("tag == 'answer:2'")["mean"].to_numpy()
    peer_attention = peer_sums[:, tags.index("answer:2")]
    return (
        np.abs(effects.reshape(peer_effects.shape) - peer_effects).max(),
        np.corrcoef(attention, peer_attention)[0, 1] if len(attention) else np.nan,
    )


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python of the peers' environment, to time them too")
    parser.add_argument("--model", default=DEFAULT_MODEL, help=f"or a shape: {', '.join(SHAPES)}")
    parser.add_argument("--tokenizer", default=DEFAULT_MODEL, help="for a shape")
    parser.add_argument("--questions", type=int, default=16, help="for each workload")
    parser.add_argument("--domain", action="append", choices=DOMAINS)
    parser.add_argument("--source", action="append", default=[], metavar="DOMAIN=FILE")
    parser.add_argument(
        "--skip", action="append", default=[], choices=[*PEERS, *BASELINES, *QUANTIZED]
    )
    return parser.parse_args()


def main():
    options, hardware = parse_options(), Hardware.from_device(None)
    dtype = hardware.get_compute_dtype("bf16")
    native = "bf16" if dtype == torch.bfloat16 else "fp32"
    peak_rate = measure_peak_flop_rate(dtype, torch.device(hardware.device_type))
    with tempfile.TemporaryDirectory() as name:
        lens, directory = load_lens(options, native, hardware), Path(name)
        timings = time_workloads(options, lens, directory)
        workloads = {title: timing.build_workload() for title, timing in timings.items()}
        seconds = pd.Series({title: timing.seconds for title, timing in timings.items()})
        table = {
            "ours, s": seconds,
            "distinct tokens": [timing.count_distinct_tokens() for timing in timings.values()],
            "of peak": [t.compute_flop_rate(lens.decoder) / peak_rate for t in timings.values()],
        }
        device = describe_device(str(lens.model.device))
        print(f"{options.model} in {native} on {device}: peak {peak_rate / 1e9:.0f} GFLOP/s")
        for peer in (*BASELINES, *(PEERS if options.peers else ())):
            if peer not in options.skip:
                results = run_peer(peer, options, lens, workloads, directory / "peer")
                table[peer] = [peer_seconds for peer_seconds, _ in results.values()] / seconds
                differences, correlations = np.transpose(
                    [
                        compare_results(timings[title].job, workloads[title], result)
                        for title, (_, result) in results.items()
                    ]
                )
                print(
                    f"{peer}: effects differ by at most {differences.max():.1g}, and tag "
                    f"attention correlates by at least {np.nanmin(correlations):.3f}",
                    flush=True,
                )
        for precision in (name for name in QUANTIZED if name not in options.skip):
            del lens
            lens = load_lens(options, precision, hardware)
            quantized = time_workloads(options, lens, directory)
            table[precision] = [timing.seconds for timing in quantized.values()] / seconds
    frame = pd.DataFrame(table).astype(float)
    frame.loc["geometric mean"] = np.exp(np.log(frame).mean())
    print(f"{options.questions} questions a row. From the fourth column on, multiples of our time.")
    print(frame.round(2).to_string())


if __name__ == "__main__":
    main()
