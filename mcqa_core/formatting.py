"""Formatting of numbers, lists and names for sentences and chart labels."""

import re
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, Context
from itertools import product

_TOLERANCE = 1e-9
_MAX_DECIMALS = 10


def compare_values(first: float, second: float) -> int:
    """The sign of `first - second`; 0 within floating-point error, and for NaN."""
    return int(first - second > _TOLERANCE) - int(second - first > _TOLERANCE)


def round_half_up(value: float, decimals: int) -> float:
    """As Vega rounds chart labels. `round` alone would take 56.25 to the even 56.2."""
    return round(float(value) * (1 + 1e-12), decimals)


def count_decimals(values: Sequence[float], thresholds: Sequence[float], minimum: int) -> int:
    """The fewest decimals, from `minimum` up, that preserve each value-threshold comparison."""
    for decimals in range(minimum, _MAX_DECIMALS):
        if all(
            compare_values(*pair) == compare_values(*(round_half_up(x, decimals) for x in pair))
            for pair in product(values, thresholds)
        ):
            return decimals
    return _MAX_DECIMALS


def format_number(value: float, decimals: int, *thresholds: float) -> str:
    """With `decimals`, or more where rounding would change a comparison with `thresholds`."""
    decimals = count_decimals([value], thresholds, decimals)
    return f"{round_half_up(value, decimals):z.{decimals}f}"


def format_percent(share: float, *thresholds: float) -> str:
    """`format_number` for a share, to a tenth of a point: 98.96% against 99%, otherwise 99%."""
    points = format_number(100 * share, 1, *(100 * threshold for threshold in thresholds))
    return f"{points.rstrip('0').removesuffix('.')}%"


def format_setting(share: float) -> str:
    """A share that the user set, such as p or a threshold, as an unrounded percentage."""
    return f"{100 * share:.12g}%"


def format_points(estimate: Iterable[float], *thresholds: float, decimals: int = 0) -> list[str]:
    """value, low and high in percentage points, with the decimals that the limits need."""
    value, *limits = (100 * share for share in estimate)
    decimals = count_decimals(limits, [100 * threshold for threshold in thresholds], decimals)
    return [format_number(points, decimals) for points in (value, *limits)]


def format_upper_bound(value: float) -> str:
    """Rounded up to two significant digits, so that `value` lies within it."""
    return f"{float(Context(2, ROUND_CEILING).create_decimal(f'{value:.6g}')):g}"


def format_count(count: int, noun: str) -> str:
    """Such as `1 question` and `1,200 questions`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str]) -> str:
    """Such as `A, B and C`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def truncate_text(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def get_natural_sort_key(name: str) -> str:
    """Sorts `step-9` before `step-10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
