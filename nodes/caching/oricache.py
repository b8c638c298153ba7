"""Equations 1 to 6 of "OriCache: Orientation-Guided Feature Caching for DiT Acceleration"."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .tensors import float_slices

EPSILON = 1e-8


def change_products(z: Tensor, previous: Tensor, earlier: Tensor) -> Tensor:
    """‖Δ‖², ‖Δ′‖² and ⟨Δ, Δ′⟩, reduced in float32 and left on the device."""
    products = z.new_zeros(3, dtype=torch.float32)
    for now, before, before_that in float_slices(z, previous, earlier):
        change, last_change = now - before, before - before_that  # (1)
        products += torch.stack([change.square().sum(), last_change.square().sum(), (change * last_change).sum()])
    return products


def score(products: Sequence[float], kind: str = "combined") -> float:
    squared, last_squared, inner = products
    norm, last_norm = math.sqrt(squared), math.sqrt(last_squared)
    rho = norm / (last_norm + EPSILON)  # (2)
    cosine = inner / (norm * last_norm + EPSILON)  # (3)
    if kind == "magnitude":
        return (rho - 1) ** 2
    if kind == "orientation":
        return 2 - 2 * cosine
    return rho**2 + 1 - 2 * rho * cosine  # (4)


@dataclass
class Accumulator:
    threshold: float
    total: float = 0.0

    def due(self, step_score: float) -> bool:
        self.total += step_score  # (5)
        return not self.total < self.threshold  # (6)

    def settle(self, computed: bool) -> None:
        if computed:
            self.total = 0.0


class ProbeTrack:
    """The last two probes, from which Δ and Δ′ come."""

    def __init__(self, storage: str | None = None) -> None:
        self._storage = storage
        self._past: list[Tensor] = []

    def advance(self, z: Tensor) -> Tensor:
        """The `change_products` of `z`: empty until two earlier probes of its shape are known."""
        past = [probe for probe in self._past if probe.shape == z.shape]
        self._past = [z.to(self._storage), *past[:1]]
        return change_products(z, *past) if len(past) == 2 else z.new_empty(0)
