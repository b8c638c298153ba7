"""The equations of "OriCache: Orientation-Guided Feature Caching for DiT Acceleration"."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..engine import Branch
from ..settings import OriCacheSettings
from ..tensors import float_slices
from .history import History
from .residual import ResidualMethod

EPSILON = 1e-8
MAX_LAMBDA = 100.0  # only a gap in sigma near zero reaches it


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


class OriCache(ResidualMethod):
    """`method=paper`: a threshold on the first block's score, and the block stack's residual, forecast by sigma."""

    settings: OriCacheSettings
    probes_held = 2

    def signal(self, probes: Iterator[Tensor]) -> Tensor | None:
        if not (flat := [probe.flatten() for probe in probes]):
            return None
        z = torch.cat(flat)
        del flat
        past = [probe for probe in self._probes if probe.shape == z.shape]
        self._probes = [z.to(self.settings.storage_device), *past[:1]]
        return change_products(z, *past) if len(past) == 2 else z.new_empty(0)

    def step_score(self, signal: list[float]) -> float:
        return score(signal, self.settings.score)

    def is_due(self) -> bool:
        return not self.accumulated < self.threshold  # (6)

    def weights(self, branch: Branch, history: History, sigma: float) -> list[float]:
        return history.weights(sigma, MAX_LAMBDA)
