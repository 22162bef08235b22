"""What `--diagnose` adds to the main pass on ARC-Easy, and lm-evaluation-harness's time for the
same cloze and rotated answers: `make bench-diagnosis`. Loading a model is not timed.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from mcqa_core.prompts.formats import QUESTION_FIRST
from mcqa_core.questions.references import rotations
from mcqa_core.store.diagnosis_schema import CLOZE, ROTATIONS
from precompute.extras import prefer_huge_pages
from precompute.jobs.assembly import measure_in_memory
from precompute.jobs.job import prepare_job
from precompute.jobs.validation import create_request
from precompute.lens import Lens

MAX_MAIN_PASSES, MIN_SPEEDUP, TOLERANCE = 3, 2, 1e-3


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="of the harness's environment")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--questions", type=int, default=32)
    parser.add_argument("--source", action="append", default=[], metavar="DOMAIN=FILE")
    return parser.parse_known_args()[0]


def run_harness(options, job):
    """Its seconds by batch size, and its log-likelihoods by task."""
    questions = job.main_input.questions
    documents = {
        "cloze": [
            {"question": q.text, "answerKey": str(q.answer)}
            | {"choices": {"text": q.options, "label": [*map(str, range(len(q.options)))]}}
            for q in questions
        ],
        "rotations": [
            {"prompt": job.encoder.encode(q, QUESTION_FIRST).text, "answer": q.answer}
            | {"labels": job.encoder.labels[: len(q.options)]}
            for question in questions
            for q in rotations(question)
        ],
    }
    output = subprocess.check_output(
        [options.python, "-P", Path(__file__).with_name("diagnosis_peer.py")],
        input=json.dumps([options.model, options.device, documents]).encode(),
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )
    return json.loads(output.splitlines()[-1])


def center_rows(rows):
    return np.concatenate([np.array(row) - np.mean(row) for row in rows])


def main():
    options = parse_options()
    prefer_huge_pages()
    source = dict(pair.split("=") for pair in options.source).get("arc-easy")
    model_options = {"model": options.model, "precision": "fp32", "device": options.device}
    question_options = {"domain": "arc-easy", "source": source, "limit": options.questions}
    # Without token detail the main pass is at its fastest.
    request = create_request(model_options | question_options | {"diagnose": True, "detail_mb": 0})
    job, lens = prepare_job(request), Lens.load(options.model, "fp32", device=options.device)
    lens.measure("sums", limit=4, diagnose=True)  # to warm up
    run = measure_in_memory(job, lens.decoder)
    main_seconds, seconds = run.record.seconds, run.record.diagnosis.seconds
    peer_seconds, peer = run_harness(options, job)

    speedup = min(peer_seconds.values()) / seconds
    cloze = np.concatenate(run.read_table(CLOZE)["log_likelihoods"])
    cloze_error = abs(cloze - np.concatenate(peer["cloze"])).max()
    logits = center_rows(run.read_table(ROTATIONS)["logits"])
    logit_error = abs(logits - center_rows(peer["rotations"])).max()
    print(f"{options.model} in fp32 on {run.record.device}: {options.questions} ARC-Easy questions")
    print(f"Main pass: {main_seconds:.1f} s")
    print(f"--diagnose: {seconds:.1f} s, {seconds / main_seconds:.2f} main passes", end=" ")
    print(f"(goal: at most {MAX_MAIN_PASSES})")
    for batch_size, value in peer_seconds.items():
        print(f"Harness at batch size {batch_size}: {value:.1f} s")
    print(f"Speedup over its faster batch size: {speedup:.2f} (goal: at least {MIN_SPEEDUP})")
    print(f"Largest difference: {cloze_error:.2g} in cloze, {logit_error:.2g} in centred logits")
    return int(max(cloze_error, logit_error) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
