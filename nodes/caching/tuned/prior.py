"""What is assumed of one stream before a run: how a prediction depends on x, and how the rest of it drifts."""

import math

import numpy as np
import torch

from ..trajectory import TOLERANCE
from . import numbers
from .solver import Solver
from .stream import Stream


def trend_model(ticks: np.ndarray, order: int, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """How y and its first `order` derivatives move over each tick of the clock, and the covariance that they gain."""
    size = order + 1
    fading = -math.log(max(alpha, 1e-6)) / math.log(4)  # α of a derivative is left when the noise is a quarter
    drift = np.eye(size, k=1) - np.diag([0, *[fading] * order])
    # The covariance follows a linear equation too, with the noise's strengths as a constant input.
    spread = np.zeros((size**2 + 1, size**2 + 1))
    spread[:-1, :-1] = np.kron(drift, np.eye(size)) + np.kron(np.eye(size), drift)
    spread[:-1, -1] = np.diag([numbers.ROUGHNESS, *[1] * order]).ravel()
    moves, gained = (torch.from_numpy(ticks[:, None, None] * one).matrix_exp().numpy() for one in (drift, spread))
    return moves, gained[:, :-1, -1].reshape(-1, size, size)


class Prior:
    """A prediction is F x + h y. Each attribute has an entry for every evaluation, or for the way to the next."""

    def __init__(self, stream: Stream, solver: Solver, order: int = 1, alpha: float = 0.5) -> None:
        level, scale, pace = stream.flow_coordinates(solver.sigmas)
        followed = numbers.NOISE_FOLLOWED if solver.stochastic else 1.0  # with all of x, −y is the velocity
        own_h = 1 - (1 - level) * followed
        self.F, self.h = scale * (1 - pace * (1 - followed)), pace * own_h
        if stream.velocity:
            per_sigma = stream.velocity / level
            self.F, self.h = (1 - self.F) * per_sigma, -self.h * per_sigma

        # Gaussian pictures give the denoiser's Jacobian, along the layout.
        self._jacobian = (1 - level) / ((1 - level) ** 2 + (level / stream.layout_ratio) ** 2)
        self._followed, self._per_x = followed, scale / own_h
        self.doubt = numbers.JACOBIAN_DOUBT * np.maximum(self._jacobian, followed) * self._per_x

        # Each octave of noise settles finer and weaker detail. Guidance mixes two branches' changes.
        clock, guidance = stream.clock(solver.sigmas), solver.cfg * solver.guided_share
        mixed = np.hypot(guidance, guidance - 1)
        decay = numbers.STIRRED_DECAY if solver.cfg_pp else 1.0
        amplitude = mixed * np.exp(-decay * clock) / own_h
        self.variance = amplitude**2

        # Fresh noise changes little before the layout forms, and changes both branches much alike.
        stirred = np.sqrt(mixed) * np.exp(-numbers.STIRRED_DECAY * clock) * -np.expm1(-clock) / own_h
        stirred *= solver.fresh * solver.stochastic

        # Of two evaluations at one level, the first is at Euler's guess of the latent, which lags by this much.
        lag = np.diff(clock) * -np.expm1(-np.diff(clock)) / 2
        clock[1:-1] -= lag[:-1] * np.isclose(level[1:-1], level[2:], TOLERANCE)

        self.moves, self.noise = trend_model(np.diff(clock, append=clock[-1]), order, alpha)
        self.noise *= (amplitude * np.append(amplitude[1:], amplitude[-1]))[:, None, None]
        self.noise[:-1, 0, 0] += stirred[1:] ** 2 + 1e-9 * self.variance[1:]

    def coupling(self, k: int, miss: float) -> float:
        """∂y / ∂x along a forecast's error. The denoiser follows the smooth part of it, and removes the rest."""
        smooth = numbers.SMOOTH_MISS / max(miss, numbers.SMOOTH_MISS)
        return float((smooth * self._jacobian[k] - self._followed) * self._per_x[k])
