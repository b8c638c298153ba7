"""What a sampler does with the model's predictions, whatever its name."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..reasons import Reason
from ..trajectory import TOLERANCE
from . import numbers
from .stream import Stream


@dataclass(frozen=True)
class Solver:
    """x[k] = carry[k] x[k − 1] + Σᵢ gains[k, :, i] · predictions[k − 1 − i] + noise. The last x is the result."""

    sigmas: np.ndarray  # of each evaluation
    carry: np.ndarray
    gains: np.ndarray  # on the guided prediction, and then on the negative's if the sampler uses CFG++
    fresh: np.ndarray  # the noise added just before each evaluation, over its sigma
    cfg: float = 1.0
    guessed: bool = False
    brownian: bool = False  # its noise comes from one Brownian path, and so is the same at any number of steps

    @classmethod
    def euler(cls, levels: np.ndarray, fresh: np.ndarray, stream: Stream, cfg: float = 1.0, lags: int = 1) -> "Solver":
        """The guess for an unknown sampler. The last of the levels is the result's."""
        carry = np.append(1, levels[1:] / levels[:-1].clip(1e-12)) * np.sqrt(1 - np.append(fresh, 0).clip(max=1) ** 2)
        signal, gains = 1 - stream.flow * levels, np.zeros((len(levels), 1, lags))
        gains[1:, 0, 0] = signal[1:] - carry[1:] * signal[:-1]
        if stream.velocity:  # the picture is x − σ v
            carry = carry + gains[:, 0, 0]
            gains[1:, 0, 0] *= -levels[:-1] / stream.velocity
        return cls(levels[:-1], carry, gains, fresh, cfg, guessed=True)

    def without_first(self) -> "Solver | None":
        rest = replace(self, sigmas=self.sigmas[1:], carry=self.carry[1:], gains=self.gains[1:], fresh=self.fresh[1:])
        return rest if len(rest.sigmas) else None

    @property
    def lags(self) -> int:
        return self.gains.shape[2]

    @cached_property
    def stochastic(self) -> bool:
        return bool(self.fresh.max(initial=0) > numbers.FRESH)

    @property
    def takes_pictures(self) -> bool:
        """A step toward a picture lets go of some of x, where a step along a velocity keeps all of it."""
        return bool(self.carry.prod() < 1 - TOLERANCE)

    @property
    def cfg_pp(self) -> bool:
        return self.gains.shape[1] > 1

    @property
    def volatile(self) -> bool:
        """Fresh noise or CFG++ keeps stirring up what had settled."""
        return self.stochastic or self.cfg_pp

    @cached_property
    def pushes(self) -> np.ndarray:
        """[k, i] is the gain of prediction k in the latent i + 1 evaluations later."""
        gains = np.pad(self.gains.sum(1), [(0, self.lags), (0, 0)])
        return np.stack([gains[1 + lag :, lag][: len(self.sigmas)] for lag in range(self.lags)], 1)

    @cached_property
    def guided_share(self) -> np.ndarray:
        """In each step, with the negative as the rest. CFG++ is then plain CFG, at a scale this many times larger."""
        guided, both = self.gains[1:, 0, 0], self.pushes[:, 0]
        return np.divide(guided, both, out=np.ones(len(both)), where=(abs(both) > TOLERANCE) & (guided != 0))

    def force_reasons(self) -> list[Reason | None]:
        """Why each evaluation cannot be forecast, if so."""
        before, two_before = (np.append([np.inf] * n, self.sigmas)[: len(self.sigmas)] for n in (1, 2))
        moved, noisy = ~np.isclose(self.sigmas, before, TOLERANCE), self.fresh > numbers.FRESH
        returns = moved & np.isclose(self.sigmas, two_before, TOLERANCE)
        rises = self.sigmas > numbers.RISE * np.where(noisy, two_before, before)  # an ancestral midpoint may lie low
        levels = moved.cumsum()
        loops = (np.bincount(levels) > 2) & (np.bincount(levels, noisy) > 1)
        causes = {
            Reason.RISING: np.full(len(before), (returns | rises).any()),
            Reason.RENOISED: self.fresh > numbers.RENOISED,
            Reason.INNER_LOOP: loops[levels],
        }
        return [next((why for why, holds in causes.items() if holds[k]), None) for k in range(len(before))]
