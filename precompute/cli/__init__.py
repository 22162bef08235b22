"""The `mcqa-lens` command. Each subcommand's module imports slow libraries only when it runs."""

import sys
from contextlib import nullcontext

from mcqa_core.errors import UserError
from precompute.extras import prefer_huge_pages
from precompute.garbage_collection import skip_teardown


def main(arguments: list[str] | None = None) -> None:
    """Without `arguments`, this is the process's entry point."""
    with skip_teardown() if arguments is None else nullcontext():
        _run_command(arguments)


def _run_command(arguments: list[str] | None) -> None:
    # Not at module level: the benchmarks' peers import `checking.baseline` without these packages.
    import typer

    from precompute.cli import app, check, export, questions, run, study

    cli = typer.Typer(
        help="See how a language model answers multiple-choice questions, head by head.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    cli.command("run")(run.measure_model)
    cli.command("study")(study.run_study)
    cli.command("questions")(questions.print_questions)
    cli.command("app")(app.serve_dashboard)
    cli.command("export")(export.export_runs)
    cli.command("check")(check.run_checks)
    prefer_huge_pages()
    try:
        cli(arguments, prog_name="mcqa-lens")
    except UserError as error:
        sys.exit(f"Error: {error}")
