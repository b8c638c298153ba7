"""What a skipped step returns: r = r₀ + λ · Σᵢ αⁱ⁻¹ (r₀ − rᵢ), from ARCache's residual correction."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .settings import CacheSettings
from .tensors import peak

Distance = Callable[[float, float], float]


def sigma_distance(a: float, b: float) -> float:
    return b - a


class History:
    """A tensor's values at the latest computed steps, newest first. Time is sigma, or the step for ARCache."""

    def __init__(self, settings: CacheSettings, length: int = 1) -> None:
        self._settings = settings
        self._length = max(length, settings.cache_order + 1)
        self.times: list[float] = []
        self.values: list[Tensor] = []
        self.peaks: list[Tensor] = []

    def add(self, time: float, value: Tensor) -> None:
        """A second value at one time replaces the first, so that no gap is zero."""
        repeat = bool(self.times) and abs(time - self.times[0]) <= 1e-6 * abs(time)
        kept = slice(1, None) if repeat else slice(self._length - 1)
        if self.values and self.values[0].shape != value.shape:  # as when reference tokens are dropped mid-run
            kept = slice(0)
        self.times = [time, *self.times[kept]]
        self.values = [value.to(self._settings.storage_device), *self.values[kept]]
        self.peaks = [peak(value), *self.peaks[kept]]

    def weights(
        self, time: float, limit: float, distance: Distance = sigma_distance, damp: Callable[[float], float] = float
    ) -> list[float]:
        """The forecast for `time`, as one weight per value, with |λ| at most `limit`."""
        latest, *earlier = self.times[: self._settings.cache_order + 1]
        decays = [self._settings.alpha**i for i in range(len(earlier))]
        spread = sum(decay * distance(latest, then) for decay, then in zip(decays, earlier, strict=True))
        reach = damp(max(-limit, min(limit, distance(time, latest) / spread))) if spread > 0 else 0.0
        weights = [1 + reach * sum(decays), *(-reach * decay for decay in decays)]
        return weights + [0.0] * (len(self.times) - len(weights))

    def stays_finite(self, weights: Sequence[float], peak: float) -> bool:
        """Whether this forecast fits the values' type, when none of them exceeds `peak`."""
        return sum(map(abs, weights)) * peak < torch.finfo(self.values[0].dtype).max

    def combine(self, weights: Sequence[float], device: torch.device) -> Tensor:
        """A new float32 tensor."""
        total = self.values[0].to(device, torch.float32, copy=True).mul_(weights[0])
        for weight, value in zip(weights[1:], self.values[1:], strict=True):
            if weight:
                total.add_(value.to(device), alpha=weight)
        return total
