"""The tutorial's own commands and code, run from a wheel that is installed outside the checkout."""

import ast
import json
import os
import re
import shlex
import socket
import subprocess
import sys
from importlib.metadata import distributions, packages_distributions

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mcqa_core.paths import APP_ROOT
from tests.test_docs import DOCS, list_code_blocks

pytestmark = pytest.mark.slow

HUB_ID = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
RENDER_ERRORS_PAGE = """
from streamlit.testing.v1 import AppTest
from mcqa_core.paths import APP_ROOT
app = AppTest.from_file(str(APP_ROOT / "app.py"), default_timeout=120)
app.switch_page("pages/errors.py").run()
assert not app.exception, app.exception
print(APP_ROOT, *(element.proto.body for element in app.get("html")))
"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """pip builds the wheel, offline, and installs it here without its dependencies."""
    directory = tmp_path_factory.mktemp("site")
    options = ["--no-build-isolation", "--no-deps", "--no-index", "--no-compile", "--quiet"]
    command = [sys.executable, "-m", "pip", "install", *options, "--target", directory, APP_ROOT]
    subprocess.run(command, check=True)
    return directory


def run_program(arguments, **options):
    return subprocess.check_output(arguments, text=True, **options)


def check_server_starts(arguments, env, **options):
    with socket.create_server(("localhost", 0)) as listener:
        port = listener.getsockname()[1]
    env = env | {"STREAMLIT_SERVER_PORT": str(port), "STREAMLIT_SERVER_HEADLESS": "true"}
    with subprocess.Popen(arguments, env=env, stdout=subprocess.PIPE, text=True, **options) as app:
        try:
            url = next(line for line in app.stdout if f"localhost:{port}" in line).split()[-1]
            with httpx.Client(transport=httpx.HTTPTransport(retries=5)) as client:
                assert client.get(f"{url}/_stcore/health").text == "ok"
        finally:
            app.kill()


def test_the_tutorial_runs_from_the_wheel(site_directory, llama, tmp_path):
    (quiz,), (script,) = (list_code_blocks("tutorial.md", kind) for kind in ("csv", "python"))
    (tmp_path / "quiz.csv").write_text(quiz)
    check_command, run_command, app_command = (
        [str(llama) if word == HUB_ID else word for word in shlex.split(block)]
        for block in list_code_blocks("tutorial.md", "sh")
    )
    env = {name: value for name, value in os.environ.items() if name != "SSH_CONNECTION"} | {
        "PATH": f"{site_directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(site_directory),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
    }
    options = {"cwd": tmp_path, "env": env}

    questions = [json.loads(line) for line in run_program(check_command, **options).splitlines()]
    assert len(questions) == 16 and questions[0]["options"][questions[0]["answer"]] == "iron"

    summary = run_program(run_command, **options)
    titles = re.findall(r"^\| `(.*?)` \|", (DOCS / "tutorial.md").read_text(), flags=re.M)
    assert titles and [title for title in titles if f"\n{title}" not in summary] == []

    check_server_starts(app_command, **options)
    page = run_program([sys.executable, "-c", RENDER_ERRORS_PAGE], **options)
    assert page.startswith(str(site_directory)) and "Of 16 answers" in page

    assert "question_id" in run_program([sys.executable, "-c", script], **options)
    assert (tmp_path / "causes.pdf").read_bytes().startswith(b"%PDF")


def test_the_wheel_has_every_source_and_data_file(site_directory):
    bundle = site_directory / "mcqa_core" / "_app"
    roots = dict.fromkeys(("mcqa_core", "precompute"), site_directory)
    roots |= dict.fromkeys(("pages", "data", ".streamlit"), bundle)
    expected = [
        root / path.relative_to(APP_ROOT)
        for name, root in roots.items()
        for path in (APP_ROOT / name).rglob("*.*")
        if path.is_file() and path.suffix not in (".pyc", ".lock")
    ]
    assert [path for path in (bundle / "app.py", *expected) if not path.exists()] == []


def test_the_wheel_requires_every_library_that_it_imports(site_directory):
    (wheel,) = distributions(path=[str(site_directory)])
    required = {canonicalize_name(Requirement(item).name) for item in wheel.requires}
    modules = {
        (node.module if isinstance(node, ast.ImportFrom) else alias.name).partition(".")[0]
        for path in site_directory.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    providers = packages_distributions()
    # transformers requires tokenizers, and pins its version.
    libraries = modules - sys.stdlib_module_names - {"mcqa_core", "precompute", "tokenizers"}
    missing = [m for m in libraries if required.isdisjoint(map(canonicalize_name, providers[m]))]
    assert "torch" in libraries and missing == []
