"""Run or download a study's cells in this process, continuing after any that fail."""

import traceback
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain

from mcqa_core.errors import UserError
from mcqa_core.questions.domains import DOMAINS, Published
from mcqa_core.questions.hub import read_split
from precompute.jobs.job import prepare_job
from precompute.jobs.loader import ModelLoader
from precompute.jobs.request import Request
from precompute.jobs.runner import open_results
from precompute.jobs.summary import print_notes, print_summary
from precompute.models.checkpoint import Checkpoint
from precompute.models.precision import DEFAULT_PRECISION
from precompute.terminal import print_message


def run_cells(cells: Sequence[Request]) -> None:
    loader, find_checkpoint = ModelLoader(), cache(Checkpoint.find)

    def run_cell(cell: Request) -> None:
        names = (cell.model, cell.revision, cell.adapter)
        if any(repository.has_changed() for repository in find_checkpoint(*names).repositories):
            print_message("The model's files have changed since the last cell. Rereading them.")
            find_checkpoint.cache_clear()
        job = prepare_job(cell, find_checkpoint(*names))
        print_notes(job)
        print_summary(open_results(loader.run_job(job)))

    _process_cells(list(chain.from_iterable(group_by_weights(cells))), run_cell)


def download_cells(cells: Sequence[Request]) -> None:
    """Fetch all that the cells read from the Hub, so that they then run offline."""
    find_checkpoint = cache(Checkpoint.find)

    def download_cell(cell: Request) -> None:
        find_checkpoint(cell.model, cell.revision, cell.adapter).download()
        origin = DOMAINS[cell.domain].origin if cell.domain and not cell.source else None
        if isinstance(origin, Published):
            origin.file.fetch()
        if cell.dataset:
            read_split(cell.dataset)

    _process_cells(cells, download_cell)


def group_by_weights(cells: Sequence[Request]) -> list[list[Request]]:
    """Cells that can share one loaded model, in order of first appearance."""
    groups: dict[object, list[Request]] = {}
    for cell in cells:
        key = (cell.model, cell.revision, cell.adapter, cell.precision or DEFAULT_PRECISION)
        groups.setdefault(key, []).append(cell)
    return list(groups.values())


def _process_cells(cells: Sequence[Request], process_cell: Callable[[Request], None]) -> None:
    failures = []
    for number, cell in enumerate(cells, start=1):
        print_message(f"[{number}/{len(cells)}] {cell.title}", "bold")
        try:
            process_cell(cell)
        except Exception as error:  # no failure of one cell stops the others
            is_user_error = isinstance(error, UserError)
            print_message(str(error) if is_user_error else traceback.format_exc(), "red")
            failures.append(f"{cell.title}: {error}")
    if failures:
        heading = f"{len(failures)} of {len(cells)} cells failed. The same command retries them."
        raise UserError("\n".join([heading, *failures]))
