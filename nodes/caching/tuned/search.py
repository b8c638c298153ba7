"""Which evaluations to compute: those that leave the least variance in the result, as the filter expects it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from . import numbers
from .filter import Filter
from .prior import Prior
from .solver import Solver
from .stream import Stream

STAGES = 2  # the slack in comparing gaps, as the evaluations within one step are not alike


@dataclass(frozen=True)
class Search:
    filters: Sequence[Filter]  # the variance is their mean
    must: np.ndarray  # whether each evaluation must be computed
    may: np.ndarray
    jumps: Collection[int] = ()  # the evaluations just before which the model changes
    longest_gap: int = 0  # 0 is no cap

    @classmethod
    def of_euler(cls, levels: np.ndarray, streams: Sequence[Stream]) -> "Search":
        """For Euler's method over these noise levels, with nothing forced and no profile."""
        steps = len(levels) - 1
        solver = Solver.euler(levels, np.zeros(steps), streams[0])
        filters = [Filter(Prior(replace(stream, measured=1.0), solver), solver) for stream in streams]
        return cls(filters, np.isin(range(steps), [0, steps - 1]), np.ones(steps, bool))

    def variances(self, plans: np.ndarray) -> np.ndarray:
        """A plan is a row that says whether each evaluation is computed."""
        total = np.zeros(len(plans))
        for one in self.filters:
            covariances = np.zeros((len(plans), one.size, one.size))
            for k, computed in enumerate(plans.T):
                if k in self.jumps or not k:
                    covariances += one.jump(k)
                if computed.any():
                    covariances[computed] = one.update(covariances[computed], k, numbers.USUAL_MISS)[1]
                covariances = one.predict(covariances, k)
            total += covariances[:, one.offset, one.offset]
        return total / len(self.filters)

    def cheapest(self, fewest: int = 0) -> list[tuple[np.ndarray, float]]:
        """For each possible count from `fewest` upward: which evaluations to compute, and the variance.

        This is the Viterbi algorithm. Of the plans that compute evaluation k as their nth, only the best lives on.
        """
        total, filters, influences = len(self.must), self.filters, [one.influence() for one in self.filters]
        needed_by = fewest - (self.may.sum() - self.may.cumsum())  # the least count after each evaluation
        plans = np.zeros((1, total), bool)
        counts, latest = np.zeros(1, int), np.full(1, -1)  # of each plan's computed evaluations
        covariances = [np.zeros((1, one.size, one.size)) for one in filters]
        for k in range(total):
            if k in self.jumps or not k:
                covariances = [P + one.jump(k) for one, P in zip(filters, covariances, strict=True)]
            if self.may[k]:
                updated = [one.update(P, k, numbers.USUAL_MISS)[1] for one, P in zip(filters, covariances, strict=True)]
                variances = np.add.reduce([_along(P, rows[k]) for rows, P in zip(influences, updated, strict=True)])
                best = _best_of_each_count(counts, variances)

                # A plan that has waited longer than the best of its count, and lost, would lose later too.
                in_reach = latest >= latest[best][np.searchsorted(counts[best], counts)] - STAGES
                within_cap = latest >= k - (self.longest_gap or total)
                skipping = np.flatnonzero(in_reach & within_cap & (counts >= needed_by[k]) & ~self.must[k])

                kept = np.concatenate([best, skipping])
                covariances = [
                    np.concatenate([U[best], P[skipping]]) for U, P in zip(updated, covariances, strict=True)
                ]
                plans, counts, latest = plans[kept], counts[kept], latest[kept]
                computing = slice(len(best))
                plans[computing, k], latest[computing] = True, k
                counts[computing] += 1
            covariances = [one.predict(P, k) for one, P in zip(filters, covariances, strict=True)]
        found = zip(plans, variances[best] / len(filters), strict=True)
        return [(plan, float(variance)) for plan, variance in found if plan.sum() >= fewest]


def _along(covariances: np.ndarray, direction: np.ndarray) -> np.ndarray:
    return covariances.reshape(len(covariances), -1) @ (direction[:, None] * direction).ravel()


def _best_of_each_count(counts: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Their places, fewest first."""
    ranked = np.lexsort((variances, counts))
    in_order = counts[ranked]
    return ranked[np.concatenate([[True], in_order[1:] > in_order[:-1]])]
