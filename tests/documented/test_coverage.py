"""Each name that the user docs show is used by a test in this directory."""

import ast
import re
from pathlib import Path

import pytest

from mcqa_core.paths import APP_ROOT
from tests.documented.test_urls import PARAMETERS

USER_DOCS = [
    page
    for page in (APP_ROOT / "README.md", *sorted(APP_ROOT.glob("docs/*.md")))
    if page.name != "architecture.md"  # for developers; its names are internal
]
EXTERNAL_NAMES = {
    # Other programs and libraries
    *("--mem", "--mem-per-cpu", "--python", "torch", "autocast", "inference_mode", "nlargest"),
    *("nsmallest", "merge_and_unload", "save_pretrained", "booktabs", "print"),
    *("compile", "--log", "pathlib", "Path", "dropna", "subset"),
    # Variables and placeholders of the examples
    *("a", "b", "post_lists", "z", "DIRECTORY"),
}
"""What the docs show in code style, but is no name of this project."""
FILE_NAME = re.compile(r"[\w./]*\.(csv|toml|duckdb|py|txt|pdf|md|html|sh|json)")


def list_identifiers(code):
    """The variables, attributes, keyword arguments and imports in Python source."""
    fields = ("id", "attr", "arg", "name", "module")
    values = (getattr(node, field, None) for node in ast.walk(ast.parse(code)) for field in fields)
    return {word for value in values if isinstance(value, str) for word in value.split(".")}


def list_documented_names(markdown, is_api_page):
    """Options, environment variables, Python names and the columns in a table's `Columns`.

    A bare word in backticks is a name only on an API page: elsewhere it is mostly a value.
    """
    names = set(re.findall(r"(?<![\w-])--[a-z][a-z-]*|MCQA_LENS_\w+", markdown))
    for block in re.findall(r"```python\n(.*?)```", markdown, flags=re.S):
        names |= list_identifiers(block)
    for span in re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", markdown, flags=re.S)):
        code = re.sub(r'".*?"', "", span)
        is_python = re.fullmatch(r"[a-zA-Z_][\w.]*(\(.*\))?|\w+=.*", code)
        is_qualified = re.match(r"\w+\.\w|\w{2,}\(", code) and "−" not in code
        if is_python and (is_api_page or is_qualified) and not FILE_NAME.fullmatch(code):
            names |= set(re.findall(r"\b[a-zA-Z_]\w*", code))
    for table in re.findall(r"^\|.*[Mm]ethod \| Columns .*\n(?:\|.*\n)+", markdown, flags=re.M):
        for row in table.splitlines()[2:]:
            columns = re.split("[;:]", re.sub(r" \(.*?\)", "", row.split("|")[2]))[0]
            names |= set(re.findall(r"(?:^|,) ([a-z_]+) ?(?=,|$)", columns))
    return names


def list_tested_names():
    names = set()
    for path in set(Path(__file__).parent.glob("*.py")) - {Path(__file__)}:
        source = path.read_text()
        constants = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
        names |= list_identifiers(source)
        names |= {word for node in constants for word in re.findall(r"[\w-]+", repr(node.value))}
    return names


@pytest.mark.parametrize("page", USER_DOCS, ids=lambda page: page.name)
def test_every_documented_name_is_tested(page):
    names = list_documented_names(page.read_text(), page.name in ("python.md", "lens.md"))
    assert sorted(names - list_tested_names() - EXTERNAL_NAMES) == []


def test_an_untested_name_of_each_kind_is_detected():
    markdown = """Call `run.new_method(new_keyword=1)` or `mcqa_core.new_module`, or --new-option.
| Method | Columns |
| --- | --- |
| `questions()` | question_id, new_column (a remark) |
"""
    expected = {"new_method", "new_keyword", "new_module", "--new-option", "new_column"}
    assert list_documented_names(markdown, is_api_page=False) - list_tested_names() == expected


def test_every_documented_url_parameter_is_tested():
    documented = set(re.findall(r"`(\w+)=\w+`", (APP_ROOT / "docs" / "dashboard.md").read_text()))
    assert documented and documented <= {key for _, key, _, _ in PARAMETERS}
