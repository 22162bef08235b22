import os
import re
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from mcqa_core.paths import APP_ROOT
from tests.running import run_command


def test_over_ssh_the_app_listens_on_a_private_socket():
    command = [sys.executable, "-m", "precompute", "app", "--port=9000"]
    env = os.environ | {"SSH_CONNECTION": "set"}
    with subprocess.Popen(command, cwd=APP_ROOT, env=env, stdout=subprocess.PIPE, text=True) as app:
        try:
            tunnel = next(line for line in app.stdout if "ssh" in line)
            socket = Path(re.search(r"ssh -N -L 9000:(\S+) \S+@", tunnel)[1])
            while not socket.exists() and app.poll() is None:
                time.sleep(0.1)
            assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
            with httpx.Client(transport=httpx.HTTPTransport(uds=str(socket), retries=5)) as client:
                assert client.get("http://localhost/_stcore/health").text == "ok"
        finally:
            app.send_signal(signal.SIGINT)
    assert not socket.parent.exists()


@pytest.mark.parametrize("command", [["app"], ["export", "--out=page.html"]])
def test_a_missing_run_is_named(command):
    assert re.search(r"no results file .*absent\.duckdb", run_command(*command, "absent.duckdb"))
