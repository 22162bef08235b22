"""The figures that Lewis (2026) published, in the shapes of the frames that runs give."""

import tomllib
from dataclasses import dataclass
from math import nan
from typing import Final

import pandas as pd

from mcqa_core.analysis.attention import HEAD_TYPES
from mcqa_core.analysis.heads import parse_head
from mcqa_core.analysis.lists import LIST_COLUMNS
from mcqa_core.paths import DATA
from mcqa_core.prompts.formats import COMPARED_FORMATS

_FIGURES = tomllib.loads((DATA / "published.toml").read_text(encoding="utf-8"))
_TYPES = dict(zip("LNBSCO", HEAD_TYPES, strict=True))

CREDIT: str = _FIGURES["credit"]
TITLE: str = _FIGURES["title"]
URL: str = _FIGURES["url"]
BIBTEX: str = _FIGURES["bibtex"]
SOURCE = f"Published by {CREDIT}"
P = 0.8
"""Where the published lists are cut."""
OVER: Final = "correct"
"""The average of the published lists."""


@dataclass(frozen=True)
class PublishedLists:
    """One model's top-0.8 heads in both formats, as `L15H18:N` separated by spaces."""

    model: str
    domain: str
    shape: tuple[int, int]
    formats: tuple[str, ...]

    @property
    def id(self) -> str:
        return f"published-{self.model}-{self.domain}".lower()

    @property
    def name(self) -> str:
        return f"{self.model} (published) · {self.domain}"

    def head_lists(self) -> pd.DataFrame:
        """The columns of `analysis.lists.head_lists`. The effects are NaN: none were published."""
        rows = [
            (self.name, SOURCE, format, rank, name, *parse_head(name), _TYPES[code])
            for format, heads in zip(COMPARED_FORMATS, self.formats, strict=True)
            for rank, (name, code) in enumerate((item.split(":") for item in heads.split()), 1)
        ]
        frame = pd.DataFrame(rows, columns=LIST_COLUMNS)
        depth = (frame["layer"] + 1) / self.shape[0]
        return frame.assign(effect=nan, cumulative=nan, n=nan, depth=depth, p=P)


def published_lists() -> dict[str, PublishedLists]:
    """The three published pairs of head lists, by id."""
    lists = [
        PublishedLists(
            item["model"],
            item["domain"],
            tuple(item["shape"]),
            tuple(item[format] for format in COMPARED_FORMATS),
        )
        for item in _FIGURES["lists"]
    ]
    return {item.id: item for item in lists}


def published_accuracy() -> pd.DataFrame:
    """model, domain, question-first, options-first, source."""
    rows = [
        (model, domain, *pair, SOURCE)
        for model, domains in _FIGURES["accuracy"].items()
        for domain, pair in domains.items()
    ]
    return pd.DataFrame(rows, columns=["model", "domain", *COMPARED_FORMATS, "source"])
