"""`mcqa-lens run`: measure one model on one set of questions."""

from typing import Annotated, Any

import typer

from precompute.cli.options import add_request_options
from precompute.extras import require_precompute_extra
from precompute.garbage_collection import freeze_imports
from precompute.jobs.request import OPTIONS


@add_request_options(*OPTIONS)
def measure_model(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print both tagged prompts, and load no weights.")
    ] = False,
    **options: Any,
) -> None:
    """Measure a model's heads on multiple-choice questions, and write a results file."""
    from precompute.jobs.validation import create_request

    request = create_request(options)
    require_precompute_extra()
    with freeze_imports():
        from precompute.jobs.job import prepare_job
        from precompute.jobs.loader import ModelLoader
        from precompute.jobs.runner import open_results
        from precompute.jobs.summary import print_notes, print_prompts, print_summary

    job = prepare_job(request)
    print_notes(job)
    if dry_run:
        print_prompts(job)
    else:
        print_summary(open_results(ModelLoader().run_job(job)))
