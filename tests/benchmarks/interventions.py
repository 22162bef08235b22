"""Time asking, patching and circuits beside their peers: `make bench`, after the main pass.

Everyone computes in the processor's own precision on plain prompts, whose shared start is short.
No one's loading is timed.
"""

import argparse
import pickle
import subprocess
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from transformers import DynamicCache

from mcqa_core.prompts.formats import COMPARED_FORMATS
from precompute import Lens
from precompute.models.devices import Hardware
from precompute.passes.circuits import fit, optimizer, plan

OPTIONS = ["wood", "iron", "clay", "wool"]
QUESTIONS = ("Which of these is a metal?", "Which of these is a fabric?")
PASSAGE = "The workshop holds timber, ore, pottery and fleeces, which traders bring by river. " * 12


def time_call(call, repeat_count):
    """The fewest seconds of some calls, and the last one's result."""
    seconds = []
    for _ in range(repeat_count):
        started = time.perf_counter()
        result = call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


@torch.no_grad()
def time_asking(lens, passage):
    """Both formats, beside the stock pass of their two prompts as one batch."""
    together, answers = time_call(lambda: lens.ask_both(QUESTIONS[0], OPTIONS, passage=passage), 3)
    prompts = [lens.tokenizer.encode(answer.text) for answer in answers.values()]
    length = min(map(len, prompts))
    ids = torch.tensor([prompt[-length:] for prompt in prompts], device=lens.model.device)
    stock, _ = time_call(lambda: lens.model(ids, use_cache=False, logits_to_keep=1), 3)
    separate, _ = time_call(
        lambda: [lens.ask(QUESTIONS[0], OPTIONS, format=f, passage=passage) for f in answers], 3
    )
    row = {"tokens": ids.numel(), "stock, s": stock}
    row |= {"ask_both": together / stock, "ask twice": separate / stock}
    for name in ("L0H0", f"L{lens.shape[0] * 3 // 4}H0"):
        seconds, _ = time_call(lambda n=name: [a.ablate(n).logits for a in answers.values()], 3)
        row[f"{name} off"] = seconds / stock
    return row


def time_dataset_calls(lens, question_count):
    layer, options = lens.shape[0] * 3 // 4, {"limit": question_count}
    evaluate = partial(lens.evaluate_intervention, "token-match", **options)
    calls = {
        "ablate L0H0": partial(evaluate, lambda answer: answer.ablate("L0H0")),
        f"ablate L{layer}H0": partial(evaluate, lambda answer: answer.ablate((layer, 0))),
        f"collect L{layer}resid": partial(
            lens.collect_activations, "token-match", f"L{layer}resid", at="newline", **options
        ),
    }
    main_seconds, _ = time_call(lambda: lens.measure("token-match", **options), 1)
    print(f"The main pass of {question_count} questions takes {main_seconds:.1f} s")
    for title, call in calls.items():
        print(f"  {title}: {time_call(call, 1)[0] / main_seconds:.2f} main passes", flush=True)


class CachedPatcher:
    """Activation patching by batched hooks, with a KV cache for every token before the patch."""

    @torch.no_grad()
    def __init__(self, lens, ids, source_ids, labels):
        self.model, self.ids, self.labels = lens.model, ids, labels
        self.start = next(
            i for i, pair in enumerate(zip(ids, source_ids, strict=True)) if len({*pair}) > 1
        )
        layers = self.model.model.layers
        self.modules = {"resid": layers, "z": [layer.self_attn.o_proj for layer in layers]}
        self.source = {site: [] for site in self.modules}
        with ExitStack() as stack:
            for site, inputs in self.source.items():
                self._hook(stack, site, lambda _, x, inputs=inputs: inputs.append(x[0]))
            self.model.model(torch.tensor([source_ids], device=self.model.device))
        self.cache = self.model.model(torch.tensor([ids], device=self.model.device)).cache

    def patch_heads(self, batch_size):
        head_count, logits = self.model.config.num_attention_heads, []
        for chunk in torch.arange(len(self.source["z"]) * head_count).split(batch_size):

            def patch_z(layer, z, chunk=chunk):
                rows = (chunk // head_count == layer).nonzero()[:, 0]
                heads, source = chunk[rows] % head_count, self.source["z"][layer][-1]
                z.view(len(z), head_count, -1)[rows, heads] = source.view(head_count, -1)[heads]

            logits.append(self._run(len(self.ids) - 1, len(chunk), "z", patch_z))
        return np.concatenate(logits)

    def patch_tokens(self):
        """A batch for each position from the first that differs, with a row for each layer."""
        layer_count = len(self.source["resid"])
        logits = np.full((layer_count, len(self.ids), len(self.labels)), np.nan)
        for index in range(self.start, len(self.ids)):

            def patch_resid(layer, resid, index=index):
                resid[layer, 0] = self.source["resid"][layer][index]

            logits[:, index] = self._run(index, layer_count, "resid", patch_resid)
        return logits.reshape(-1, len(self.labels))

    @torch.no_grad()
    def _run(self, start, row_count, site, patch_input):
        cache = DynamicCache()
        for index, layer in enumerate(self.cache.layers):
            prefix = (x[:, :, :start] for x in (layer.keys, layer.values))
            cache.update(*(x.expand(row_count, -1, -1, -1) for x in prefix), index)
        ids = torch.tensor([self.ids[start:]] * row_count, device=self.model.device)
        with ExitStack() as stack:
            self._hook(stack, site, patch_input)
            normed = self.model.model(ids, cache=cache).last_hidden_state[:, -1]
        return (normed.float() @ self.model.lm_head.weight[self.labels].float().T).cpu().numpy()

    def _hook(self, stack, site, visit):
        for layer, module in enumerate(self.modules[site]):
            stack.enter_context(
                module.register_forward_pre_hook(lambda _, x, i=layer: visit(i, x[0]))
            )


def time_patching(lens, labels, run_peer):
    answer, source = (lens.ask(question, OPTIONS, "B") for question in QUESTIONS)
    prompts = [lens.tokenizer.encode(item.text) for item in (answer, source)]
    patcher = CachedPatcher(lens, *prompts, labels)
    hook_calls = {
        "patch_each_head": [partial(patcher.patch_heads, size) for size in (128, 384)],
        "patch_each_token": [patcher.patch_tokens],
    }
    for name, calls in hook_calls.items():
        seconds, frame = time_call(partial(getattr(answer, name), source=source), 1)
        peers = {"hooks with a KV cache": min((time_call(c, 1) for c in calls), key=itemgetter(0))}
        if run_peer:
            peers["TransformerLens"] = run_peer(name, prompts)
        print(f"{name} on {len(prompts[0])} tokens: {seconds:.2f} s")
        for peer, (peer_seconds, logits) in peers.items():
            change = logits[:, 1] - logits.mean(axis=1) - answer.centred_logit
            difference = np.nanmax(np.abs(change - frame["change"]))
            print(f"  {peer}: {peer_seconds / seconds:.1f} times that; within {difference:.1g}")


def time_circuit(lens, run_peer):
    """The first fit of a default `--circuit`. The peer gets the same updates, in the same order."""
    task, compute_soft_masks = {"updates": []}, fit.compute_soft_masks

    def record_update(scores, sizes):
        shape = (len(scores), *lens.decoder.shape, -1)
        task.setdefault("scores", scores.detach().view(shape).cpu().numpy())
        task["updates"].append({"sizes": sizes[0].cpu().numpy()})
        return compute_soft_masks(scores, sizes)

    def time_fit(context, sample, fits, sizes):
        result = time_call(partial(fit.fit_rankings, context, sample, fits[:1], sizes), 1)
        for update, question in zip(task["updates"], fits[0].questions, strict=True):
            update["pairs"] = [
                [
                    serialize_pair(pair)
                    for pair in sample.pairs[question.id]
                    if pair.format == format
                ]
                for format in COMPARED_FORMATS
            ]
        raise FitFinished(*result)

    try:
        with (
            patch.object(fit, "compute_soft_masks", record_update),
            patch.object(plan, "fit_rankings", time_fit),
        ):
            lens.measure("token-match", limit=128, circuit=True)
    except FitFinished as finished:
        seconds, (rankings,) = finished.args
    print(f"A fit of {len(task['updates'])} updates: {seconds:.1f} s")
    task["optimizer"] = optimizer.LEARNING_RATE, optimizer.BETAS, optimizer.EPSILON
    for title, uses_cache in (("TransformerLens", False), ("and with a KV cache", True)):
        peer_seconds, scores = run_peer("fit_ranking", task | {"uses_cache": uses_cache})
        difference = np.abs(scores - [ranking.scores for ranking in rankings]).max()
        print(f"  {title}: {peer_seconds / seconds:.2f} times that; within {difference:.1g}")


class FitFinished(Exception):
    """Skips the stages after the first fit."""


def serialize_pair(pair):
    ids = tuple(tuple(prompt.ids.tolist()) for prompt in (pair.prompt, pair.counterfactual))
    return {"ids": ids, "start": pair.start, "roles": pair.roles}


def main():
    parts = ("asking", "datasets", "patching", "circuit")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python of the peers' environment, to time them too")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--part", action="append", choices=parts)
    parser.add_argument("--dataset-size", type=int, default=256)
    options, _ = parser.parse_known_args()
    parts = options.part or parts
    dtype = Hardware.from_device(None).get_compute_dtype("bf16")
    lens = Lens.load(options.model, "bf16" if dtype == torch.bfloat16 else "fp32", chat=False)
    labels = lens.tokenizer.convert_tokens_to_ids(list("ABCD"))

    def run_peer(task, arguments):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "task"
            script = Path(__file__).with_name("intervention_peers.py")
            model = options.model, dtype, lens.model.device.type, labels
            path.write_bytes(pickle.dumps((model, task, arguments)))
            subprocess.run([options.peers, "-P", script, path], check=True)
            return pickle.loads(path.read_bytes())

    if "asking" in parts:
        rows = {"short": time_asking(lens, None), "with a passage": time_asking(lens, PASSAGE)}
        print(f"As multiples of a stock pass:\n{pd.DataFrame(rows).T.round(2).to_string()}")
    if "datasets" in parts:
        time_dataset_calls(lens, options.dataset_size)
    if "patching" in parts:
        time_patching(lens, labels, options.peers and run_peer)
    if "circuit" in parts and options.peers:
        time_circuit(lens, run_peer)


if __name__ == "__main__":
    main()
