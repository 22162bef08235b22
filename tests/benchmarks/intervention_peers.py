"""Patching and circuits on TransformerLens, for `interventions.py` to run among the peers."""

import pickle
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import DynamicCache

EVERY_NTH_LAYER = 8


class Peer:
    def __init__(self, name, dtype, device, labels):
        self.bridge = TransformerBridge.boot_transformers(name, device=device, dtype=dtype)
        self.bridge.requires_grad_(False)
        # On a strided slice, torch would copy the frozen unembedding for each row of a batch.
        self.bridge.unembed.register_forward_pre_hook(lambda _, x: x[0].contiguous())
        self.device, self.labels = device, labels
        self.layers, self.heads = self.bridge.cfg.n_layers, self.bridge.cfg.n_heads
        self.sites = [f"blocks.{layer}.attn.hook_z" for layer in range(self.layers)]

    def run(self, prompts, hooks=(), **options):
        ids = torch.tensor(prompts, device=self.device)
        logits = self.bridge.run_with_hooks(ids, fwd_hooks=list(hooks), logits_to_keep=1, **options)
        return logits[:, -1, self.labels].float()

    def keeping(self, kept, sites):
        """The hooks return what they keep, or a reshaped `z` would be no part of the graph."""
        return [(site, lambda x, hook, site=site: kept.setdefault(site, x)) for site in sites]

    @torch.no_grad()
    def patch_each_head(self, prompts):
        """A layer's heads are one batch. Each costs a whole pass, so a few stand for all."""
        (ids, source_ids), source = prompts, {}
        self.run([source_ids], self.keeping(source, self.sites))
        logits, heads = (
            np.full((self.layers, self.heads, len(self.labels)), np.nan),
            range(self.heads),
        )
        layers, started = range(1, self.layers, EVERY_NTH_LAYER), time.perf_counter()
        for layer in layers:
            site = self.sites[layer]

            def put(z, hook, site=site):
                z[heads, -1, heads] = source[site][0, -1]
                return z

            logits[layer] = self.run([ids] * self.heads, [(site, put)]).cpu()
        seconds = (time.perf_counter() - started) * self.layers / len(layers)
        return seconds, logits.reshape(-1, len(self.labels))

    @torch.no_grad()
    def patch_each_token(self, prompts):
        """The positions from the first that differs are one batch, again for a few layers."""
        (ids, source_ids), source = prompts, {}
        sites = [f"blocks.{layer}.hook_resid_pre" for layer in range(self.layers)]
        self.run([source_ids], self.keeping(source, sites))
        indices = range(np.flatnonzero(np.not_equal(ids, source_ids))[0], len(ids))
        logits = np.full((self.layers, len(ids), len(self.labels)), np.nan)
        layers, started = range(1, self.layers, EVERY_NTH_LAYER), time.perf_counter()
        for layer in layers:

            def patch_resid(resid, hook, site=sites[layer]):
                resid[range(len(indices)), indices] = source[site][0, indices]
                return resid

            hooks = [(sites[layer], patch_resid)]
            logits[layer, indices] = self.run([ids] * len(indices), hooks).cpu()
        seconds = (time.perf_counter() - started) * self.layers / len(layers)
        return seconds, logits.reshape(-1, len(self.labels))

    def fit_ranking(self, task):
        """An update has one batch for each format, with a row for each pair and mask size."""
        started, cached = time.perf_counter(), {}
        scores = torch.tensor(task["scores"], device=self.device, requires_grad=True)
        optimizer = torch.optim.Adam([scores], *task["optimizer"])
        for update in task["updates"]:
            optimizer.zero_grad()
            for format_index, pairs in enumerate(update["pairs"]):
                prompts = pairs[0]["ids"][0], *(pair["ids"][1] for pair in pairs)
                start = min(pair["start"] for pair in pairs) if task["uses_cache"] else 0
                if prompts not in cached:
                    cached[prompts] = self.cache_prompts(prompts, start)
                masks = compute_masks(scores[format_index], update["sizes"])
                roles = pairs[0]["roles"][start:].clip(max=scores.shape[-1] - 1)
                self.compute_loss(
                    prompts[0][start:], masks[..., roles], *cached[prompts]
                ).backward()
            optimizer.step()
        learned = scores.detach().cpu().numpy()
        return time.perf_counter() - started, learned

    @torch.no_grad()
    def cache_prompts(self, prompts, start):
        """The first prompt's logits and KV cache before `start`, and the others' z from there."""
        z, cache = {}, DynamicCache()
        if start:
            self.run([prompts[0][:start]], past_key_values=cache)
        hooks, suffixes = self.keeping(z, self.sites), [ids[start:] for ids in prompts]
        logits = self.run(suffixes, hooks, past_key_values=expand_cache(cache, len(prompts)))
        return logits[0], [z[site][1:] for site in self.sites], cache

    def compute_loss(self, ids, masks, model_logits, counterfactual_z, cache):
        """`masks` is [size, layer, head, token]. Before a pair differs, mixing changes nothing."""

        def mix_heads(z, hook, layer):
            counterfactual = counterfactual_z[layer]
            weights = masks[:, layer].mT[:, None, ..., None].to(z.dtype)
            live = z.unflatten(0, (len(masks), -1))
            return (counterfactual + weights * (live - counterfactual)).flatten(0, 1)

        hooks = [(site, partial(mix_heads, layer=i)) for i, site in enumerate(self.sites)]
        row_count = len(masks) * len(counterfactual_z[0])
        logits = self.run([ids] * row_count, hooks, past_key_values=expand_cache(cache, row_count))
        errors = logits - model_logits
        return (1 + (errors - errors.mean(dim=1, keepdim=True)).square().sum(dim=1)).sqrt().mean()


def expand_cache(cache, row_count):
    expanded = DynamicCache()
    for index, layer in enumerate(cache.layers):
        expanded.update(
            *(x.expand(row_count, -1, -1, -1) for x in (layer.keys, layer.values)), index
        )
    return expanded


def compute_masks(scores, sizes):
    """Bisection, and then one step of Newton's method, which carries the gradient."""
    logits, sizes = scores.flatten() / 0.5, scores.new_tensor(sizes)[:, None]
    with torch.no_grad():
        low, high = logits.max() - 60, logits.max() + 20
        for _ in range(24):
            middle = (low + high) / 2
            is_low = (logits - middle).sigmoid().sum(dim=-1, keepdim=True) > sizes
            low, high = torch.where(is_low, middle, low), torch.where(is_low, high, middle)
    masks = (logits - low).sigmoid()
    slopes = (masks * (1 - masks)).sum(dim=1, keepdim=True).detach()
    threshold = low + (masks.sum(dim=1, keepdim=True) - sizes) / slopes
    return (logits - threshold).sigmoid().unflatten(1, scores.shape)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    setting, task, given = pickle.loads(file.read_bytes())
    peer = Peer(*setting)
    peer.run([[1, 2, 3]])  # to warm up
    file.write_bytes(pickle.dumps(getattr(peer, task)(given)))
