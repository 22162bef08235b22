"""Write the Inspect fixtures: `python write_inspect_logs.py`, where inspect_ai is installed.

The questions and the mock model's responses are model-written.
"""

import json
import re
import shutil
from contextlib import chdir
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from inspect_ai import Task, eval
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import (
    ChatMessageSystem,
    ChatMessageUser,
    ContentReasoning,
    ContentText,
    ModelOutput,
    ModelUsage,
    get_model,
)
from inspect_ai.scorer import choice, includes, match
from inspect_ai.solver import generate, multiple_choice, prompt_template

FIXTURES = Path(__file__).resolve().parent / "fixtures"
ITEMS = json.loads((FIXTURES / "items.json").read_text())


def create_model(style):
    def respond(messages, *_):
        prompt = messages[-1].text
        index, item = next((i, x) for i, x in enumerate(ITEMS) if x["question"] in prompt)
        line = re.search(rf"^(\w)\) {item['picked']}$", prompt, re.M)
        answer = f"ANSWER: {line[1]}" if line else item["picked"]
        output = ModelOutput.from_content("mockllm", answer)
        if style == "cot":
            output = ModelOutput.from_content("mockllm", f"{item['thought']}\n\n{answer}")
        elif style == "thinking":
            content = [ContentReasoning(reasoning=item["thought"]), ContentText(text=answer)]
            output = ModelOutput.from_content("mockllm", content)
            if index == 2:
                output = ModelOutput.from_content("mockllm", content[:1], stop_reason="max_tokens")
        output.usage = ModelUsage()  # or Inspect downloads a tokenizer to count them
        return output

    return get_model("mockllm/model", custom_outputs=respond, memoize=False)


def create_dataset(*, is_shuffled=False):
    dataset = MemoryDataset(
        [
            Sample(
                item["question"],
                choices=[*item["options"]],
                target="ABCD"[item["options"].index(item["right"])],
                metadata={"subject": item["subject"]},
            )
            for item in ITEMS
        ]
    )
    if is_shuffled:
        dataset.shuffle_choices(seed=1)
    return dataset


def create_task(solver, *, is_shuffled=False, **settings):
    return Task(create_dataset(is_shuffled=is_shuffled), solver=solver, scorer=choice(), **settings)


def create_listed_sample(item):
    """Its input lists the options, and is also its id. Its passage is outside the question."""
    lines = map("{}) {}".format, "ABCD", item["options"], strict=True)
    text = "\n".join([item["question"], *lines])
    first, second = item["thought"].split(". ")
    return Sample(
        [ChatMessageSystem(content=f"{first}."), ChatMessageUser(content=text)],
        id=text,
        target="ABCD"[item["options"].index(item["right"])],
        metadata={"hint": second},
    )


LISTED = Task(
    [*map(create_listed_sample, ITEMS)],
    solver=[prompt_template("{hint}\n{prompt}"), generate()],
    scorer=[match(), includes()],
)
FREE_FORM = [Sample(ITEMS[0]["question"], target=ITEMS[0]["right"])]
LOGS = {
    "plain.json": (create_task(multiple_choice(), is_shuffled=True), "letter"),
    "epochs.eval": (create_task(multiple_choice(cot=True, shuffle=Random(0)), epochs=2), "cot"),
    "thinking.eval": (create_task(multiple_choice()), "thinking"),
    "listed.eval": (LISTED, "letter"),
    "free_form.eval": (Task(FREE_FORM, solver=generate(), scorer=includes()), "letter"),
}

for name, (task, style) in LOGS.items():
    with TemporaryDirectory() as directory, chdir(directory):
        log_format = name.partition(".")[2]
        (log,) = eval(
            task, create_model(style), log_format=log_format, max_samples=1, display="none"
        )
        shutil.copy(log.location, FIXTURES / f"inspect_{name}")
