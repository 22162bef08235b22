"""A run's stored pairs, built again from their text and run by hooks on the stock model."""

import pandas as pd
import torch

from mcqa_core.store import circuit_schema as tables
from precompute import Lens
from tests import hooks, tiny
from tests.circuits import built
from tests.hooks import put

LAYER_COUNT = 4
LABELS = tiny.tokenizer().convert_tokens_to_ids(list("ABCD"))


class Case:
    def __init__(self, model, is_crossed=True, stock=None):
        """Questions that are not crossed get the unrelated question as their counterfactual."""
        self.stock = stock or hooks.stock_copy(model)
        self.lens = Lens(model, tiny.tokenizer(), chat=False)
        rows = built.rows(4) if is_crossed else built.list_uncrossed_rows(4)
        self.run = self.lens.measure(pd.DataFrame(rows), circuit=True, circuit_limit=4)
        self.pairs = [Pair(self, row) for row in self.run.read_table(tables.PAIRS).itertuples()]
        assert ("other question" if is_crossed else "unrelated question") in {
            pair.kind for pair in self.pairs
        }

    def select_pairs(self, split, format):
        return [pair for pair in self.pairs if (pair.split, pair.format) == (split, format)]


class Pair:
    def __init__(self, case, row):
        questions = case.run.questions().set_index("question_id")
        question, self.model = questions.loc[row.question_id], case.stock
        self.id, self.kind = row.question_id, row.counterfactual
        self.split, self.format = row.half, row.format
        self.a, self.b = "ABCD".index(question["answer"]), None
        if self.kind != "unrelated question":
            self.b = int(row.other)
        options = list(question["options"])
        prompt = case.lens.ask(question["question"], options, format=row.format)
        if self.kind == "option swap":
            options[self.a], options[self.b] = options[self.b], options[self.a]
        other = case.lens.ask(questions.loc[row.donor_id, "question"], options, format=row.format)
        self.ids, other_ids = (tiny.tokenizer().encode(item.text) for item in (prompt, other))
        self.roles = [*map(self._get_role, prompt.tokens()["tags"])]
        """None where heads always run."""
        self.roles[-1] = "last"
        self.clean_logits, self.clean_sites = self.run()
        logits, self.counterfactual_sites = hooks.run(self.model, other_ids)
        self.counterfactual_logits = logits[LABELS]

    def _get_role(self, tags):
        kind = tags[0].partition(":")[0]
        if kind == "question":
            return None if self.kind == "unrelated question" else kind
        if len(tags) == 1:
            return "cue" if kind == "answer" else None
        return kind if kind in ("label", "newline") else "words"

    def find_role(self, role):
        return [index for index, name in enumerate(self.roles) if name == role]

    def compute_metric(self, logits):
        return logits[self.a] - (logits.mean() if self.b is None else logits[self.b])

    def run(self, *edits):
        logits, sites = hooks.run(self.model, self.ids, edits)
        return logits[LABELS], sites

    def run_points(self):
        """The weighted metric and the sites at each point between the embeddings."""
        ends = self.clean_sites["resid", 0], self.counterfactual_sites["resid", 0]
        for point, weight in ((0.3, 0.4), (0.5, 0.2), (0.7, 0.4)):
            mixed = torch.lerp(*ends, point).requires_grad_()
            logits, sites = self.run(put("resid", 0, slice(None), mixed))
            yield weight * self.compute_metric(logits), sites

    def patch_nodes(self, is_patched, source=None):
        """Edits that give z from `source` to the nodes whose name satisfies `is_patched`."""
        source, edits = source or self.counterfactual_sites, []
        for layer in range(LAYER_COUNT):
            heads = range(hooks.count_heads(self.model, layer))
            mask = torch.tensor(
                [
                    [bool(role) and is_patched(f"L{layer}H{h}@{role}") for h in heads]
                    for role in self.roles
                ]
            )
            edits.append(put("z", layer, mask, source["z", layer][mask]))
        return edits

    def compute_write(self, name, layer):
        """What a node writes, less what it would write with the counterfactual's z."""
        block, outputs = hooks.module(self.model, "resid", layer), []
        has_norms = hasattr(block, "post_feedforward_layernorm")
        module = block.post_attention_layernorm if has_norms else block.self_attn.o_proj
        with module.register_forward_hook(lambda _, __, output: outputs.append(output[0])):
            self.run()
            self.run(*self.patch_nodes(name.__eq__))
        return outputs[0] - outputs[1]
