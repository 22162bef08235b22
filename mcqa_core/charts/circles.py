"""The geometry of an area-proportional Venn diagram of two or three sets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]


@dataclass(frozen=True)
class Circles:
    centres: Points
    """[circle, x and y]."""
    radii: NDArray[np.float64]

    def fit_into(self, centre: tuple[float, float], size: tuple[float, float]) -> Circles:
        """Scale and translate the circles to fill a box."""
        low = (self.centres - self.radii[:, None]).min(axis=0)
        high = (self.centres + self.radii[:, None]).max(axis=0)
        scale = (np.array(size) / (high - low)).min()
        return Circles((self.centres - (low + high) / 2) * scale + centre, self.radii * scale)

    def compute_clearance(self, points: Points, inside: Sequence[bool]) -> NDArray[np.float64]:
        """Each point's signed distance into the region that is `inside` exactly those circles."""
        depths = self.radii - np.linalg.norm(points[..., None, :] - self.centres, axis=-1)
        return np.where(inside, depths, -depths).min(axis=-1)


def layout_circles(sets: Sequence[set[str]]) -> Circles:
    """Circles whose areas and pairwise intersections equal the sizes of the sets and intersections.

    Three circles have too few degrees of freedom to fit the triple intersection too.
    """
    radii = np.sqrt([len(members) / math.pi for members in sets])
    distances = [
        _solve_distance(radii[a], radii[b], len(sets[a] & sets[b]))
        for a, b in combinations(range(len(sets)), 2)
    ]
    centres = [(0.0, 0.0), *((distance, 0.0) for distance in distances[:1])]
    if len(sets) == 3:
        ab, ac, bc = distances
        x = np.clip((ab**2 + ac**2 - bc**2) / (2 * ab), -ac, ac) if ab > 1e-6 else 0.0
        centres.append((x, math.sqrt(max(ac**2 - x**2, 0))))
    return Circles(np.array(centres), radii)


def _compute_intersection_area(first: float, second: float, distance: float) -> float:
    if distance <= abs(first - second):
        return math.pi * min(first, second) ** 2
    area = 0.0
    for near, far in ((first, second), (second, first)):
        angle = math.acos(np.clip((distance**2 + near**2 - far**2) / (2 * distance * near), -1, 1))
        area += near**2 * (angle - math.sin(2 * angle) / 2)
    return area


def _solve_distance(first: float, second: float, shared: int) -> float:
    """By bisection: the distance at which circles of these radii share an area of `shared`."""
    low, high = abs(first - second), first + second
    for _ in range(40):
        midpoint = (low + high) / 2
        is_too_close = _compute_intersection_area(first, second, midpoint) > shared
        low, high = (midpoint, high) if is_too_close else (low, midpoint)
    return high
