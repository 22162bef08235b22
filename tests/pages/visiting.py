"""A page without a browser."""

import re

from streamlit.testing.v1 import AppTest

from mcqa_core.paths import APP_ROOT


def drawn(page, **query):
    """Every expander is open, unless `query` sets `open`."""
    app = AppTest.from_file(str(APP_ROOT / "app.py"), default_timeout=60)
    app.query_params.update({"open": "all"} | query)
    app.switch_page(f"pages/{page}.py").run()
    assert not app.exception
    return app


def visit(page, **query):
    """The words on a page, without the spans that keep each word of a command on one line."""
    html = " ".join(e.proto.body for e in drawn(page, **query).get("html"))
    html = re.sub(r"<(script|style)>.*?</\1>", "", html, flags=re.DOTALL)
    return re.sub(r"<span>(\S+?)</span>", r"\1", html)
