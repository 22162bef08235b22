"""`mcqa-lens export`: write runs as one self-contained HTML page."""

from pathlib import Path
from typing import Annotated

import typer

from mcqa_core.errors import UserError
from mcqa_core.filesystem import write_atomically


def export_runs(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...",
            help="Results files, or directories of them. A model's line-label run among them gives "
            "the control-task overlap.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
) -> None:
    """Write one HTML page of findings and charts. It opens offline, and holds no question text."""
    from mcqa_core.reports.export import export_html

    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out must name an .html file, not {out.name!r}.")
    if missing := [str(path) for path in runs if not path.exists()]:
        raise UserError(f"There is no results file at {', '.join(missing)}.")
    page = export_html(runs)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(out) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
    typer.echo(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB).")
