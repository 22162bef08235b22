"""What import-linter cannot check about imports. `make lint` checks the layers."""

import inspect
import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest

import mcqa_core
from mcqa_core.paths import APP_ROOT
from mcqa_core.run import Run


def list_loaded_modules(statements):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {statements}"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=APP_ROOT, text=True)
    return set(output.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("statements", "excluded_modules"),
    [
        (
            "from precompute.cli import main; main(['--help'])",
            {"pydantic", "numpy", "pandas", "torch"},
        ),
        ("import mcqa_core.run", {"altair"}),
        ("import precompute.jobs.studies.slurm", {"torch"}),
        ("import precompute.cli", {"typer", "platformdirs"}),  # as the benchmarks' peers do
    ],
    ids=["help", "run", "login-node", "peers"],
)
def test_slow_libraries_are_not_imported(statements, excluded_modules):
    modules = list_loaded_modules(statements)
    assert "mcqa_core" in modules and not modules & excluded_modules


def test_a_notebook_can_show_every_signature():
    """A name imported under `if TYPE_CHECKING` needs the `annotations` future for that."""
    names = (module.name for module in pkgutil.walk_packages(mcqa_core.__path__, "mcqa_core."))
    for owner in (mcqa_core, Run, *map(import_module, names)):
        for name, function in inspect.getmembers(owner, inspect.isfunction):
            if function.__module__.startswith("mcqa_core") and not name.startswith("_"):
                assert "->" in str(inspect.signature(function))
