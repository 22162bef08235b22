"""Layers on different devices, tried with fake tensors.

These hold no values, so they fail on any mix of devices and on any reading of a number.
"""

import numpy as np
import pytest
import torch
from accelerate.hooks import AlignDevicesHook, add_hook_to_module
from torch._subclasses.fake_tensor import FakeTensorMode
from transformers import AutoModelForCausalLM

from mcqa_core.causal.answer_direction import Location
from precompute.engine.decoder import Decoder
from precompute.engine.readout import Readout
from precompute.engine.transfer import HostTransfer
from precompute.jobs.loader import ModelLoader
from precompute.passes.attribution.steps import DetailStep, MainPassConfig, MainStep
from precompute.passes.attribution.tag_attention import TagIndex
from precompute.passes.causal.answer_direction import AnswerDirection
from precompute.passes.causal.fitting import Fit, FitStep
from precompute.passes.causal.held_out import HeldOutStep, HeldOutTests
from precompute.passes.causal.negation import NegationStep, NegationTrials, draw_questions
from precompute.passes.sampling import DataSplit
from precompute.passes.step import PassContext
from tests import tiny
from tests.running import create_job


def launch_step(step, questions):
    for question in questions:
        step.add(question)
    return step.launch()


def split_model(config):
    """As accelerate dispatches it: the ends on one device, and the layers in turn on two others."""
    with torch.device("cpu:1"):
        model = AutoModelForCausalLM.from_config(config)
    output_modules = (model.model.norm, model.lm_head)
    for index, layer in enumerate(model.model.layers):
        with torch.device(device := f"cpu:{2 + index % 2}"):
            model.model.layers[index] = type(layer)(model.config, index)
        add_hook_to_module(model.model.layers[index], AlignDevicesHook(device))
    for module in output_modules:
        add_hook_to_module(module, AlignDevicesHook("cpu:1"))
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize("family", ["llama", "gemma2", "qwen3_5_text", "gemma4_text"])
def test_every_pass_runs_with_each_layer_on_another_device(
    family, crossed_file, tmp_path, monkeypatch
):
    model = tiny.random_model(family, enable_moe_block=False)
    job = create_job(tiny.save(model, tmp_path), crossed_file, tmp_path)
    questions = job.main_input.questions[:4]
    weights = {question.id: 0.25 for question in questions}
    context = PassContext(
        Readout(ModelLoader().load(job), job.label_tokens), job.encoder, 0, run_stage=None
    )
    fit = Fit.from_totals(HostTransfer(launch_step(FitStep(context, weights), questions)).wait())
    direction = AnswerDirection.from_directions(Location("both", 1), fit.directions)
    tag_index = TagIndex(job.main_input.tag_codes, job.settings.prompt.labels)
    heads = np.flatnonzero(job.settings.model.attention_mask)
    create_tensor = torch.tensor  # it drops the index of a CPU device
    monkeypatch.setattr(
        torch, "tensor", lambda x, device="cpu", **options: create_tensor(x, **options).to(device)
    )
    with FakeTensorMode(allow_non_fake_inputs=True):
        with pytest.raises(RuntimeError, match="same device"):
            torch.ones(1, device="cpu:1") + torch.ones(1, device="cpu:2")
        readout = Readout(Decoder(split_model(job.checkpoint.config)), job.label_tokens)
        context = PassContext(readout, job.encoder, 0, run_stage=None)
        for step in (
            MainStep(
                context, MainPassConfig(weights, tag_index, heads, 5, has_text=True, decimals=4)
            ),
            DetailStep(context, heads[::5]),
            FitStep(context, weights),
            HeldOutStep(HeldOutTests(context, questions, fit, direction)),
        ):
            assert launch_step(step, questions)
        negated = draw_questions(DataSplit(questions, []), 4, seed=0)[:4]
        trials = NegationTrials(context, negated, [(2, 0), (2, 5)])
        assert launch_step(NegationStep(context, trials, fit.directions), negated)
