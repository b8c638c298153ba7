"""Where a noise level lies in a run, and in the full trajectory from noise to picture."""

import bisect
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

TOLERANCE = 1e-4  # relative; samplers rebuild sigmas through logarithms


@dataclass(frozen=True)
class Trajectory:
    sigmas: Sequence[float]
    before: Sequence[float] = ()  # the full trajectory's other levels, for img2img and split schedules
    after: Sequence[float] = ()

    @property
    def steps(self) -> int:
        return len(self.sigmas) - 1

    @property
    def partial(self) -> bool:
        return len(self.before) + len(self.after) > 0

    @cached_property
    def levels(self) -> np.ndarray:
        return np.array(self.sigmas)

    def step_of(self, sigma: float) -> float:
        """Fractional for a level between two of the schedule's."""
        below = bisect.bisect_left(self.sigmas, -sigma * (1 + TOLERANCE), key=operator.neg)
        if below > self.steps:
            return float(self.steps)
        if not below or self.sigmas[below] >= sigma * (1 - TOLERANCE):
            return float(below)
        return below - (sigma - self.sigmas[below]) / (self.sigmas[below - 1] - self.sigmas[below])

    def leaps(self, sigma: float, following: float) -> bool:
        """Whether a sampler that goes from one of the schedule's levels to the other leaves one out."""
        first, last = self.step_of(sigma), self.step_of(following)
        between = self.sigmas[int(first) : int(last)]
        left_out = any(following * (1 + 2 * TOLERANCE) < level < sigma * (1 - 2 * TOLERANCE) for level in between)
        return first.is_integer() and last.is_integer() and left_out

    def rest(self, last: float, sigma: float) -> "Trajectory":
        """What is left for a run that starts afresh at `sigma`, after an evaluation at `last`."""
        step = self.step_of(sigma)
        if not step.is_integer() or sigma > last:  # it stands in for the next level
            step = self.step_of(last) + 1
        first = min(int(step), self.steps - 1)
        below = [level for level in self.sigmas[first + 1 : -1] if level < sigma]
        return Trajectory([sigma, *below, self.sigmas[-1]], [*self.before, *self.sigmas[:first]], self.after)

    def position(self, sigma: float) -> float:
        """From 0 at pure noise to 1 at the picture."""
        return (len(self.before) + self.step_of(sigma)) / max(len(self.before) + self.steps + len(self.after), 1)
