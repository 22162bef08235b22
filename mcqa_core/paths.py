"""Locations of the bundled files (in a checkout or a wheel) and of the user's files."""

import os
from os import PathLike
from pathlib import Path

from platformdirs import user_cache_path

from mcqa_core.errors import UserError

_PACKAGE = Path(__file__).resolve().parent
_BUNDLED = _PACKAGE / "_app"

APP_ROOT = _BUNDLED if _BUNDLED.is_dir() else _PACKAGE.parent
"""The directory that contains app.py, pages/ and data/."""
DATA = APP_ROOT / "data"

UserPath = str | PathLike[str]


def get_cache_directory() -> Path:
    return user_cache_path("mcqa-lens", appauthor=False)


def expand_user_path(path: UserPath) -> Path:
    if not isinstance(path, str | PathLike):
        raise UserError(f"A path must be a str or os.PathLike, not {path!r}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path.expanduser raises on an unknown user
