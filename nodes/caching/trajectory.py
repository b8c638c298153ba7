"""Where a noise level lies in a run, and in the whole way from noise to picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TOLERANCE = 1e-4  # relative; samplers rebuild sigmas through logarithms


@dataclass(frozen=True)
class Trajectory:
    sigmas: Sequence[float]
    start: float = 0.0  # this run's share of the whole way: less than 0 to 1 for img2img and split schedules
    end: float = 1.0

    @property
    def steps(self) -> int:
        return len(self.sigmas) - 1

    @property
    def falls(self) -> bool:
        return bool(np.all(np.diff(self.sigmas) <= 0))

    def step_of(self, sigma: float) -> float:
        """Fractional for a level between two of the schedule's."""
        levels = np.asarray(self.sigmas)
        nearest = int(np.abs(levels - sigma).argmin())
        if abs(levels[nearest] - sigma) <= TOLERANCE * sigma:
            return float(nearest)
        return float(np.interp(-sigma, -levels, np.arange(len(levels))))

    def fallen(self, step: float) -> float:
        """The share of this run's fall in sigma that lies before this step."""
        sigma = np.interp(step, np.arange(len(self.sigmas)), self.sigmas)
        return float((self.sigmas[0] - sigma) / max(self.sigmas[0] - self.sigmas[-1], 1e-12))

    def position(self, step: float) -> float:
        return self.start + (self.end - self.start) * step / self.steps
