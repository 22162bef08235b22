"""Other tools for the main pass. `speed.py` runs this in the peers' own environment."""

import pickle
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from precompute.cli.checking.baseline import Captured, HookBaseline


class NNsight(HookBaseline):
    def __init__(self, model, label_tokens):
        import nnsight

        super().__init__(model, label_tokens)
        self.traced = nnsight.NNsight(model.model)

    def capture(self, ids, last, is_control):
        import nnsight

        rows = torch.arange(len(ids), device=self.device)
        with self.traced.trace(ids, use_cache=False):
            z, patterns, values = nnsight.save([]), nnsight.save([]), nnsight.save([])
            for layer in () if is_control else self.traced.layers:
                values.append(layer.self_attn.v_proj.output)
                z.append(layer.self_attn.o_proj.input[rows, last])
                patterns.append(layer.self_attn.output[1][rows, :, last])
            resid = self.traced.norm.input[rows, last].save()
        return Captured(z, patterns, values, resid)


class TransformerLens(HookBaseline):
    def __init__(self, model, label_tokens):
        from transformer_lens.model_bridge import TransformerBridge

        super().__init__(model, label_tokens)
        self.bridge = TransformerBridge.boot_transformers(
            model.name_or_path, device=self.device, dtype=model.dtype
        )
        self.last_resid = f"blocks.{len(self.layers) - 1}.hook_resid_post"

    def capture(self, ids, last, is_control):
        rows, z, patterns, values, resid = torch.arange(len(ids)), [], [], [], []
        by_name = {
            "hook_z": lambda x, hook: z.append(x[rows, last].flatten(1)),
            "hook_pattern": lambda x, hook: patterns.append(x[rows, :, last]),
            "hook_v": lambda x, hook: values.append(x),
        }
        layers = () if is_control else range(len(self.layers))
        hooks = [(f"blocks.{i}.attn.{name}", by_name[name]) for i in layers for name in by_name]
        hooks.append((self.last_resid, lambda x, hook: resid.append(x[rows, last])))
        self.bridge.run_with_hooks(ids, fwd_hooks=hooks, return_type=None, logits_to_keep=1)
        return Captured(z, patterns, values, resid[0])


class Recipe(TransformerLens):
    """The post's: one prompt at a time, with a pass for effects and another for attention."""

    def time_best(self, workload, batch_sizes):
        return super().time_best(workload, [0])

    def capture(self, ids, last, is_control):
        if is_control:
            return super().capture(ids, last, is_control)
        _, cache = self.bridge.run_with_cache(ids)
        self.head_writes = cache.stack_head_results(pos_slice=-1)[:, 0].float()
        _, cache = self.bridge.run_with_cache(ids)
        patterns = [cache["pattern", layer][:, :, -1] for layer in range(len(self.layers))]
        values = [cache["v", layer] for layer in range(len(self.layers))]
        return Captured([], patterns, values, cache[self.last_resid][:, -1])

    def compute_label_effects(self, captured):
        return (self.directions @ self.head_writes.T).unflatten(1, (len(self.layers), -1))[None]


PEERS = {"recipe": Recipe, "TransformerLens": TransformerLens, "nnsight": NNsight}


def time_peer(peer_class, model, workloads, batch_sizes):
    """By workload, the seconds at the peer's best batch size, and its results."""
    label_tokens = max((workload.label_tokens for workload in workloads.values()), key=len)
    peer, first = peer_class(model, label_tokens), next(iter(workloads.values()))
    peer.run(type(first)(*(column[:6] for column in first[:5]), *first[5:]), 0)  # warm-up
    return {title: peer.time_best(workload, batch_sizes) for title, workload in workloads.items()}


def main(name, path):
    model_name, dtype, device, *arguments = pickle.loads(path.read_bytes())
    model = AutoModelForCausalLM.from_pretrained(
        model_name, dtype=dtype, device_map=device, attn_implementation="eager"
    )
    path.write_bytes(pickle.dumps(time_peer(PEERS[name], model, *arguments)))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
