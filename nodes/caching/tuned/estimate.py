"""The Kalman filter's mean: the tensors that one stream holds."""

import numpy as np
import torch
from torch import Tensor

from ..engine import Branch
from ..tensors import weighted_sum

MOST_HELD = 5  # tensors: the offset, and the four predictions that ComfyUI's solvers remember at most


class Trends(dict[Branch, list[Tensor]]):
    """Each branch's y, and then its derivatives."""

    def advance(self, move: np.ndarray) -> None:
        for trend in self.values():
            for i, (value, row) in enumerate(zip(trend, move.tolist(), strict=True)):
                if i:
                    value.mul_(row[i])
                for derivative, weight in zip(trend[i + 1 :], row[i + 1 :], strict=True):
                    value.add_(derivative, alpha=weight)

    def correct(self, observed: dict[Branch, Tensor], gain: list[float]) -> dict[Branch, Tensor]:
        """Takes over `observed`, and keeps only its branches. Returns the innovation of each that had a forecast."""
        known, innovations = dict(self), {}
        slopes_by_role = {branch.role: trend[1:] for branch, trend in known.items()}
        self.clear()
        for branch, y in observed.items():
            if branch in known:
                innovations[branch] = torch.sub(y, known[branch][0], out=known[branch][0]).nan_to_num_(0, 0, 0)
                self[branch] = [y, *known[branch][1:]]
                for derivative, weight in zip(self[branch][1:], gain[1:], strict=True):
                    derivative.add_(innovations[branch], alpha=weight)
            elif branch.role in slopes_by_role:  # a changed prompt or patch moves y, and leaves most of its trend
                self[branch] = [y, *(derivative.clone() for derivative in slopes_by_role[branch.role])]
            else:
                self[branch] = [y, *(torch.zeros_like(y) for _ in gain[1:])]
        return innovations


class Offset:
    """A multistep solver reuses old predictions, so a correction also changes later steps. A few tensors hold that."""

    def __init__(self, lags: int) -> None:
        self.basis: list[Tensor] = []
        self._weights = np.zeros((lags, 0))  # of each entry of the state's offset, on the basis

    def value(self) -> Tensor:
        return weighted_sum(self._weights[0].tolist(), self.basis, self.basis[0].device)

    def advance(self, transition: np.ndarray) -> None:
        self._weights = transition @ self._weights

    def correct(self, gain: np.ndarray, innovation: Tensor) -> None:
        u, sizes, v = np.linalg.svd(np.column_stack([self._weights, gain]), full_matrices=False)
        rank = int(np.clip((sizes > 1e-4 * sizes[0]).sum(), 1, MOST_HELD))
        self.basis = [weighted_sum(row, [*self.basis, innovation], innovation.device) for row in v[:rank].tolist()]
        self._weights = (u * sizes)[:, :rank]
