"""Forecasts and hindsight, as weights on a tensor's values at computed steps. docs/methods.md derives them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from .settings import CacheSettings
from .tensors import peak, weighted_sum

Distance = Callable[[float, float], float]

SLOPE_MEMORY = 2.0  # how long the velocity's slope lasts, on a stream's clock


def sigma_distance(a: float, b: float) -> float:
    return b - a


def variogram(lag: np.ndarray | float, roughness: float) -> np.ndarray:
    """The mean square change over `lag` of a value whose slope wanders, plus a random walk of this strength."""
    lag = np.abs(lag)
    return roughness * lag + 2 * SLOPE_MEMORY**2 * (lag / SLOPE_MEMORY + np.expm1(-lag / SLOPE_MEMORY))


def slope_kept(ahead: float, behind: float, roughness: float) -> float:
    """The share of the slope seen over the time behind that is expected to last over the time ahead."""
    both, past, future = variogram(np.array([ahead + behind, behind, ahead]), roughness)
    return float((both - past - future) / (2 * past) * behind / ahead)


def kriging(known: Sequence[float], wanted: Sequence[float] | np.ndarray, roughness: float) -> np.ndarray:
    """For each wanted time, the weights on the known ones that leave the least expected error."""
    times, count = np.array(known), len(known)
    system, targets = np.ones((count + 1, count + 1)), np.ones((count + 1, len(wanted)))
    system[:count, :count], system[count, count] = variogram(times[:, None] - times, roughness), 0
    targets[:count] = variogram(times[:, None] - np.array(wanted), roughness)
    return np.linalg.lstsq(system, targets, rcond=None)[0][:count].T


class History:
    """A tensor's values at the latest computed sigmas, newest first."""

    def __init__(self, settings: CacheSettings, length: int = 1) -> None:
        self._settings = settings
        self._length = max(length, settings.cache_order + 1)
        self.times: list[float] = []
        self.values: list[Tensor] = []
        self.peaks: list[Tensor] = []

    def repeats(self, time: float) -> bool:
        return bool(self.times) and abs(time - self.times[0]) <= 2e-6 * abs(time)

    def add(self, time: float, value: Tensor) -> None:
        """A second value at one time replaces the first, so that no gap is zero."""
        kept = slice(1, None) if self.repeats(time) else slice(self._length - 1)
        if self.values and self.values[0].shape != value.shape:  # as when reference tokens are dropped mid-run
            kept = slice(0)
        self.times = [time, *self.times[kept]]
        self.values = [value.to(self._settings.storage_device), *self.values[kept]]
        self.peaks = [peak(value), *self.peaks[kept]]

    def keep_latest(self) -> None:
        del self.times[1:], self.values[1:], self.peaks[1:]

    def weights(
        self, time: float, limit: float, distance: Distance = sigma_distance, damping: Distance = lambda *_: 1.0
    ) -> list[float]:
        """ARCache's r = r₀ + λ Σᵢ αⁱ⁻¹ (r₀ − rᵢ), with |λ| at most `limit`. `damping` gets the way ahead and behind."""
        latest, *earlier = self.times[: self._settings.cache_order + 1]
        decays = [self._settings.alpha**i for i in range(len(earlier))]
        ahead = distance(time, latest)
        behind = sum(decay * distance(latest, then) for decay, then in zip(decays, earlier, strict=True))
        lambda_ = ahead / behind * damping(ahead, behind / sum(decays)) if ahead and behind > 0 else 0.0
        lambda_ = max(-limit, min(limit, lambda_))
        weights = [1 + lambda_ * sum(decays), *(-lambda_ * decay for decay in decays)]
        return weights + [0.0] * (len(self.times) - len(weights))

    def stays_finite(self, weights: Sequence[float], peak: float) -> bool:
        """Whether this forecast fits the values' type, when none of them exceeds `peak`."""
        return sum(map(abs, weights)) * peak < torch.finfo(self.values[0].dtype).max

    def combine(self, weights: Sequence[float], device: torch.device) -> Tensor:
        return weighted_sum(weights, self.values, device)
