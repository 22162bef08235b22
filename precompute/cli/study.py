"""`mcqa-lens study`: many runs from one file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mcqa_core.errors import UserError
from precompute.cli.options import add_request_options
from precompute.extras import require_precompute_extra


@add_request_options("out")
def run_study(
    file: Annotated[Path, typer.Argument(help="A study, as a TOML file.")],
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="DOMAIN=FILE", help="A local copy of a domain's data; repeatable."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells and what each model needs.")
    ] = False,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch all that the study needs, and run nothing.")
    ] = False,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Submit the cells as a Slurm job array.")
    ] = False,
    **options: Any,
) -> None:
    """Run a grid of models, domains and precisions, loading each model once."""
    require_precompute_extra()
    from precompute.jobs.studies.slurm import submit_cells
    from precompute.jobs.studies.study import read_study

    cells, slurm_config = read_study(file, options["out"], dict(map(_parse_source, source or [])))
    if dry_run or download or not slurm:  # submitting alone needs no torch
        from precompute.jobs.studies.local import download_cells, run_cells
        from precompute.jobs.studies.preview import preview_cells

        (preview_cells if dry_run else download_cells if download else run_cells)(cells)
    if slurm and not dry_run:
        submit_cells(cells, slurm_config)


def _parse_source(pair: str) -> tuple[str, Path]:
    domain, _, file = pair.partition("=")
    if not file:
        raise UserError(f"--source takes DOMAIN=FILE, as in vocab=words.json, not {pair!r}.")
    return domain, Path(file).expanduser()
