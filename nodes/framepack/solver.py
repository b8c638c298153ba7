"""FramePack's noise levels, and UniPC (Zhao et al., arXiv 2302.04867) as FramePack sets it up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..caching.prediction import GIVE

MAX_ORDER = 3


def shift_for(tokens: int) -> float:
    return min(7.0, math.exp(0.5 + (1.15 - 0.5) * (tokens - 256) / (4096 - 256)))


def noise_levels(steps: int, shift: float) -> list[float]:
    even = torch.linspace(1, 0, steps + 1)
    return (shift / (shift + (1 / even - 1))).tolist()


def _weights(ratios: list[float], h: float) -> list[float]:
    """Solves the paper's order conditions, with B(h) = h. The lowest order takes one half."""
    if len(ratios) < 2:
        return [0.5] * len(ratios)
    phi, targets = math.expm1(-h), []
    for k in range(1, len(ratios) + 1):
        phi = phi / -h - 1 / math.factorial(k)
        targets.append(phi * math.factorial(k) / -h)
    return np.linalg.solve(np.vander(ratios, increasing=True).T, targets).tolist()


def _step(x: Tensor, sigma: float, target: float, denoised: Tensor, others: list[tuple[float, Tensor]]) -> Tensor:
    """From `sigma` to `target`, refined by other (sigma, denoised) points. Time is −ln σ, and α = 1."""
    h = math.log(sigma / target)
    ratios = [math.log(sigma / level) / h for level, _ in others]
    x = torch.lerp(denoised, x, target / sigma)
    for weight, ratio, (_, other) in zip(_weights(ratios, h), ratios, others, strict=True):
        x = x + h * weight / ratio * (other - denoised)
    return x


@dataclass(frozen=True)
class _State:
    """The solver just after an evaluation."""

    sigma: float
    x: Tensor
    denoised: Tensor
    earlier: list[tuple[float, Tensor]]

    def predict(self, target: float) -> Tensor:
        return _step(self.x, self.sigma, target, self.denoised, self.earlier)

    def advance(self, target: float, latest: Tensor) -> "_State":
        x = _step(self.x, self.sigma, target, self.denoised, [*self.earlier, (target, latest)])
        return _State(target, x, latest, [(self.sigma, self.denoised), *self.earlier][: MAX_ORDER - 1])

    def replay(self, gap: list[float], target: float, old: Tensor, new: Tensor) -> "_State":
        """Through the sigmas in `gap`, with velocities on the line from `old` here to `new` at `target`."""
        state = self
        for sigma in gap:
            velocity = torch.lerp(old, new, (sigma - self.sigma) / (target - self.sigma))
            state = state.advance(sigma, state.predict(sigma) - sigma * velocity)
        return state

    def response(self, gap: list[float], target: float) -> float:
        """How far x at `target` moves for each unit of `new` in a replay, which is linear."""
        zero = torch.zeros(())
        at_rest = _State(self.sigma, zero, zero, [(sigma, zero) for sigma, _ in self.earlier])
        return float(at_rest.replay(gap, target, zero, zero + 1).predict(target))


class Forecaster(Protocol):
    @property
    def open_to_revision(self) -> bool:
        """Whether the latest prediction was a forecast that the next computed one should replace."""

    def allow_for(self, shift: Tensor) -> None:
        """The latest computed prediction now stands for a latent moved by `shift`."""


def unipc(
    denoise: Callable[[Tensor, int], Tensor], x: Tensor, sigmas: Sequence[float], cache: Forecaster | None = None
) -> Tensor:
    """Evaluates `denoise(x, step)` once per step and returns its last prediction, with no step to zero.

    A computed step shows what the `cache` should have forecast before it, so the solver takes those steps again.
    """
    state = anchor = _State(sigmas[0], x, denoise(x, 0), [])
    old = (x - state.denoised) / sigmas[0]
    gap: list[float] = []
    for step, sigma in enumerate(sigmas[1:-1], 1):
        x = state.predict(sigma)
        latest = denoise(x, step)
        if cache and cache.open_to_revision:
            state, gap = state.advance(sigma, latest), [*gap, sigma]
            continue
        new = (x - latest) / sigma
        if cache and gap:
            missed = anchor.replay(gap, sigma, old, new).predict(sigma) - x
            shift = missed / (1 - GIVE / sigma * anchor.response(gap, sigma))  # `new` was taken at the displaced x
            new, latest = new + GIVE / sigma * shift, latest + (1 - GIVE) * shift
            state = anchor.replay(gap, sigma, old, new)
            cache.allow_for(shift)
        state = anchor = state.advance(sigma, latest)
        old, gap = new, []
    return state.denoised
