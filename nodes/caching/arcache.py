"""ARCache (Nan et al., CVPR 2026): history-guided scheduling, and residual correction from the first section."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .oricache import Accumulator
from .tensors import float_slices, subsample

MAX_LAMBDA = 4.0  # evenly spaced steps give less than 1; more than this means a denominator near zero
SAMPLE_SIZE = 1 << 14


def relative_change(now: Tensor, before: Tensor) -> Tensor:
    """‖now − before‖₁ / ‖before‖₁, reduced in float32 and left on the device."""
    sums = now.new_zeros(2, dtype=torch.float32)
    for a, b in float_slices(now, before):
        sums += torch.stack([(a - b).abs().sum(), b.abs().sum()])
    return sums[0] / sums[1]


@dataclass
class HistorySchedule(Accumulator):
    """Reuses while the summed change is at most δ."""

    def due(self, step_score: float) -> bool:
        self.total += step_score
        return not self.total <= self.threshold


class FirstSection:
    """A sample of the first section's residual at each step, from which later sections take λ."""

    def __init__(self) -> None:
        self._pending: dict[int, Tensor] = {}
        self._path: np.ndarray | None = None

    @property
    def known(self) -> bool:
        return self._path is not None

    def add(self, step: int, residual: Tensor) -> None:
        if not self.known:
            self._pending[step] = subsample(residual, SAMPLE_SIZE).float()

    def finish(self) -> None:
        """Fills the steps that the section skipped, on straight lines between its computed ones."""
        if self.known or not self._pending:
            return
        steps, samples = list(self._pending), torch.stack(list(self._pending.values())).cpu().numpy()
        blend = np.stack([np.interp(np.arange(steps[-1] + 1), steps, hat) for hat in np.eye(len(steps))], 1)
        self._path, self._pending = blend @ samples, {}

    def distance(self, step: float, other: float) -> float:
        assert self._path is not None
        a, b = self._path[int(step)], self._path[int(other)]
        return float(np.abs(a - b).sum() / max(np.abs(b).sum(), 1e-30))
