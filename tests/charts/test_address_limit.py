"""Login nodes limit virtual memory, under which the renderer would kill its process."""

import subprocess
import sys

import pytest

from mcqa_core.paths import APP_ROOT
from tests.synthetic import write_synthetic

SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
import altair as alt, pytest
from mcqa_core.charts.files import to_image
from mcqa_core.errors import UserError
from mcqa_core.reports.export import export_html
assert "window.vegaEmbed" in export_html(sys.argv[1:])
with pytest.raises(UserError, match="`ulimit -v` allows 8 GB"):
    to_image(alt.Chart().mark_point(), "svg")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_export_works_under_a_limit_and_a_figure_explains_it(tmp_path):
    command = [sys.executable, "-c", SCRIPT, write_synthetic(tmp_path, questions=8)]
    assert subprocess.run(command, cwd=APP_ROOT).returncode == 0
