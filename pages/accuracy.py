"""The former URL of the Errors page. Streamlit needs a file for a link that is the first visit."""

import runpy

from mcqa_core.paths import APP_ROOT

runpy.run_path(str(APP_ROOT / "pages" / "errors.py"))
