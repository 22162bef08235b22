"""`mcqa-lens check`: test the correctness and speed of models on this machine."""

from typing import Annotated, Any

import typer

from precompute.cli.options import add_request_options
from precompute.extras import require_precompute_extra


@add_request_options("device")
def run_checks(
    cases: Annotated[
        list[str] | None,
        typer.Argument(help="Such as 8B:4bit or 3B:8bit:split. Unless given: all that fit."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=4, help="Questions to time: 256, or 2,048 on an NVIDIA GPU.")
    ] = None,
    **options: Any,
) -> None:
    """Check and time this machine on random models, with no download, and print a report."""
    require_precompute_extra()
    from precompute.cli.checking.cases import check_machine

    report, passed = check_machine(cases or [], options["device"], limit)
    print(report)
    raise typer.Exit(0 if passed else 1)
