"""lm-evaluation-harness's own ARC-Easy task, and given rotated prompts, as JSON from stdin to
stdout. It runs in its own environment.
"""

import json
import sys
import time
from pathlib import Path

import datasets
import lm_eval
import yaml
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

ARC_EASY = yaml.safe_load((Path(lm_eval.__file__).parent / "tasks/arc/arc_easy.yaml").read_text())
OVERRIDES = {
    "cloze": {},
    "rotations": {"doc_to_text": "prompt", "doc_to_choice": "labels", "doc_to_target": "answer"}
    | {"target_delimiter": "", "should_decontaminate": False},
}


def create_task(name, rows):
    splits = datasets.DatasetDict(test=datasets.Dataset.from_list(rows))
    source = {
        "custom_dataset": lambda **_: splits,
        "training_split": None,
        "validation_split": None,
    }
    return ARC_EASY | OVERRIDES[name] | source | {"task": name}


def main(model_name, device, documents):
    manager, seconds = TaskManager(include_defaults=False), {}
    for batch_size in (1, 8) if device == "cpu" else (16, 64):
        model = HFLM(model_name, dtype="float32", device=device, batch_size=batch_size)
        tasks = [create_task(name, rows) for name, rows in documents.items()]
        start = time.perf_counter()
        result = lm_eval.simple_evaluate(
            model, tasks=tasks, task_manager=manager, bootstrap_iters=0
        )
        seconds[batch_size] = time.perf_counter() - start
    log_likelihoods = {
        name: [
            [value for value, _ in sample["filtered_resps"]]
            for sample in sorted(samples, key=lambda sample: sample["doc_id"])
        ]
        for name, samples in result["samples"].items()
    }
    print(json.dumps([seconds, log_likelihoods]))


if __name__ == "__main__":
    main(*json.load(sys.stdin))
