"""How many evaluations τ asks for. The count depends on no weights, and a larger τ never asks for more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..trajectory import Trajectory
from .search import Search
from .solver import Solver
from .stream import Stream

PRESETS = {"quality": 0.75, "balanced": 1.5, "fast": 3.0, "draft": 6.0}  # τ
ALWAYS = 4  # a whole trajectory of this many evaluations skips nothing
SHORTEST_PART = 3  # a part of a trajectory computes its first evaluation, its last and one between
SHORT = 12  # evaluations
NEAR_LEVELS = 0.015  # in a short run, a level whose neighbours are this close in flow sigma says nothing new
COARSE_LEVELS, MOST_COUNTS = 50, 500  # a whole trajectory is searched on a grid no finer than this


def full_count(tau: float, evaluations: int, volatile: bool = False) -> int:
    """How many evaluations to compute, from pure noise to the picture. τ 1.5 gives 13 of 28."""
    optional = max(evaluations - ALWAYS, 0)
    exact = evaluations - optional + optional / (1 + 0.14 * tau * optional**0.65)
    count = math.ceil(exact - np.interp(evaluations, [8, 20], [0.7, 0.1]))  # short runs round down
    if optional >= len(PRESETS):  # then each preset can skip more than the one before
        count = min(count, evaluations - sum(tau >= preset for preset in PRESETS.values()))
    return max(count, math.ceil(evaluations / (1 + 0.36 * tau) - 0.1)) if volatile else count


@dataclass(frozen=True)
class Budget:
    """A run may be only a part of its trajectory: img2img, or one of two samplers on a schedule."""

    trajectory: Trajectory
    solver: Solver
    streams: Sequence[Stream]
    least: np.ndarray  # the share of a computed evaluation that each one must get: 1 if it may not be skipped

    def count(self, tau: float) -> int:
        """The run's part of τ's count, and on top of that whatever `least` forces."""
        evaluations = len(self.least)
        if self._total <= ALWAYS:
            return evaluations
        full = self._full_count(tau)
        if not self.trajectory.partial and not self.least.any():
            return full
        # The search may move a step elsewhere as the count grows. So that none is lost, every smaller count is asked.
        counts = self._counts[self._counts <= full]
        spent = self._spent(counts)
        shares = np.diff(spent)
        forced = np.ceil((self.least - shares).clip(0).sum(1) - 1e-3)
        before = np.maximum.accumulate(spent[:, [0, -1]].T.round(), 1)  # our start, and our end
        after = np.maximum.accumulate(counts - before, 1)

        # A later part gets one more, as it starts afresh.
        start, end = np.clip(counts - after, SHORTEST_PART, counts - (SHORTEST_PART - 1))
        start = start - 1 if len(self.trajectory.before) else 0
        end = end if len(self.trajectory.after) else counts
        return min(int((np.maximum(end - start, SHORTEST_PART) + forced).max()), evaluations)

    def coarse_plans(self) -> np.ndarray:
        """For a run too long to search step by step: the coarse grid's plans, with their gaps divided evenly."""
        shares = np.diff(self._spent(self._counts)).clip(self.least, 1)
        return np.diff(np.ceil(shares.cumsum(1) - 1e-3), prepend=0) > 0

    def _full_count(self, tau: float) -> int:
        sigmas, volatile = self.solver.sigmas, self.solver.volatile
        count = full_count(tau, self._total, volatile)
        if self.trajectory.partial or self._total > SHORT or not self.streams[0].flow:
            return count
        redundant = int(((sigmas[:-2] - sigmas[2:] < NEAR_LEVELS) & (sigmas[2:] > 0.5)).sum())
        return min(count, max(full_count(tau, self._total - redundant, volatile), count - 1))

    @cached_property
    def _per_step(self) -> int:
        return round(len(self.least) / self.trajectory.steps) or 1

    @cached_property
    def _total(self) -> int:
        """The evaluations of the whole trajectory."""
        return len(self.least) + self._per_step * (len(self.trajectory.before) + len(self.trajectory.after))

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.unique(np.geomspace(2, self._total, MOST_COUNTS).round().astype(int))

    @cached_property
    def _on_the_grid(self) -> dict[int, np.ndarray]:
        """By count, the levels that the search computes in the whole trajectory, and then the grid's end.

        It takes the sampler for Euler's method, so that two samplers on one schedule work out the same division.
        """
        path, size = self.trajectory, min(self._total, COARSE_LEVELS)
        levels = np.array([*path.before, *path.sigmas, *path.after])
        grid = np.interp(np.linspace(0, len(levels) - 1, size + 1), range(len(levels)), levels)
        plans = Search.of_euler(grid, self.streams).cheapest()
        return {plan.sum(): np.append(np.flatnonzero(plan), size) for plan, _ in plans}

    def _spent(self, counts: np.ndarray) -> np.ndarray:
        """[i, k] is how much of counts[i] those plans spend before our evaluation k."""
        path, size, computed = self.trajectory, min(self._total, COARSE_LEVELS), self._on_the_grid
        coarse_counts = np.maximum(np.ceil(counts * size / self._total), counts.clip(max=size // 4)).astype(int)
        ours = (self._per_step * len(path.before) + np.arange(len(self.least) + 1)) * size / self._total
        pairs = zip(counts, coarse_counts, strict=True)
        return np.array([np.interp(ours, computed[n], np.arange(n + 1) * count / n) for count, n in pairs])
