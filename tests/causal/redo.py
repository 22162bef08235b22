"""A finished causal run, and the means to redo its trials with ordinary hooks on a stock model."""

from functools import cache

import numpy as np
import torch
from numpy.testing import assert_allclose

from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.model import option_sets
from precompute.passes.sampling import DataSplit
from tests import hooks, reference
from tests.running import measure_run

TOLERANCE = {"atol": 1e-4, "rtol": 0}
LAYERS, HEADS, DIM = 4, 6, 32
SITE_TAGS = {"newline": ["newline"], "word": ["before1"], "both": ["before1", "newline"]}


class Study:
    def __init__(self, folder, questions, out, **options):
        self.job, self.run = measure_run(folder, questions, out, causal=True, **options)
        self.model = reference.load(folder)
        self.labels = self.job.encoder.label_tokens[:4]
        self.questions = {question.id: question for question in self.job.dataset.questions}
        split = DataSplit.draw(self.job.dataset.questions, 192, seed=0)
        self.held_out_sets = option_sets(split.held_out)
        self.fit = [question.id for question in split.training]
        self.first_set = [question.id for question in self.held_out_sets[0]]
        self.site, self.layer = self.run.mark()[["site", "layer"]].iloc[0]
        self.clean, self.direction = cache(self.trace), cache(self._direction)

    def prompt(self, question_id, format=QUESTION_FIRST):
        return self.job.encoder.encode(self.questions[question_id], format)

    def trace(self, question_id, format=QUESTION_FIRST, **edits):
        return reference.trace(self.model, self.prompt(question_id, format).ids, **edits)

    @torch.no_grad()
    def logits(self, row, edits=(), hidden=()):
        return hooks.run(self.model, self.prompt(row.question_id, row.format).ids, edits, hidden)[0]

    def rows(self, table, questions=None):
        """The trials of some questions, or of one reported option set."""
        trials = self.run.read_trials(table)
        trials = trials[trials["question_id"].isin(questions or self.first_set)]
        assert len(trials) > 0
        return list(trials.itertuples())

    def places(self, question_id, format, kind):
        tags = self.prompt(question_id, format).tags
        return [i for i, own in enumerate(tags) if any(tag.startswith(kind) for tag in own)]

    def resids(self, question_id, format, layer, kind):
        """[option, model]"""
        resid = self.clean(question_id, format)[f"model.layers.{layer}:in"]
        return resid[self.places(question_id, format, kind)]

    def balanced_mean(self, value_of):
        """Over the fitting half: the mean for each right label, and then over the labels."""
        by_label = {}
        for own in self.fit:
            by_label.setdefault(self.questions[own].answer, []).append(value_of(own))
        return sum(sum(values) / len(values) for values in by_label.values()) / len(by_label)

    def _direction(self, layer, kind):
        def difference(own):
            resids = self.resids(own, QUESTION_FIRST, layer, kind)
            right = resids[self.questions[own].answer]
            return right - (resids.sum(0) - right) / 3

        return self.balanced_mean(difference)

    def mark(self, site=None, layer=None):
        """A direction for each tag of a site."""
        layer = layer or self.layer
        return {kind: self.direction(layer, kind) for kind in SITE_TAGS[site or self.site]}

    def adding(self, row, layer, mark, strengths):
        """An edit that adds multiples of a mark to some options."""

        def add(resid):
            for kind, direction in mark.items():
                for option, times in strengths.items():
                    resid[self.places(row.question_id, row.format, kind)[option]] += (
                        times * direction
                    )

        return "resid", layer, add

    def effects(self, seen, question_id):
        answer = self.questions[question_id].answer
        return reference.head_effects(self.model, seen, self.labels, answer)

    def ranking(self, format):
        mean = self.balanced_mean(lambda own: self.effects(self.clean(own, format), own))
        return [divmod(int(index), HEADS) for index in np.argsort(-mean, axis=None)]

    def with_heads_set(self, question_id, format, outputs):
        """A trace in which the heads of `outputs` have those values at the last token."""

        def edit(layer):
            def set_heads(z):
                for (own_layer, head), value in outputs.items():
                    if own_layer == layer:
                        z[-1].view(HEADS, DIM)[head] = value

            return set_heads

        before = {f"model.layers.{i}.self_attn.o_proj": edit(i) for i in range(LAYERS)}
        return self.trace(question_id, format, before=before)

    def z(self, seen, layer, head):
        return reference.final_z(self.model, seen, layer)[head]

    def assert_logits(self, row, logits):
        assert_allclose(row.logits, logits[self.labels[: len(row.logits)]], **TOLERANCE)

    def assert_patch(self, row, donor):
        """`donor` is the trace of the prompt that gave the head its output."""
        head = (row.layer, row.head)
        patched = self.with_heads_set(row.question_id, row.format, {head: self.z(donor, *head)})
        clean = self.clean(row.question_id, row.format)
        change = (patched["lm_head"] - clean["lm_head"])[-1, self.labels]  # before any soft cap
        direct = self.effects(patched, row.question_id) - self.effects(clean, row.question_id)
        assert_allclose(row.total, change[row.answer] - change.mean(), **TOLERANCE)
        assert_allclose(row.direct, direct[head], **TOLERANCE)
