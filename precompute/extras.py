"""Calls to make before importing torch, which only the `precompute` extra installs."""

import os
from importlib.util import find_spec

from mcqa_core.errors import UserError

_REQUIRED_MODULES = ("torch", "transformers", "accelerate", "bitsandbytes", "peft", "submitit")


def require_precompute_extra() -> None:
    if missing := [name for name in _REQUIRED_MODULES if not find_spec(name)]:
        raise UserError(
            f"Running a model needs {', '.join(missing)}. Install mcqa-lens again from the same "
            'source with its precompute extra; in a clone, that is pip install ".[precompute]"'
        )


def prefer_huge_pages() -> None:
    """Call before torch is imported. With 4 kB pages, page faults take 1/7 of a CPU pass."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
