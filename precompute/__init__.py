"""Everything that touches a model. `Lens` is the Python entry point.

lens = precompute.Lens.load("HuggingFaceTB/SmolLM2-1.7B-Instruct")
lens.ask("Which is a metal?", ["wood", "iron"]).ablate("L17H19").predicted
"""

from typing import TYPE_CHECKING, Any

from precompute.extras import prefer_huge_pages, require_precompute_extra

if TYPE_CHECKING:
    from precompute.lens import Answer, Lens

__all__ = ["Answer", "Lens"]


def __getattr__(name: str) -> Any:
    """Imports torch on first use of a name, as every command imports this module."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_precompute_extra()
    prefer_huge_pages()
    from precompute import lens

    return getattr(lens, name)
