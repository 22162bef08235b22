"""Time the commands and the Python API: `python -m tests.benchmarks.features [PART ...]`."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from mcqa_core import open_run
from mcqa_core.analysis.accuracy import accuracy
from mcqa_core.analysis.overlap import head_stability, overlap_curves
from mcqa_core.catalog import SHIPPED, read_catalog
from mcqa_core.causal.verdict import verdict
from tests.synthetic import write_synthetic

SMALL_MODEL, LARGE_MODEL = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "1.7B"))


def time_command(title, *arguments):
    """Print a command's seconds and its peak memory, without the pages of mapped files."""
    started, peak_bytes = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, "-m", "precompute", *map(str, arguments)]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = process.memory_info()
                peak_bytes = max(peak_bytes, memory.rss - memory.shared)
            time.sleep(0.01)
        log.seek(0)
        assert process.returncode == 0, log.read().decode()
    seconds = time.perf_counter() - started
    print(f"{title:60} {seconds:7.2f} s {peak_bytes / 1e9:6.2f} GB", flush=True)


def time_run(directory, model, question_count, *flags):
    title = f"run {model.partition('/')[2]}, {question_count} {' '.join(flags)}"
    options = ("--model", model, "--domain=token-match", "--limit", question_count)
    time_command(title, "run", *options, "--out", directory, *flags)


def find_default_run():
    return next(iter(read_catalog([SHIPPED]).entries.values())).signature.path


def time_file_commands(directory):
    time_command("--help", "--help")
    rows = pd.DataFrame(
        [f"What is {n} times {n % 97}?", *(f"about {n + k}" for k in range(4)), "ABCD"[n % 4]]
        for n in range(100_000)
    ).set_axis(["question", *"ABCD", "answer"], axis=1)
    rows.head(10).to_csv(directory / "small.csv", index=False)
    time_command("questions, 10 rows of .csv", "questions", directory / "small.csv")
    rows.to_csv(directory / "large.csv", index=False)
    rows.to_json(directory / "large.jsonl", orient="records", lines=True)
    rows.to_parquet(directory / "large.parquet")
    rows.to_excel(directory / "large.xlsx", index=False)
    for path in sorted(directory.glob("large.*")):
        time_command(f"questions, 100,000 rows of {path.suffix}", "questions", path)
    time_command("export, one run", "export", find_default_run(), "--out", directory / "page.html")


def time_api(directory):
    shape = {"layers": 80, "heads": 64, "crossed": False, "shared": 29, "questions": 2376}
    paths = find_default_run(), write_synthetic(directory, **shape)
    calls = {
        "top_heads": lambda run: run.top_heads("question-first"),
        "tag_attention": lambda run: run.tag_attention("question-first"),
        **{call.__name__: call for call in (accuracy, overlap_curves, head_stability, verdict)},
    }
    print(f"{'open_run, and then':20} default run   80 x 64 heads, 2,376 questions")
    for name, call in calls.items():
        seconds = []
        for path in paths:
            started = time.perf_counter()
            call(open_run(path))
            seconds.append(time.perf_counter() - started)
        print("{:20} {:9.2f} s {:9.2f} s".format(name, *seconds))


def time_added_passes(directory):
    """Each flag is added to the finished run, which the last command then only opens."""
    for flags in ((), ("--diagnose",), ("--causal",), ("--circuit",), ()):
        time_run(directory, SMALL_MODEL, 64, *flags)


def time_run_sizes(directory):
    for question_count in (8, 512):
        time_run(directory, SMALL_MODEL, question_count)


def time_precisions(directory):
    for precision in ("8bit", "4bit", "fp32"):
        time_run(directory, LARGE_MODEL, 8, f"--precision={precision}")


PARTS = {
    "commands": time_file_commands,
    "api": time_api,
    "passes": time_added_passes,
    "sizes": time_run_sizes,
    "precisions": time_precisions,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as directory:
            PARTS[name](Path(directory))
