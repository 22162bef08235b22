"""A real server on loopback, and a headless Chromium that fails on any error in either."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from mcqa_core.catalog import RESULTS_VARIABLE
from mcqa_core.paths import APP_ROOT
from tests.synthetic import write_synthetic

AWKWARD = "=$2 and $5 <b>b</b> *a* ![x](y) </script> '"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("the browser tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message))
    local = ("http://localhost", "file:", "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request))
    yield page
    page.close()
    # On a deep link, Streamlit looks for its server below the page's path before the root.
    assert not [p for p in problems if "/_stcore/" not in getattr(p, "location", {}).get("url", "")]


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A run whose name, groups, notes and questions all look like markup."""
    directory = tmp_path_factory.mktemp("private-folder")
    texts = {"name": AWKWARD, "groups": (AWKWARD, "plain"), "notes": (AWKWARD,)}
    return write_synthetic(directory, word=f"{AWKWARD} secretword", **texts), AWKWARD


def has_errors(log):
    """Streamlit's own traceback for a tab that closes while it is sent a page is not an error."""
    tab_closed = r"Traceback .*\n(?: .*\n)+starlette\.websockets\.WebSocketDisconnected: .*"
    return bool(re.search("Traceback|Warning|Error", re.sub(tab_closed, "", log)))


@contextmanager
def serving(results, log, **variables):
    with socket.create_server(("localhost", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["streamlit", "run", APP_ROOT / "app.py", f"--server.port={port}"]
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", *command, "--server.headless=true"],
            env=os.environ | {RESULTS_VARIABLE: str(results)} | variables,
            cwd=log.parent,
            stdout=output,
            stderr=output,
        )
    try:
        while "URL" not in log.read_text():
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        yield f"http://localhost:{port}"
        assert not has_errors(log.read_text()), log.read_text()
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def server(browser, awkward, tmp_path_factory):
    with serving(awkward[0].parent, tmp_path_factory.mktemp("server") / "log") as url:
        yield url


@pytest.fixture
def fresh_server(browser, awkward, tmp_path):
    with serving(awkward[0].parent, tmp_path / "log") as url:
        yield url
