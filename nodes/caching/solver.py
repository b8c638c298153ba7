"""What a sampler does with the model's predictions, whatever its name."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .reasons import Reason
from .stream import Stream
from .trajectory import TOLERANCE, Trajectory

LAGS = 16  # evaluations; ComfyUI's multistep samplers reach back four, and some echo for longer
DRIFT = 0.2  # under fresh noise, the weight that a stream's own clock keeps
PASSING = 0.3  # how much of a move that the solver takes back, or of CFG++'s pull, still reaches the result
STOCHASTIC = 0.08  # fresh noise, as a share of all the noise, below which it is ignored
MOST_OVERSHOOT = 4.0
RENOISED = 0.9
RISE = 1.06  # samplers that understate sigma to add detail rise by less when they stop
FEWEST_FREE, MOST_FREE = 64, 1024  # elements, to judge a sampler by


@dataclass(frozen=True)
class Solver:
    """x[k] = carry[k] x[k − 1] + Σᵢ gains[k, :, i] · predictions[k − 1 − i] + noise. The last x is the result."""

    sigmas: np.ndarray  # of each evaluation
    carry: np.ndarray
    gains: np.ndarray  # on the guided prediction, and then the negative's if the sampler uses CFG++
    fresh: np.ndarray  # the noise added just before each evaluation, over its sigma
    cfg: float = 1.0
    guessed: bool = False

    @classmethod
    def first_order(cls, sigmas: np.ndarray, fresh: np.ndarray, flow: bool = True) -> "Solver":
        """Euler's method through these levels, of which the last is the result's."""
        ratios = np.append(1, sigmas[1:] / sigmas[:-1].clip(1e-12))
        carry = ratios * np.sqrt(1 - np.append(fresh, 0).clip(max=1) ** 2)
        gains = np.zeros((len(sigmas), 1, LAGS))
        signal = 1 - flow * sigmas
        gains[1:, 0, 0] = signal[1:] - carry[1:] * signal[:-1]
        return cls(sigmas[:-1], carry, gains, fresh, guessed=True)

    @cached_property
    def stochastic(self) -> bool:
        return bool(self.fresh.max(initial=0) > STOCHASTIC)

    @property
    def volatile(self) -> bool:
        """Whether it adds noise or uses CFG++, so that what a skip costs depends on more than the noise level."""
        return self.stochastic or self.gains.shape[1] > 1

    def clock(self, stream: Stream) -> np.ndarray:
        """The time of each evaluation. Fresh noise moves a prediction even where sigma stays put."""
        times = np.maximum.accumulate(stream.clock(self.sigmas))
        return np.cumsum(self.fresh**2) + DRIFT * times if self.stochastic else times

    def influence(self) -> np.ndarray:
        """How far each prediction moves the latent: for good, and in part for what later steps take back."""
        count = len(self.sigmas)
        lasting, passing = np.zeros((2, count, self.gains.shape[1]))
        carried = np.log(self.carry.clip(0.1)).cumsum()
        for lag in range(min(LAGS, count)):
            gains = self.gains[1 + lag :, :, lag]
            lasting[: len(gains)] += gains / np.exp(carried[1 + lag :] - carried[1 : len(gains) + 1]).clip(0.1)[:, None]
            passing[: len(gains)] += abs(gains)
        net = abs(lasting.sum(1))
        if self.guessed:  # any stage of a step may be the one that counts
            return np.lib.stride_tricks.sliding_window_view(np.pad(net, 1), 3).max(1)
        return net + PASSING * (passing[:, 0] - abs(lasting[:, 0]) + self.cfg**2 * passing[:, 1:].sum(1))

    def overshoot(self) -> np.ndarray:
        """How many times further than Euler's step each prediction first moves the latent."""
        euler = 1 - np.append(self.sigmas[1:], 0) / self.sigmas.clip(1e-12)
        ratios = np.divide(abs(self.gains[1:, 0, 0]), euler, out=np.ones(len(euler)), where=euler > TOLERANCE)
        return ratios.clip(1, MOST_OVERSHOOT)

    def force_reasons(self) -> list[Reason | None]:
        """Why each evaluation cannot be forecast, if so."""
        before = np.append(np.inf, self.sigmas[:-1])
        noisy = self.fresh > STOCHASTIC
        levels = np.cumsum(~np.isclose(self.sigmas, before, TOLERANCE))
        looping = (np.bincount(levels) > 2) & (np.bincount(levels, noisy) > 1)
        # An ancestral midpoint may lie below the next level.
        highest = np.where(noisy, np.append(np.inf, before[:-1]), before)
        returns = np.append(False, levels[1:] > levels[:-1]) & np.isclose(
            self.sigmas, np.append(0, before[:-1]), TOLERANCE
        )
        causes = {
            Reason.RISING: np.full(len(before), (returns | (self.sigmas > RISE * highest)).any()),
            Reason.RENOISED: self.fresh > RENOISED,
            Reason.INNER_LOOP: looping[levels],
        }
        return [next((why for why, holds in causes.items() if holds[k]), None) for k in range(len(before))]


class Watch:
    """Checks a dry run's solver against the real calls, and guesses one where there is none or it proves wrong."""

    def __init__(self, trajectory: Trajectory, known: Solver | None, flow: bool) -> None:
        self._trajectory, self._known, self._flow = trajectory, known, flow
        self._sigmas: list[float] = []
        self._fresh: list[float] = []
        self._arrivals: dict[int, int] = {}  # the evaluation that first met each level of the schedule
        self._seen: deque[np.ndarray] = deque(maxlen=10)  # samples of latents and guided predictions
        self._masks: deque[np.ndarray] = deque(maxlen=2)
        self._judged = False
        self._strayed = False  # it passed the schedule's second level without stopping there

    def observe(
        self, sigma: float, x: np.ndarray, last_guided: np.ndarray | None, mask: np.ndarray | None
    ) -> tuple[Solver, Reason | None]:
        """The solver as it now looks, and why that cannot be trusted, if so."""
        now, step, known = len(self._sigmas), self._trajectory.step_of(sigma), self._known
        self._seen.extend([] if last_guided is None else [last_guided])
        self._masks.append(np.ones_like(x) if mask is None else mask)
        self._sigmas.append(sigma)
        checked = now and sigma > 0 and not (known and known.volatile)
        self._fresh.append(self._unexplained(x) / sigma if checked else 0.0)
        self._seen.append(x)
        self._strayed |= step > 1 and not step.is_integer() and len(self._arrivals) < 2
        if step.is_integer():
            self._arrivals.setdefault(int(step), now)
        foreseen = known and now < len(known.sigmas) and abs(sigma - known.sigmas[now]) <= TOLERANCE * sigma
        if known and foreseen and self._fresh[now] <= STOCHASTIC:
            self._fresh[now] = known.fresh[now]
            return known, None
        self._known = None
        return self._guess(step)

    def _guess(self, step: float) -> tuple[Solver, Reason | None]:
        """Euler's method, with as many evaluations in each step to come as the latest one took."""
        last, latest = self._trajectory.steps, list(self._arrivals.items())[-2:]
        levels_passed, evaluations = np.diff(latest, axis=0)[0] if latest[1:] else (1, 1)
        per_step = max(round(evaluations / levels_passed), 1)
        ahead = np.arange((last - 1) * per_step + 1) / per_step
        ahead = np.append(ahead[ahead > step + 0.25 / per_step], last)
        levels = np.interp(ahead, np.arange(last + 1), self._trajectory.levels)
        # A stage with no noise of its own would look free to skip, and may be the one that counts.
        fresh = np.maximum(self._fresh, np.minimum([0, *self._fresh[:-1]], RENOISED))
        fresh = np.append(fresh, np.full(len(levels) - 1, fresh[-per_step:].mean()))
        solver = Solver.first_order(np.append(self._sigmas, levels), fresh, self._flow)
        may_be_last = step > last - 2 and not step.is_integer() and per_step == 1
        if self._strayed or may_be_last:
            return solver, Reason.OFF_SCHEDULE
        if len(latest) < 2:
            return solver, Reason.WARM_UP
        return solver, None if self._judged or len(self._sigmas) < 2 else Reason.MASKED

    def _unexplained(self, x: np.ndarray) -> float:
        """A solver only mixes latents and predictions. The rest is fresh noise, seen where the mask leaves x free."""
        mask = np.minimum.reduce(list(self._masks))
        free = np.flatnonzero(mask > 0.8 * mask.max())
        free = free[:: len(free) // MOST_FREE | 1]
        basis, x = np.stack([sample[free] for sample in self._seen]), x[free]
        gram, target = basis @ basis.T, basis @ x
        if len(x) < min(FEWEST_FREE, len(mask)) or not (np.isfinite(gram).all() and np.isfinite(target).all()):
            return 0.0
        self._judged = True
        return float(np.std(x - np.linalg.lstsq(gram, target, rcond=1e-12)[0] @ basis) / mask[free].mean())
