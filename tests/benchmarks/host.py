"""The host's work with a GPU's batch settings, beside release 0.2.0: `make bench-host`.

It needs no GPU. The model is too narrow for its arithmetic to matter, and torch's profiler tells
the time inside tensor operations from the rest.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[2]
BASELINE_COMMIT = "b8508a6"


def run_worker(source_directory, workloads):
    worker = [sys.executable, "-P", Path(__file__).with_name("host_worker.py")]
    output = subprocess.check_output(
        [*worker, json.dumps(workloads)], env=os.environ | {"PYTHONPATH": str(source_directory)}
    )
    return pd.DataFrame(json.loads(output)).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", action="append", default=[], metavar="DOMAIN=FILE")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their minimum")
    arguments = parser.parse_known_args()[0]
    sources = dict(pair.split("=") for pair in arguments.source)
    # The second and third add to the first one's finished run.
    workloads = {
        "token-match, 1,024": ("token-match", {"limit": 1024}),
        "adding --causal": ("token-match", {"limit": 1024, "causal": True}),
        "adding --circuit": ("token-match", {"limit": 1024, "circuit": True}),
        "ARC-Easy, all": ("arc-easy", {"source": sources.get("arc-easy")}),
    }
    archive = subprocess.check_output(["git", "archive", BASELINE_COMMIT], cwd=ROOT)
    with (
        tempfile.TemporaryDirectory() as directory,
        tarfile.open(fileobj=io.BytesIO(archive)) as tar,
    ):
        tar.extractall(directory)
        # Alternating, as the speed of a shared host drifts by a third within minutes.
        results = [run_worker(source, workloads) for source in [directory, ROOT] * arguments.rounds]
    before, after = (reduce(np.minimum, results[start::2]) for start in (0, 1))
    ratio = after / before
    token_ratio = ratio.pop("tokens")
    per_token = ratio.div(token_ratio, axis=0)
    tables = {"0.2.0": before, "now": after, "ratio": ratio, "ratio per token": per_token}
    print(pd.concat(tables, axis=1).round(3).to_string())
    seconds = pd.concat([result["host seconds"] for result in results], axis=1)
    print(seconds.set_axis(["0.2.0", "now"] * arguments.rounds, axis=1).round(2).to_string())


if __name__ == "__main__":
    main()
