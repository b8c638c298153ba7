"""Judges a sampler by what it does to a sample of the latent, so that its name never matters."""

import math
from collections import deque

import numpy as np

from .record import Reason
from .trajectory import Trajectory

MEMORY = 5  # evaluations; the host's multistep samplers reach back four
ROUGH_SHARE = 0.003
RENOISED_SHARE = 0.9


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.square(values).mean())


class SamplerWatch:
    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        self._seen: deque[list[np.ndarray]] = deque(maxlen=MEMORY)  # each a latent and its guided prediction
        self._sigma = math.inf
        self._step = 0.0
        self._count = 0
        self._rose = False
        self._strayed = False
        self.rough = False
        self.is_euler = True
        self.evaluations_per_step = 1

    def observe(self, sigma: float, latent: np.ndarray, last_prediction: list[np.ndarray]) -> Reason | None:
        """Takes in an evaluation's input. Returns the reason, if any, that it cannot be forecast."""
        step, fresh = self._trajectory.step_of(sigma), 0.0
        if self._seen and sigma > 0:
            self._seen[-1] += last_prediction
            fresh = self._unexplained(latent) / sigma
            self.is_euler &= self._follows_euler(sigma, latent)
        self._rose |= step < self._step
        if step.is_integer():
            self._strayed = False
            if self._step < step < self._trajectory.steps:
                self.evaluations_per_step = math.ceil(self._count / step)
        elif step > math.floor(self._step) + 1:
            self._strayed = True  # it passed a level of the schedule without stopping there
        self.rough |= fresh > ROUGH_SHARE
        self._seen.append([latent])
        self._sigma, self._step, self._count = sigma, step, self._count + 1
        if self._rose:
            return Reason.RISING
        if self._strayed:
            return Reason.OFF_SCHEDULE
        return Reason.RENOISED if fresh > RENOISED_SHARE else None

    def _unexplained(self, latent: np.ndarray) -> float:
        """A plain solver only mixes latents and guided predictions. The rest is new noise, or CFG++'s extra pull."""
        basis = np.stack([vector for evaluation in self._seen for vector in evaluation])
        gram, target = basis @ basis.T, basis @ latent
        if not (np.isfinite(gram).all() and np.isfinite(target).all()):
            return 0.0
        return _rms(latent - np.linalg.lstsq(gram, target, rcond=1e-12)[0] @ basis)

    def _follows_euler(self, sigma: float, latent: np.ndarray) -> bool:
        before, guided = self._seen[-1][0], self._seen[-1][-1]
        if not sigma < self._sigma:
            return False
        move = (before - guided) * (sigma / self._sigma - 1)
        return _rms(latent - before - move) <= 1e-6 * _rms(latent)
