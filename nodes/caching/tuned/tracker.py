"""Runs the Kalman filter over one stream of the latent."""

import numpy as np
import torch
from torch import Tensor

from ..engine import Branch
from ..settings import CacheSettings
from ..tensors import subsample, weighted_sum
from . import numbers
from .estimate import Offset, Trends
from .filter import Filter
from .prior import Prior
from .solver import Solver
from .stream import Stream


class Tracker:
    def __init__(self, stream: Stream, settings: CacheSettings, solver: Solver) -> None:
        self._stream, self._settings = stream, settings
        self.adopt(solver)
        self.trends, self.offset = Trends(), Offset(solver.lags)
        self.miss = numbers.USUAL_MISS  # the latest forecast's error, over that of plain reuse
        self._covariance = self._filter.jump(0)
        self._observed: dict[Branch, Tensor] = {}  # y, during a computed evaluation
        self._last_sample: Tensor | None = None  # of the first branch's y, at the last computed one

    def adopt(self, solver: Solver) -> None:
        self._solver = solver
        self._prior = Prior(self._stream, solver, self._settings.cache_order, self._settings.alpha)
        self._filter = Filter(self._prior, solver)

    def jump(self, k: int) -> None:
        self._covariance = self._covariance + self._filter.jump(k)

    def forecast(self, branch: Branch, k: int, x: Tensor) -> Tensor:
        return self.trends[branch][0].mul(float(self._prior.h[k])).add_(x, alpha=self._prior.F[k])

    def observe(self, branch: Branch, k: int, x: Tensor, prediction: Tensor) -> None:
        self._observed[branch] = torch.sub(prediction.float(), x, alpha=self._prior.F[k]).div_(self._prior.h[k])

    def changes(self) -> Tensor | None:
        """The sizes of the first branch's forecast error, and of its true change."""
        branch, y = next(iter(self._observed.items()))
        last, now = self._last_sample, subsample(y)
        self._last_sample = now
        if last is None or branch not in self.trends:
            return None
        return torch.stack([now - subsample(self.trends[branch][0]), now - last]).norm(dim=1)

    def update(self, k: int, shares: dict[Branch, float], guided: Tensor, mask: Tensor | None) -> Tensor:
        """`shares` are the branches' in what moved the latent, or empty if nothing was skipped. Returns `guided`,
        as it would have been at the corrected latent."""
        gain, self._covariance = self._filter.update(self._covariance, k, self.miss)
        trend_gain, offset_gain = np.split(gain, [self._filter.offset])
        innovations = self.trends.correct(self._observed, trend_gain.tolist())
        self._observed = {}
        if not shares or not shares.keys() <= innovations.keys():
            return guided
        innovation = weighted_sum(list(shares.values()), [innovations[branch] for branch in shares], guided.device)
        self.offset.correct(offset_gain, innovation if mask is None else innovation.mul_(mask))

        # The model was shown x before this correction, and would have answered a little differently after it.
        seen = innovation if mask is None else innovation.mul_(mask)
        for trend in self.trends.values():
            trend[0].add_(seen, alpha=trend_gain[0] - 1)
        change = self._prior.F[k] * offset_gain[0] + self._prior.h[k] * (trend_gain[0] - 1)
        return guided.add(seen, alpha=change / self._solver.guided_share[k])

    def advance(self, k: int) -> None:
        """To the next evaluation, or to the result."""
        self.trends.advance(self._prior.moves[k])
        self.offset.advance(self._filter.offset_transition(k))
        self._covariance = self._filter.predict(self._covariance, k)

    def close(self) -> None:
        for held in (self.trends, self.offset.basis, self._observed):
            held.clear()
