"""The tuned forecast: follows one conditioning's prediction, and makes up for its misses afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from .forecast import History
from .record import Reason
from .settings import CacheSettings

MAX_LAMBDA = 4.0
FOLLOW = 0.25  # the share of a sampler's new noise that shows in the model's picture
GIVE = 0.4  # the share of a small shift of the latent that the model's picture does not follow


def damped(reach: float) -> float:
    """A line is good for a short way, and overshoots on long gaps."""
    return reach * min(max(1.3 - 0.7 * abs(reach), 0.5), 1.0)


@dataclass(frozen=True)
class Skipped:
    sigma: float
    stride: float  # the change in sigma over the step taken from here


class PredictionLane:
    """Follows the velocity (x − denoised) / σ, or mostly the denoised picture when the sampler is rough."""

    def __init__(self, settings: CacheSettings) -> None:
        self._settings = settings
        self._past = History(settings, length=2)
        self._rough = False

    def roughen(self) -> None:
        if not self._rough:
            self._rough, self._past = True, History(self._settings, length=2)

    @property
    def peaks(self) -> list[Tensor]:
        return self._past.peaks

    def obstacle(self, sigma: float, peak: float) -> Reason | None:
        if len(self._past.times) < 2:
            return Reason.CHANGED
        return None if self._past.stays_finite(self._weights(sigma), peak) else Reason.NOT_FINITE

    def forecast(self, x: Tensor, sigma: float) -> Tensor:
        value = self._past.combine(self._weights(sigma), x.device)
        return (value.add_(x, alpha=FOLLOW) if self._rough else value.mul_(-sigma).add_(x)).to(x.dtype)

    def learn(
        self, x: Tensor, sigma: float, denoised: Tensor, gap: Sequence[Skipped] = (), stride: float = 0.0
    ) -> Tensor:
        """Takes in a computed prediction. Given the skipped steps before it, returns it corrected in hindsight."""
        if sigma <= 0:
            return denoised
        if self._rough:
            self._past.add(sigma, (denoised - FOLLOW * x).float())
            return denoised
        velocity = (x - denoised).float() / sigma
        if gap and stride and self._past.times and self._past.times[0] > sigma:
            missed = self._missed(sigma, velocity, gap)
            velocity += missed * (GIVE / sigma)
            denoised = (x - sigma * (velocity + missed / stride)).to(denoised.dtype)
        self._past.add(sigma, velocity)
        return denoised

    def allow_for(self, shift: Tensor) -> None:
        """For a solver that corrects the latent itself: the latest velocity now stands for x + `shift`."""
        latest = self._past.values[0]
        latest += shift.to(latest.device) * (GIVE / self._past.times[0])

    def _weights(self, sigma: float) -> list[float]:
        return self._past.weights(sigma, MAX_LAMBDA, damp=damped)

    def _missed(self, sigma: float, velocity: Tensor, gap: Sequence[Skipped]) -> Tensor:
        """How much further x would have moved had the skipped velocities lain on the line to this one.

        `velocity` was itself taken at the displaced x, which the divisor allows for.
        """
        latest = self._past.times[0]
        new_share = sum(step.stride * (step.sigma - latest) / (sigma - latest) for step in gap)
        old_shares = -np.array([step.stride for step in gap]) @ np.array([self._weights(step.sigma) for step in gap])
        old_shares[0] += sum(step.stride for step in gap) - new_share
        missed = self._past.combine(old_shares.tolist(), velocity.device).add_(velocity, alpha=new_share)
        return missed / (1 - GIVE * new_share / sigma)
