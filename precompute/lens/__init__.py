"""The Python API: a loaded model to ask, to intervene on, and to measure."""

from precompute.lens.answer import Answer
from precompute.lens.lens import Lens

__all__ = ["Answer", "Lens"]
