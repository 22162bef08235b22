"""The answer direction: for each token of a site, what sets the right option's residual apart."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
import pyarrow as pa

from mcqa_core.causal.answer_direction import NEWLINE, SITES, WORD, Location
from mcqa_core.errors import UserError
from mcqa_core.run import Run
from precompute.engine.activations import Indices
from precompute.engine.interventions import AddVector
from precompute.engine.sequences import Source
from precompute.passes.trials import Trial
from precompute.tokenizing import Prompt

TOKEN_OFFSETS = {WORD: 1, NEWLINE: 0}
"""How far each token of a site is before its option's newline."""

Directions = Mapping[str, np.ndarray]
"""For the word and for the newline, [layer, model]."""
BatchedPrompts = Sequence[tuple[Prompt, Indices]]
"""Clean prompts, each with its tokens of the batch."""


def find_site_indices(token: str, prompt: Prompt) -> list[int]:
    """The index of each option's word, or of its newline."""
    return [index - TOKEN_OFFSETS[token] for index in prompt.newline_indices]


def select_site(token: str, trial: Trial) -> Source:
    """The same tokens, for an intervention to read."""
    return trial.select(find_site_indices(token, trial.prompt))


def find_site_tokens(token: str, prompts: BatchedPrompts) -> Indices:
    """The same, as tokens of the batch, concatenated over `prompts`."""
    return np.concatenate([tokens[find_site_indices(token, prompt)] for prompt, tokens in prompts])


class AnswerDirection:
    def __init__(self, location: Location, vectors: Mapping[str, np.ndarray]) -> None:
        """`vectors` holds a direction for each token of the site."""
        self.location = location
        self.vectors = vectors
        # Trials share tokens only where they have the same intervention objects.
        self._additions: dict[tuple[str, int, float], AddVector] = {}

    @classmethod
    def from_directions(cls, location: Location, directions: Directions) -> AnswerDirection:
        tokens = SITES[location.site]
        return cls(location, {token: directions[token][location.layer] for token in tokens})

    @classmethod
    def from_run(cls, run: Run) -> AnswerDirection:
        if (frame := run.mark()).empty:
            raise UserError(
                f"The run {run.record.name} holds no direction. Repeat it with --causal, which "
                "stores one."
            )
        vectors = dict(zip(frame["token"], map(np.array, frame["direction"]), strict=True))
        return cls(Location(frame["site"].iloc[0], int(frame["layer"].iloc[0])), vectors)

    def build_table(self) -> pa.Table:
        return pa.Table.from_pylist(
            [
                {**asdict(self.location), "token": token, "direction": vector}
                for token, vector in self.vectors.items()
            ]
        )

    def create_additions(self, prompt: Prompt, strengths: Mapping[int, float]) -> list[AddVector]:
        """Interventions that add a multiple of the direction to each option in `strengths`."""
        additions = []
        for token, vector in self.vectors.items():
            for option, strength in strengths.items():
                index = prompt.newline_indices[option] - TOKEN_OFFSETS[token]
                if (key := (token, index, strength)) not in self._additions:
                    scaled = strength * vector[None]
                    self._additions[key] = AddVector(self.location.layer, [index], scaled)
                additions.append(self._additions[key])
        return additions

    def randomize(self, rng: np.random.Generator) -> AnswerDirection:
        """The control: random directions with the same norms, at the same location."""
        vectors = {}
        for token, vector in self.vectors.items():
            noise = rng.standard_normal(len(vector), dtype=np.float32)
            vectors[token] = noise * (np.linalg.norm(vector) / np.linalg.norm(noise))
        return AnswerDirection(self.location, vectors)
