"""What a sampler does with the model's predictions, whatever its name."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from .record import Reason
from .trajectory import TOLERANCE, Trajectory

LAGS = 16  # evaluations; ComfyUI's multistep samplers reach back four, and some echo for longer
STOCHASTIC = 0.08  # fresh noise, as a share of all the noise, below which it is ignored
RENOISED = 0.9
RISE = 1.06  # samplers that understate sigma to add detail rise by less when they stop
FEWEST_FREE = 64  # elements, to judge a sampler by


@dataclass(frozen=True)
class Solver:
    """x[k] = carry[k] x[k − 1] + Σᵢ gains[k, :, i] · predictions[k − 1 − i] + noise. The last x is the result."""

    sigmas: np.ndarray  # of each evaluation
    carry: np.ndarray
    gains: np.ndarray  # on the guided prediction, and then the negative's if the sampler uses CFG++
    fresh: np.ndarray  # the noise added just before each evaluation, over its sigma

    @classmethod
    def first_order(cls, sigmas: np.ndarray, fresh: np.ndarray) -> "Solver":
        """Euler's method through these levels, of which the last is the result's."""
        ratios = np.append(1, sigmas[1:] / sigmas[:-1].clip(1e-12))
        carry = ratios * np.sqrt(1 - np.append(fresh, 0).clip(max=1) ** 2)
        gains = np.zeros((len(sigmas), 1, LAGS))
        gains[:, 0, 0] = 1 - carry
        return cls(sigmas[:-1], carry, gains, fresh)

    @property
    def stochastic(self) -> bool:
        return bool(self.fresh.max(initial=0) > STOCHASTIC)

    def force_reasons(self) -> list[Reason | None]:
        """Why each evaluation cannot be forecast, if so."""
        before = np.append(np.inf, self.sigmas[:-1])
        noisy = self.fresh > STOCHASTIC
        levels = np.cumsum(~np.isclose(self.sigmas, before, TOLERANCE))
        looping = (np.bincount(levels) > 2) & (np.bincount(levels, noisy) > 1)
        highest = np.where(
            noisy, np.append(np.inf, before[:-1]), before
        )  # an ancestral midpoint may lie below the next level
        causes = {
            Reason.RISING: np.logical_or.accumulate(self.sigmas > RISE * highest),
            Reason.RENOISED: self.fresh > RENOISED,
            Reason.INNER_LOOP: looping[levels],
        }
        return [next((why for why, holds in causes.items() if holds[k]), None) for k in range(len(before))]


class Watch:
    """Guesses a solver from its real calls, where a dry run could not tell it."""

    def __init__(self, trajectory: Trajectory, sigmas: list[float], fresh: list[float]) -> None:
        self._trajectory, self._sigmas, self._fresh = trajectory, sigmas, fresh
        self._seen: deque[np.ndarray] = deque(maxlen=10)  # samples of latents and guided predictions
        self._masks: deque[np.ndarray] = deque(maxlen=2)
        self._judged = False

    def observe(
        self, sigma: float, x: np.ndarray, last_guided: np.ndarray | None, mask: np.ndarray | None
    ) -> tuple[Solver, Reason | None]:
        """The solver as it now looks, and why it cannot be trusted, if so."""
        self._seen.extend([last_guided] if last_guided is not None and self._seen else [])
        self._masks.append(np.ones_like(x) if mask is None else mask)
        self._sigmas.append(sigma)
        self._fresh.append(self._unexplained(x) / sigma if self._seen and sigma > 0 else 0.0)
        self._seen.append(x)

        steps = [self._trajectory.step_of(level) for level in self._sigmas]
        reached = [(k, step) for k, step in enumerate(steps) if step.is_integer()]
        firsts = list({step: k for k, step in reversed(reached)}.items())[:2]  # the latest two levels, where first met
        per_step = round((firsts[0][1] - firsts[1][1]) / max(firsts[0][0] - firsts[1][0], 1)) if firsts[1:] else 1
        ahead = np.arange(1, (self._trajectory.steps - 1) * max(per_step, 1) + 1) / max(per_step, 1)
        ahead = np.append(ahead[ahead > steps[-1] + 0.25 / max(per_step, 1)], self._trajectory.steps)
        levels = np.interp(ahead, np.arange(self._trajectory.steps + 1), self._trajectory.levels)
        fresh = np.append(self._fresh, np.zeros(len(levels) - 1))
        solver = Solver.first_order(np.append(self._sigmas, levels), fresh)
        if steps[-1] > 1 and len(firsts) < 2:
            return solver, Reason.OFF_SCHEDULE
        if steps[-1] > self._trajectory.steps - 2 and not steps[-1].is_integer() and per_step < 2:
            return solver, Reason.OFF_SCHEDULE  # it may be the last
        return solver, None if self._judged or len(steps) < 2 else Reason.MASKED

    def _unexplained(self, x: np.ndarray) -> float:
        """A solver only mixes latents and predictions. The rest is fresh noise, seen where the mask leaves x free."""
        mask = np.minimum.reduce(list(self._masks))
        free = mask > 0.8 * mask.max()
        basis, x = np.stack(list(self._seen))[:, free], x[free]
        gram, target = basis @ basis.T, basis @ x
        if len(x) < min(FEWEST_FREE, len(mask)) or not (np.isfinite(gram).all() and np.isfinite(target).all()):
            return 0.0
        self._judged = True
        return float(np.std(x - np.linalg.lstsq(gram, target, rcond=1e-12)[0] @ basis) / mask[free].mean())
