"""Time forced answers against one pass over the reasoning: `python -m tests.benchmarks.reasoning`.

Both include tokenizing. They alternate, and the clock is the process's CPU time.
"""

import argparse
from functools import partial
from statistics import median
from time import process_time

from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.prompts.style import PromptStyle
from mcqa_core.questions.model import Question, create_reasoning
from precompute import Lens
from precompute.engine.readout import Readout
from precompute.jobs.stages import Stages
from precompute.passes.reasoning.trials import create_forced_trials
from precompute.passes.step import PassContext
from precompute.passes.trials import Trial, TrialStep
from precompute.tokenizing import PromptEncoder

POINT_COUNT, MAX_RATIO = 10, 1.3


def create_question(sentence_count):
    sentences = (
        f"Adding {n} to the sum so far gives {n * (n + 1) // 2}." for n in range(sentence_count)
    )
    reasoning = create_reasoning(" ".join(sentences))
    options = ("less than 50", "50 to 500", "500 to 5,000", "more")
    return Question("q", "What is the sum of the numbers?", options, 0, "s", reasoning=reasoning)


def create_whole_trial(encoder, question):
    yield "trials", Trial.from_prompt(encoder.encode(question, QUESTION_FIRST)), {}


def create_point_trials(encoder, question):
    trials = [*create_forced_trials(encoder, question, QUESTION_FIRST, POINT_COUNT)]
    assert len(trials) == POINT_COUNT
    return trials


def time_trials(lens, readout, question, create_trials):
    """Returns the seconds and the computed tokens. A new encoder has no cached prompts."""
    encoder = PromptEncoder(lens.tokenizer, PromptStyle().with_first_line(None), chat=True)
    assert encoder.reasoning_frame  # rendered once a run
    context = PassContext(readout, encoder, 0, Stages(lens.decoder))
    step, started = TrialStep(context, partial(create_trials, encoder)), process_time()
    step.add(question)
    step.collect({name: values.numpy() for name, values in step.launch().items()})
    return process_time() - started, step.token_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    lens = Lens.load(arguments.model, "fp32", device="cpu")
    label_ids = lens.tokenizer.convert_tokens_to_ids([*"ABCD"])
    time_once = partial(time_trials, lens, Readout(lens.decoder, label_ids))
    time_once(create_question(9), create_point_trials)  # warm-up
    for question in map(create_question, (9, 24, 60)):
        pairs = [
            (time_once(question, create_whole_trial), time_once(question, create_point_trials))
            for _ in range(arguments.repeats)
        ]
        ratios = [forced[0] / whole[0] for whole, forced in pairs]
        (_, whole_tokens), (_, forced_tokens) = pairs[0]
        print(
            f"{whole_tokens:5} tokens, {forced_tokens:5} with {POINT_COUNT} points: "
            f"{median(ratios):.2f} passes ({min(ratios):.2f} to {max(ratios):.2f}; "
            f"goal {MAX_RATIO})"
        )


if __name__ == "__main__":
    main()
