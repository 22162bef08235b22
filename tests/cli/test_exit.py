"""The command ends without the interpreter's teardown, and loses nothing by that."""

import subprocess
import sys

import pytest

SCRIPT = """
import atexit, sys
from precompute.garbage_collection import skip_teardown

class Resource:
    def __del__(self):
        print("freed")

resource = Resource()
with skip_teardown():
    atexit.register(print, "handler")
    print("buffered")
    sys.exit(int(sys.argv[1]))
"""


@pytest.mark.parametrize(("exit_code", "teardown"), [(0, []), (3, ["freed"])])
def test_output_exit_handlers_and_the_exit_code_are_preserved(exit_code, teardown):
    command = [sys.executable, "-c", SCRIPT, str(exit_code)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == exit_code
    assert result.stdout.split() == ["buffered", "handler", *teardown]
