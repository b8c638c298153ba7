"""Where a noise level lies in a run, and in the full trajectory from noise to picture."""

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

    @cached_property
    def levels(self) -> np.ndarray:
        return np.array(self.sigmas)

    def step_of(self, sigma: float) -> float:
        """Fractional for a level between two of the schedule's."""
        nearest = int(np.abs(self.levels - sigma).argmin())
        if abs(self.levels[nearest] - sigma) <= TOLERANCE * sigma:
            return float(nearest)
        return float(np.interp(-sigma, -self.levels, np.arange(len(self.levels))))

    def position(self, sigma: float) -> float:
        """From 0 at pure noise to 1 at the picture."""
        return (len(self.before) + self.step_of(sigma)) / max(len(self.before) + self.steps + len(self.after), 1)
