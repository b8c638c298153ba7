"""Checks a dry run's solver against the sampler's real calls, and guesses one where there is none or it is wrong."""

from collections import deque

import numpy as np

from ..reasons import Reason
from ..trajectory import TOLERANCE, Trajectory
from . import numbers
from .solver import Solver
from .stream import Stream

FEWEST_FREE, MOST_FREE = 64, 1024  # elements, to judge a sampler by


class Watch:
    def __init__(self, trajectory: Trajectory, stream: Stream, solver: Solver) -> None:
        self._trajectory, self._stream, self.solver = trajectory, stream, solver
        self._sigmas: list[float] = []
        self._fresh: list[float] = []
        self._arrivals: dict[int, int] = {}  # the evaluation that first met each level of the schedule
        self._seen: deque[np.ndarray] = deque(maxlen=10)  # samples of latents and guided predictions
        self._mask = np.ones(1)
        self._judged = False  # whether enough of x has been free of the mask to see fresh noise
        self._strayed = False  # it passed the schedule's second level without stopping there

    def observe(self, sigma: float, x: np.ndarray, guided: np.ndarray | None, mask: np.ndarray) -> Reason | None:
        """`guided` is the last evaluation's. Brings `solver` up to date. Returns any doubt about it."""
        now, step, solver = len(self._sigmas), self._trajectory.step_of(sigma), self.solver
        expected = now < len(solver.sigmas) and abs(sigma - solver.sigmas[now]) <= TOLERANCE * sigma
        fresh = solver.fresh[now] if expected else 0.0
        if guided is not None:
            self._seen.append(guided)
            if sigma > 0 and (solver.guessed or not solver.volatile):
                seen = self._unexplained(x, np.minimum(mask, self._mask)) / sigma
                expected, fresh = expected and abs(seen - fresh) <= numbers.FRESH, seen
        self._seen.append(x)
        self._sigmas.append(sigma)
        self._fresh.append(fresh)
        self._mask = mask
        self._strayed |= step > 1 and not step.is_integer() and len(self._arrivals) < 2
        if step.is_integer():
            self._arrivals.setdefault(int(step), now)
        if not expected or (solver.guessed and len(self._arrivals) < 3):
            self.solver = self._guess(step)
        return self._doubt(step) if self.solver.guessed else None

    def _per_step(self) -> int:
        """The evaluations that the latest whole step took."""
        (earlier, then), (later, now) = [(-1, -1), (-1, -1), *self._arrivals.items()][-2:]
        return max(round((now - then) / (later - earlier)), 1) if earlier >= 0 else 1

    def _guess(self, step: float) -> Solver:
        """Euler's method, with as many evaluations and as much noise in each step to come as in the latest."""
        last, per_step = self._trajectory.steps, self._per_step()
        ahead = np.arange((last - 1) * per_step + 1) / per_step
        ahead = np.append(ahead[ahead > step + 0.25 / per_step], last)
        levels = np.interp(ahead, np.arange(last + 1), self._trajectory.levels)
        # A stage with no noise of its own would look free to skip, and may be the one that counts.
        fresh = np.maximum(self._fresh, np.minimum([0, *self._fresh[:-1]], numbers.RENOISED))
        fresh = np.append(fresh, np.full(len(levels) - 1, fresh[-per_step:].mean()))
        return Solver.euler(np.append(self._sigmas, levels), fresh, self._stream, self.solver.cfg, self.solver.lags)

    def _doubt(self, step: float) -> Reason | None:
        may_be_last = step > self._trajectory.steps - 2 and not step.is_integer() and self._per_step() == 1
        if self._strayed or may_be_last:
            return Reason.OFF_SCHEDULE
        if len(self._arrivals) < 2:
            return Reason.WARM_UP
        if self._per_step() > 2 and self.solver.force_reasons()[max(self._arrivals.values()) - 1] is Reason.INNER_LOOP:
            return Reason.INNER_LOOP  # the last step looped, so this one may
        return None if self._judged else Reason.MASKED

    def _unexplained(self, x: np.ndarray, mask: np.ndarray) -> float:
        """A solver only mixes latents and predictions. The rest is fresh noise, seen where the mask leaves x free."""
        free = np.flatnonzero(mask > 0.8 * mask.max())
        free = free[:: len(free) // MOST_FREE | 1]
        basis, x = np.stack([sample[free] for sample in self._seen]), x[free]
        gram, target = basis @ basis.T, basis @ x
        if len(x) < min(FEWEST_FREE, len(mask)) or not (np.isfinite(gram).all() and np.isfinite(target).all()):
            return 0.0
        self._judged = True
        return float(np.std(x - np.linalg.lstsq(gram, target, rcond=1e-12)[0] @ basis) / mask[free].mean())
