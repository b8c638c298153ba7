"""The Kalman filter's covariance. It does not depend on the pictures, so it also prices a plan before step 0.

The state is the trend (y, then its derivatives) and the offset (how far the uncached run's x lies from the
sampler's, then what a multistep solver will yet add to that at each later evaluation).
"""

import numpy as np

from . import numbers
from .prior import Prior
from .solver import Solver

VAGUE = 1e4  # times the usual variance: as good as unknown


class Filter:
    """Any covariance may be a stack of them."""

    def __init__(self, prior: Prior, solver: Solver) -> None:
        self.prior, self._solver = prior, solver
        self.offset = prior.moves.shape[1]  # its place in the state
        self.size = self.offset + solver.lags

    def offset_transition(self, k: int) -> np.ndarray:
        """To the next evaluation, if the sampler is handed the uncached run's prediction."""
        transition = np.eye(self._solver.lags, k=1)
        transition[0, 0] = self._solver.carry[k + 1]
        return transition

    def transition(self, k: int) -> np.ndarray:
        """Of the state's error. The prediction that is handed over errs by F and h times those of x and y."""
        d, pushes = self.offset, self._solver.pushes[k]
        transition = np.zeros((self.size, self.size))
        transition[:d, :d], transition[d:, d:] = self.prior.moves[k], self.offset_transition(k)
        transition[d:, 0] += self.prior.h[k] * pushes
        transition[d:, d] += self.prior.F[k] * pushes
        return transition

    def jump(self, k: int) -> np.ndarray:
        """The covariance that is gained where the model changes just before evaluation k."""
        return self.prior.variance[k] * np.diag([VAGUE, *[1] * (self.offset - 1), *[0] * self._solver.lags])

    def predict(self, covariance: np.ndarray, k: int) -> np.ndarray:
        transition, rows = self.transition(k), (-1, self.size)  # a stack's rows make one product, which is faster
        half = (covariance.reshape(rows) @ transition.T).reshape(covariance.shape)
        predicted = (half.swapaxes(-1, -2).reshape(rows) @ transition.T).reshape(covariance.shape)
        predicted[..., : self.offset, : self.offset] += self.prior.noise[k]
        return predicted

    def update(self, covariance: np.ndarray, k: int, miss: float) -> tuple[np.ndarray, np.ndarray]:
        """The gain, and the covariance after it. The model sees our estimate of x, so it tells of that error too."""
        observed = np.zeros(self.size)
        observed[0], observed[self.offset] = 1, -self.prior.coupling(k, miss)
        shared = covariance[..., 0] + observed[self.offset] * covariance[..., self.offset]
        variance = shared @ observed + self.prior.doubt[k] ** 2 * abs(covariance[..., self.offset, self.offset])
        gain = shared / variance[..., None]
        return gain, covariance - gain[..., :, None] * shared[..., None, :]

    def influence(self, coupled: bool = True) -> np.ndarray:
        """How far the state's error after each evaluation moves the result, if all the later ones are computed."""
        d, rows = self.offset, np.zeros((len(self._solver.sigmas), self.size))
        ahead = np.eye(self.size)[d]
        for k in reversed(range(len(rows))):
            rows[k] = ahead @ self.transition(k)
            ahead[d:] = rows[k, d:]
            ahead[d] += rows[k, 0] * self.prior.coupling(k, numbers.USUAL_MISS) * coupled
        return rows
