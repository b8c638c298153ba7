"""Prices plans by the variance that the filter expects in the result, and finds the cheapest."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from . import numbers
from .filter import Filter
from .prior import Prior
from .solver import Solver
from .stream import Stream


@dataclass(frozen=True)
class Search:
    filters: Sequence[Filter]  # the variance is their mean
    must: np.ndarray  # whether each evaluation must be computed
    may: np.ndarray
    jumps: Collection[int]

    def variance(self, computed: np.ndarray) -> float:
        total = 0.0
        for one in self.filters:
            covariance = np.zeros((one.size, one.size))
            for k in range(len(computed)):
                if k in self.jumps or not k:
                    covariance = covariance + one.jump(k)
                if computed[k]:
                    covariance = one.update(covariance, k, numbers.USUAL_MISS)[1]
                covariance = one.predict(covariance, k)
            total += float(covariance[one.offset, one.offset])
        return total / len(self.filters)

    def cheapest(self, wanted: range, longest_gap: int) -> list[tuple[np.ndarray, float]]:
        """For each wanted count that is possible, fewest first: which evaluations to compute, and the variance.

        This is the Viterbi algorithm. Of the plans that compute evaluation k as their nth, only the best lives on.
        """
        filters, influences = self.filters, [one.influence() for one in self.filters]
        must_follow, may_follow = (one.sum() - one.cumsum() for one in (self.must, self.may))
        plans, counts, gaps = np.zeros((1, len(self.must)), bool), np.zeros(1, int), np.zeros(1, int)
        covariances = [np.zeros((1, one.size, one.size)) for one in filters]
        for k in range(len(self.must)):
            if k in self.jumps or not k:
                covariances = [P + one.jump(k) for one, P in zip(filters, covariances, strict=True)]
            if self.may[k]:
                updated = [one.update(P, k, numbers.USUAL_MISS)[1] for one, P in zip(filters, covariances, strict=True)]
                variances = np.mean([P @ rows[k] @ rows[k] for rows, P in zip(influences, updated, strict=True)], 0)
                ranked = np.lexsort((variances, counts))
                best = ranked[np.unique(counts[ranked], return_index=True)[1]]
                best = best[counts[best] + 1 + must_follow[k] < wanted.stop]
                can_skip = (gaps < longest_gap) & (counts + may_follow[k] >= wanted.start) & ~self.must[k]

                covariances = [
                    np.concatenate([U[best], P[can_skip]]) for U, P in zip(updated, covariances, strict=True)
                ]
                plans = np.concatenate([plans[best], plans[can_skip]])
                plans[: len(best), k] = True
                counts, gaps = np.append(counts[best] + 1, counts[can_skip]), np.append(0 * best - 1, gaps[can_skip])
            covariances = [one.predict(P, k) for one, P in zip(filters, covariances, strict=True)]
            gaps += 1
        found = zip(plans, variances[best], counts, strict=True)
        return [(plan, float(variance)) for plan, variance, count in found if count in wanted]


def variance_of_fewer_steps(stream: Stream, solver: Solver, shorter: Solver) -> float:
    """Both runs' results are weighted sums of y along the way, so the prior gives the variance of their difference."""
    noiseless = (replace(one, fresh=0 * one.fresh) for one in (solver, shorter))  # any noise is taken to be shared
    own, other = (Filter(Prior(stream, one), one).influence(coupled=False)[:, 0] for one in noiseless)
    rising, places = np.unique(np.append(solver.sigmas, shorter.sigmas), return_inverse=True)
    to_come = np.bincount(places, np.append(own, -other)).cumsum()[::-1]  # the weight on y from each level on

    # That is also the weight on y's change into the level. The denoiser then magnifies it as it would a skip's error.
    both = Solver.euler(np.append(rising[::-1], 0), 0 * rising, stream, solver.cfg)
    prior = Prior(stream, both)
    coupled, plain = (Filter(prior, both).influence(one)[:, 0] for one in (True, False))
    weights = to_come[1:] * (coupled / plain)[:-1].clip(1)

    variance, on_slope = 0.0, 0.0
    for k in reversed(range(len(weights))):
        ahead = np.array([weights[k], on_slope])
        variance += ahead @ prior.noise[k] @ ahead
        on_slope = ahead @ prior.moves[k, :, 1]
    return float(variance + prior.variance[0] * on_slope**2)
