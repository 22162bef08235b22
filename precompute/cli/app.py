"""`mcqa-lens app`: serve the dashboard from an installed package."""

import getpass
import json
import os
import platform
import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from mcqa_core.errors import UserError
from mcqa_core.paths import APP_ROOT
from precompute.models.precision import Precision

_DEFAULT_PORT = 8501


def serve_dashboard(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Results files or directories to open first."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help=f"The port in your browser. {_DEFAULT_PORT} if free."),
    ] = None,
    socket: Annotated[
        bool | None,
        typer.Option(help="Listen on a socket that only your account can reach. On over SSH."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A Hub id or a directory, to load once for the Ask page."),
    ] = None,
    precision: Annotated[
        Precision | None,
        typer.Option(help="How that model's weights are stored. 8bit unless given."),
    ] = None,
) -> None:
    """Open the dashboard on your results and the shipped ones."""
    if missing := [str(path) for path in paths or [] if not path.exists()]:
        raise UserError(f"There is no results file or directory at {', '.join(missing)}.")
    from mcqa_core.dashboard import shell
    from mcqa_core.dashboard.question_form import MODEL_VARIABLE, PRECISION_VARIABLE
    from precompute.cli.serving import get_served_lens

    variables = {MODEL_VARIABLE: model, PRECISION_VARIABLE: precision}
    os.environ.update({name: value for name, value in variables.items() if value})
    if os.environ.get(MODEL_VARIABLE):
        get_served_lens()  # eagerly, so that errors appear here and no request waits for it
    elif precision:
        raise UserError("--precision goes with --model.")
    os.environ[shell.LOCATIONS_VARIABLE] = json.dumps([str(path) for path in paths or []])
    if socket or (socket is None and "SSH_CONNECTION" in os.environ):
        _serve_on_socket(port or _DEFAULT_PORT)
    else:
        from streamlit.web import cli

        cli.main(["run", str(APP_ROOT / "app.py"), *([f"--server.port={port}"] if port else [])])


def _serve_on_socket(port: int) -> None:
    """On a shared server, every account can connect to a port on localhost."""
    import streamlit as st
    import uvicorn

    # uvicorn makes its socket world-accessible, so the directory's mode restricts access.
    with tempfile.TemporaryDirectory(prefix="mcqa-lens-") as private_directory:
        socket = Path(private_directory) / "app.sock"
        login = f"{getpass.getuser()}@{platform.node()}"
        tunnel = shlex.join(["ssh", "-N", "-L", f"{port}:{socket}", login])
        typer.echo(f"On your local computer, run\n\n  {tunnel}\n\nand open http://localhost:{port}")
        uvicorn.run(st.App(APP_ROOT / "app.py"), uds=str(socket), log_level="warning")
