"""ARCache (Nan et al., CVPR 2026): history-guided scheduling, and residual correction from the first section."""

from collections.abc import Hashable, Iterator

import numpy as np
import torch
from torch import Tensor

from ..engine import Branch
from ..log import Log
from ..settings import ARCacheSettings
from ..tensors import float_slices, subsample
from ..trajectory import Trajectory
from .history import History, sigma_distance
from .residual import ResidualMethod

MAX_LAMBDA = 4.0  # evenly spaced steps give less than 1; more than this means a denominator near zero
SAMPLE_SIZE = 1 << 14


def relative_change(now: Tensor, before: Tensor) -> Tensor:
    """‖now − before‖₁ / ‖before‖₁, reduced in float32 and left on the device."""
    sums = now.new_zeros(2, dtype=torch.float32)
    for a, b in float_slices(now, before):
        sums += torch.stack([(a - b).abs().sum(), b.abs().sum()])
    return sums[0] / sums[1]


class FirstSection:
    """A sample of the first section's residual at each step, from which later sections take λ."""

    def __init__(self) -> None:
        self._pending: dict[int, Tensor] = {}
        self.path: np.ndarray | None = None

    @property
    def known(self) -> bool:
        return self.path is not None

    def add(self, step: int, residual: Tensor) -> None:
        if not self.known:
            self._pending[step] = subsample(residual, SAMPLE_SIZE).float()

    def finish(self) -> None:
        """Fills the steps that the section skipped, on straight lines between its computed ones."""
        if self.known or not self._pending:
            return
        steps, samples = list(self._pending), torch.stack(list(self._pending.values())).cpu().numpy()
        blend = np.stack([np.interp(np.arange(steps[-1] + 1), steps, hat) for hat in np.eye(len(steps))], 1)
        self.path, self._pending = blend @ samples, {}

    def distance(self, step: float, other: float) -> float:
        assert self.path is not None
        a, b = self.path[int(step)], self.path[int(other)]
        return float(np.abs(a - b).sum() / max(np.abs(b).sum(), 1e-30))


class ARCache(ResidualMethod):
    """`method=paper`, for one section. The positive pass decides, and each pass has its own first section."""

    settings: ARCacheSettings

    def __init__(
        self, settings: ARCacheSettings, trajectory: Trajectory, log: Log, firsts: list[FirstSection], noisy: int
    ) -> None:
        super().__init__(settings, trajectory, log, settings.delta, noisy)
        self._firsts = firsts
        self._watched = {"history": slice(-noisy), "noisy": slice(-noisy, None), "all": slice(None)}

    def watched(self, z: Tensor) -> Tensor:
        return z[:, self._watched[self.settings.watched_tokens]].clone()

    def signal(self, probes: Iterator[Tensor]) -> Tensor | None:
        if (z := next(probes, None)) is None:
            return None
        past, self._probes = self._probes, [z.to(self.settings.storage_device)]
        return relative_change(z, past[0]) if past else z.new_empty(0)

    def step_score(self, signal: list[float]) -> float:
        return signal[0]

    def is_due(self) -> bool:
        return not self.accumulated <= self.threshold

    def weights(self, branch: Branch, history: History, sigma: float) -> list[float]:
        first, step_of = self._firsts[branch.role], self.trajectory.step_of
        distance = (lambda a, b: first.distance(step_of(a), step_of(b))) if first.known else sigma_distance
        return history.weights(sigma, MAX_LAMBDA, distance)

    def observe(self, branch: Branch, x: Tensor, sigma: float, part: Hashable, value: Tensor) -> None:
        super().observe(branch, x, sigma, part, value)
        self._firsts[branch.role].add(round(self.trajectory.step_of(sigma)), value)

    def close(self) -> None:
        super().close()
        for first in self._firsts:
            first.finish()
