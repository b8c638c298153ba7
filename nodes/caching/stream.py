"""What is assumed of a model, at each noise level. docs/methods.md derives each rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

LAYOUT = 0.3  # the noise ratio at which layout settles, over the root of the latent's element count
LATE_WEIGHT = 0.43  # progress is this power of the relative noise level; lower favours late steps
SMOOTH_MISS = 0.7  # of a smooth model's forecasts; what they miss beyond this is noise, which the denoiser removes
NOISE_FOLLOWED = 0.2  # how much of a sampler's fresh noise the denoiser follows; more leaves speckle


@dataclass(frozen=True)
class Stream:
    """One picture, video or sound in the sampler's latent."""

    elements: int
    flow: bool = True  # x = (1 − σ) x₀ + σ ε, and otherwise x = x₀ + σ ε
    shift: float = 1.0  # of its own noise level against the sampler's
    carried: bool = False  # the sampler holds it scaled by σ / s, and otherwise its velocity is scaled by ds / dσ
    open_share: float = 1.0  # of its elements, whose layout the conditioning does not give

    measured: float = 1.0  # the layout's noise ratio in a profile, over the one assumed

    @property
    def layout_ratio(self) -> float:
        return LAYOUT * math.sqrt(self.elements * self.open_share) * self.measured

    def _flow_level(self, sigma: np.ndarray | float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The stream's own s, the scale α that takes x to flow coordinates, and κ = d ln s / d ln σ for its shift."""
        alpha = np.ones_like(sigma) if self.flow else 1 / (1 + np.asarray(sigma))
        s = np.clip(alpha * sigma, 1e-9, 1)
        kappa = 1 / (1 + (self.shift - 1) * s)
        own = self.shift * s * kappa
        return (own, alpha * kappa, np.ones_like(kappa)) if self.carried else (own, alpha, kappa)

    def level(self, sigma: np.ndarray | float) -> np.ndarray:
        return self._flow_level(sigma)[0]

    def clock(self, sigma: np.ndarray | float) -> np.ndarray:
        """The time in which the velocity changes evenly: 0 at pure noise, and −ln σ plus a constant near the end."""
        s = self.level(sigma)
        return np.log1p(self.layout_ratio * (1 - s) / s)

    def progress(self, sigma: np.ndarray) -> np.ndarray:
        """From 0 to 1, so that gaps of equal progress cost the picture equally."""
        return -np.expm1(-LATE_WEIGHT * self.clock(sigma))

    def sensitivity(self, sigma: np.ndarray) -> np.ndarray:
        """How much of a random error in x at this level reaches the result, when later steps add noise."""
        return (1 if self.flow else 1 / (1 + sigma)) * np.exp(-self.clock(sigma))

    def split(self, sigma: float, stochastic: bool) -> tuple[float, float]:
        """F and h in denoised = F x + h y, where y is what is forecast. With no fresh noise, −y is the velocity."""
        s, alpha, kappa = self._flow_level(sigma)
        followed = NOISE_FOLLOWED if stochastic else 1.0
        return float(alpha * (1 - kappa * (1 - followed))), float(kappa * (1 - (1 - s) * followed))

    def jacobian(self, sigma: float, miss: float) -> float:
        """∂ denoised / ∂x, in the directions in which forecasts err. `miss` is the latest one's, or NaN."""
        s, alpha, kappa = self._flow_level(sigma)
        followed = SMOOTH_MISS / max(1.0 if math.isnan(miss) else miss, SMOOTH_MISS)
        own = followed * (1 - s) / ((1 - s) ** 2 + (1.5 * s / self.layout_ratio) ** 2)
        return float(alpha * (1 - kappa * (1 - own)))


def parts_of(latent: Tensor, streams: Sequence[Stream]) -> Sequence[Tensor]:
    """Several streams are packed along the last axis."""
    return latent.split([stream.elements for stream in streams], -1) if streams[1:] else [latent]


def joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts), -1) if parts[1:] else parts[0]
