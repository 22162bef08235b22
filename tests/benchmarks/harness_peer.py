"""lm-evaluation-harness on MMLU files, with its own template. It runs in its own environment."""

import csv
import json
import sys
import time
from pathlib import Path

import datasets
import lm_eval
import yaml
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

TASKS = Path(lm_eval.__file__).parent / "tasks" / "mmlu" / "default"


def documents(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = [
            {"question": question, "choices": choices, "answer": "ABCD".index(answer)}
            for question, *choices, answer in csv.reader(file)
        ]
    return datasets.Dataset.from_list(rows)


def task(folder, subject):
    """The harness's own task for a subject, on local files."""
    splits = {split: documents(folder / f"{subject}_{split}.csv") for split in ("dev", "test")}
    return yaml.safe_load((TASKS / "_default_template_yaml").read_text()) | {
        "task": subject,
        "description": yaml.safe_load((TASKS / f"mmlu_{subject}.yaml").read_text())["description"],
        "custom_dataset": lambda **_: datasets.DatasetDict(splits),
        "num_fewshot": len(splits["dev"]),
    }


def main(model, dtype, device, folder, *subjects):
    folder = Path(folder)
    loaded = HFLM(model, dtype=dtype, device=device, batch_size=1 if device == "cpu" else 16)
    manager = TaskManager(include_defaults=False)
    tasks = [task(folder, subject) for subject in subjects]
    started = time.perf_counter()
    found = lm_eval.simple_evaluate(loaded, tasks=tasks, task_manager=manager, bootstrap_iters=0)
    seconds = time.perf_counter() - started
    answers = [
        {"text": sample["arguments"][0][0], "logits": [x for x, _ in sample["filtered_resps"]]}
        for subject in subjects
        for sample in sorted(found["samples"][subject], key=lambda sample: sample["doc_id"])
    ]
    (folder / "harness.json").write_text(json.dumps({"seconds": seconds, "answers": answers}))


if __name__ == "__main__":
    main(*sys.argv[1:])
