"""A residual's past, and ARCache's forecast from it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..settings import CacheSettings
from ..tensors import weighted_sum

Distance = Callable[[float, float], float]


def sigma_distance(a: float, b: float) -> float:
    return b - a


class History:
    """A tensor's values at the latest computed sigmas, newest first."""

    def __init__(self, settings: CacheSettings) -> None:
        self._settings = settings
        self.sigmas: list[float] = []
        self.values: list[Tensor] = []
        self.peaks: list[Tensor] = []  # each value's largest magnitude, or NaN

    def add(self, sigma: float, value: Tensor) -> None:
        """A second value at one sigma replaces the first, so that no gap is zero."""
        repeats = bool(self.sigmas) and abs(sigma - self.sigmas[0]) <= 2e-6 * abs(sigma)
        kept = slice(1, None) if repeats else slice(self._settings.cache_order)
        if self.values and self.values[0].shape != value.shape:  # as when reference tokens are dropped mid-run
            kept = slice(0)
        self.sigmas = [sigma, *self.sigmas[kept]]
        self.values = [value.to(self._settings.storage_device), *self.values[kept]]
        self.peaks = [torch.linalg.vector_norm(value, math.inf).float(), *self.peaks[kept]]

    def weights(self, sigma: float, limit: float, distance: Distance = sigma_distance) -> list[float]:
        """ARCache's r = r₀ + λ Σᵢ αⁱ⁻¹ (r₀ − rᵢ), as a weight on each value, with |λ| at most `limit`."""
        latest, *earlier = self.sigmas
        decays = [self._settings.alpha**i for i in range(len(earlier))]
        behind = sum(decay * distance(latest, then) for decay, then in zip(decays, earlier, strict=True))
        lambda_ = max(-limit, min(limit, distance(sigma, latest) / behind)) if behind > 0 else 0.0
        return [1 + lambda_ * sum(decays), *(-lambda_ * decay for decay in decays)]

    def stays_finite(self, weights: Sequence[float], peak: float) -> bool:
        """Whether this forecast fits the values' type, when none of them exceeds `peak`."""
        return sum(map(abs, weights)) * peak < torch.finfo(self.values[0].dtype).max

    def combine(self, weights: Sequence[float], device: torch.device) -> Tensor:
        return weighted_sum(weights, self.values, device)
