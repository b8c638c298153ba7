"""The coordinates in which a model is forecast. docs/methods.md derives each rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from . import numbers


@dataclass(frozen=True)
class Stream:
    """One picture, video or sound in the sampler's latent."""

    elements: int
    flow: bool = True  # x = (1 − σ) x₀ + σ ε, and otherwise x = x₀ + σ ε
    shift: float = 1.0  # of its own noise level against the sampler's
    carried: bool = False  # the sampler holds it scaled by σ / s, and otherwise its velocity is scaled by ds / dσ
    open_share: float = 1.0  # of its elements, whose layout the conditioning does not give
    velocity: float = 0.0  # where the sampler is handed a multiple of the velocity and not a picture, that multiple
    measured: float = 1.0  # the layout's noise ratio in a profile, over the one assumed

    @property
    def layout_ratio(self) -> float:
        return numbers.LAYOUT * math.sqrt(self.elements * self.open_share) * self.measured

    def flow_coordinates(self, sigmas: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The stream's own level s, the scale that takes x to a flow model's, and d ln s / d ln σ for its shift."""
        scale = np.ones_like(sigmas) if self.flow else 1 / (1 + sigmas)
        unshifted = np.clip(scale * sigmas, 1e-9, 1)
        pace = 1 / (1 + (self.shift - 1) * unshifted)
        level = self.shift * unshifted * pace
        return (level, scale * pace, np.ones_like(pace)) if self.carried else (level, scale, pace)

    def clock(self, sigmas: np.ndarray) -> np.ndarray:
        """The time in which the velocity changes evenly: 0 at pure noise, and −ln σ plus a constant near the end."""
        level = self.flow_coordinates(sigmas)[0]
        return np.maximum.accumulate(np.log1p(self.layout_ratio * (1 - level) / level))

    def growth(self, sigma: float) -> float:
        """How many times larger an error in the layout gets, between this level and the finished picture."""
        level, scale, _ = self.flow_coordinates(np.array(sigma))
        return float(scale / (1 - level + level / self.layout_ratio))


def parts_of(latent: Tensor, streams: Sequence[Stream]) -> Sequence[Tensor]:
    """Several streams are packed along the last axis."""
    return latent.split([stream.elements for stream in streams], -1) if streams[1:] else [latent]


def joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(parts), -1) if parts[1:] else parts[0]
