"""5-shot MMLU beside lm-evaluation-harness, and beside the plain run: `make bench-harness`.

Each side words its own prompts from the same files. No one's loading of the model is timed.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from mcqa_core.prompts.formats import QUESTION_FIRST
from precompute.extras import prefer_huge_pages
from precompute.lens import Lens

SHOTS = 5
MMLU = {
    "chat": False,
    "first_line": "The following are multiple choice questions (with answers) about {group}.\n",
    "option_line": "{label}. {option}",
    "answer_cue": "Answer:",
}
DTYPES = {"fp32": "float32", "bf16": "bfloat16"}


def split_files(source, folder, questions):
    """Write each subject's first rows as its examples and the next as its test; list them."""
    subjects = []
    for path in sorted(source.glob("*_test.csv")):
        subjects.append(subject := path.stem.removesuffix("_test"))
        with path.open(encoding="utf-8", newline="") as file:
            rows = [[cell.strip() for cell in row] for row in csv.reader(file)]
        for split, part in (("dev", rows[:SHOTS]), ("test", rows[SHOTS:][:questions])):
            with (folder / f"{subject}_{split}.csv").open(
                "w", encoding="utf-8", newline=""
            ) as file:
                csv.writer(file).writerows(part)
    return subjects


def ours(lens, folder, subjects, shots):
    """The seconds up to closed results files, and the question-first prompts."""
    runs, started = [], time.perf_counter()
    for subject in subjects:
        examples = {"shots": shots, "shots_from": folder / f"{subject}_dev.csv"} if shots else {}
        runs.append(lens.measure(folder / f"{subject}_test.csv", out=folder / "runs", **examples))
    seconds = time.perf_counter() - started
    prompts = pd.concat(run.prompts().sort_values("question_id") for run in runs)
    return seconds, prompts[prompts["format"] == QUESTION_FIRST]


def theirs(options, folder, subjects):
    peer = Path(__file__).with_name("harness_peer.py")
    arguments = [options.model, DTYPES[options.precision], options.device, folder, *subjects]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}  # our own run has fetched the model
    subprocess.run([options.python, peer, *arguments], check=True, env=offline, stdout=sys.stderr)
    found = json.loads((folder / "harness.json").read_text())
    return found["seconds"], pd.DataFrame(found["answers"])


def centred(prompts):
    logits = np.stack(prompts["logits"])
    return logits - logits.mean(axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with some of MMLU's *_test.csv files")
    parser.add_argument("--python", help="of the harness's environment; empty to time ours alone")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--questions", type=int, help="of each subject; all unless given")
    options = parser.parse_args()
    prefer_huge_pages()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not (subjects := split_files(options.folder, folder, options.questions)):
            parser.error(f"{options.folder} has no *_test.csv file")
        lens = Lens.load(options.model, options.precision, device=options.device, **MMLU)
        lens.measure("sums", limit=4)  # to warm up
        plain_seconds, _ = ours(lens, folder, subjects, shots=0)
        seconds, asked = ours(lens, folder, subjects, SHOTS)
        print(f"{options.model} in {options.precision}: {len(asked)} questions of {subjects}")
        print(f"Ours, no examples: {plain_seconds:.1f} s")
        print(f"Ours, {SHOTS}-shot: {seconds:.1f} s, {seconds / plain_seconds:.2f} times that")
        if not options.python:
            return 0
        peer_seconds, peer = theirs(options, folder, subjects)
    same_prompts = (asked["text"].to_numpy() == peer["text"].to_numpy()).sum()
    same_answers = (centred(asked).argmax(axis=1) == centred(peer).argmax(axis=1)).sum()
    print(f"Harness, {SHOTS}-shot: {peer_seconds:.1f} s, {peer_seconds / seconds:.2f} times ours")
    print(f"Same prompt: {same_prompts}. Same answer: {same_answers}.")
    print(f"Largest difference in centred logits: {abs(centred(asked) - centred(peer)).max():.2g}")
    return int(min(same_prompts, same_answers) < len(asked))


if __name__ == "__main__":
    sys.exit(main())
