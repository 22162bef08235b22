"""Lists and mappings that were saved as text, as JSON, Python or NumPy writes them."""

import ast
import json
import re
import warnings
from typing import Any

# Decimals stay text, so that the option 1.50 is not shown to the model as 1.5.
JSON = json.JSONDecoder(parse_float=str)
OPENINGS = ("[", "{", "array([", "('")
VALUE_END = re.compile(
    r"""( '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | [\w.\]})] ) ( \s+ (?=[-\w'"\[{]) )?""", re.VERBOSE
)


def parse_literal(cell: Any) -> Any:
    """The list or mapping that a cell spells. Any other cell is unchanged."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(OPENINGS):
        return cell
    try:
        return JSON.decode(text)
    except ValueError, RecursionError:
        pass
    # NumPy puts no commas between items, and Python would join such strings into one.
    source = VALUE_END.sub(lambda found: f"{found[1]}," if found[2] else found[1], text)
    try:
        with warnings.catch_warnings(action="error"):  # as for the stray escape in '\sqrt'
            return _value(ast.parse(source, mode="eval").body)
    except ValueError, TypeError, SyntaxError, RecursionError, MemoryError:
        return cell


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {_value(key): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.Call(ast.Name("array") | ast.Attribute(ast.Name("np")), [wrapped]):
            return _value(wrapped)  # array([...], dtype=object) and np.int64(1)
        case ast.Name("nan"):
            return None
    return ast.literal_eval(node or "")
