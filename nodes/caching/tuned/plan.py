"""The plan is the search's best for τ's count, or for the first larger count whose variance is within the limit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..reasons import Reason
from ..settings import ARCacheSettings, OriCacheSettings
from ..trajectory import TOLERANCE, Trajectory
from .budget import ALWAYS, Budget
from .filter import Filter
from .limit import variance_limit
from .prior import Prior
from .search import Search
from .solver import Solver
from .stream import Stream

LONGEST_SEARCH = 100  # evaluations; a longer run is searched on a coarser grid


@dataclass(frozen=True)
class Plan:
    reasons: list[Reason | None]  # why each evaluation is computed, if it is
    jumps: set[int]  # the evaluations just before which the model changes


@dataclass(frozen=True)
class Planner:
    settings: OriCacheSettings | ARCacheSettings
    trajectory: Trajectory
    streams: Sequence[Stream]
    switches: Sequence[float] = ()  # the sigmas at which something in the graph starts or ends
    may_cut_windows: bool = False

    def plan(self, solver: Solver, past: Sequence[bool] = (), met: Mapping[int, Reason] | None = None) -> Plan:
        """`past` is whether each evaluation so far was computed, and `met` has the jumps that were not foreseen."""
        total, met, crossings = len(solver.sigmas), met or {}, self._crossings(solver.sigmas)
        jumps = {*met, *(k for crossing in crossings for k in crossing)}
        forced, least = self._constraints(solver, crossings, met)
        budget = Budget(self.trajectory, solver, self.streams, least)
        count = budget.count(self.settings.tau)
        if count >= total:
            why = Reason.LOW_THRESHOLD if total > ALWAYS else Reason.FEW_STEPS
            return Plan([reason or why for reason in forced], jumps)

        must, may = self._needed(solver) | [bool(reason) for reason in forced], np.ones(total, bool)
        must[: len(past)] = may[: len(past)] = past
        filters = [Filter(Prior(stream, solver), solver) for stream in self.streams]
        search = Search(filters, must, may, jumps, self.settings.max_consecutive_skips)
        limit = variance_limit(self.settings.tau, solver, self.trajectory, self.streams)
        if not may.all():  # the steps that were skipped cannot be taken back
            limit += search.variances(may[None])[0]
        candidates = _candidates(search, budget, count)
        computed = next((plan for plan, variance in candidates if variance <= limit), may)

        why = Reason.UNSTABLE if computed.sum() > max(count, must.sum()) else Reason.PLANNED
        chosen = {k: why if k else Reason.WARM_UP for k in np.flatnonzero(computed).tolist()}
        return Plan([reason or chosen.get(k) for k, reason in enumerate(forced)], jumps)

    def _constraints(
        self, solver: Solver, crossings: set[range], met: Mapping[int, Reason]
    ) -> tuple[list[Reason | None], np.ndarray]:
        """Why each evaluation may not be skipped, if so, and the least share of the count that each one needs."""
        in_range = (self.settings.may_skip_at(self.trajectory.position(sigma)) for sigma in solver.sigmas.tolist())
        forced = [why if ok else Reason.OUTSIDE_RANGE for why, ok in zip(solver.force_reasons(), in_range, strict=True)]
        forced = [met.get(k, reason) for k, reason in enumerate(forced)]
        least = np.array([bool(reason) for reason in forced], float)
        if cap := self.settings.max_consecutive_skips:
            least = least.clip(1 / (cap + 1))
        for crossing in crossings:  # each adds two at most
            sides = slice(crossing[0] - 1, crossing[-1] + 1)
            forced[sides] = [reason or Reason.CHANGED for reason in forced[sides]]
            least[sides] = least[sides].clip(2 / (len(crossing) + 1))
        return forced, least

    def _crossings(self, sigmas: np.ndarray) -> set[range]:
        """For each switch, the first evaluation past it. One at the very level may fall on either side."""
        falling, found = -np.minimum.accumulate(sigmas), set()
        for switch in self.switches:
            first, last = np.searchsorted(falling, [-switch * (1 + TOLERANCE), -switch * (1 - TOLERANCE)]).tolist()
            if 0 < first < len(sigmas):
                found.add(range(first, min(last, first + 1, len(sigmas) - 1) + 1))
        return found

    def _needed(self, solver: Solver) -> np.ndarray:
        """The first and last evaluations, and those where the sampler is known too roughly to price a skip."""
        total = len(solver.sigmas)
        needed = np.isin(range(total), [0, total - 1])
        needed[1] |= self.may_cut_windows  # it shows whether they move
        if solver.stochastic:
            needed[-2] = True  # noise that a forecast lets through so late would stay, as speckle
        if solver.guessed:
            tail = 3 if solver.volatile else 2
            needed[1] = True  # it has yet to show what it does
            needed[-tail:] = True  # it may end by extrapolating from its last predictions
        if solver.guessed and solver.stochastic and total > 1.5 * self.trajectory.steps:  # stages between two levels
            needed |= [not self.trajectory.step_of(sigma).is_integer() for sigma in solver.sigmas.tolist()]
        return needed


def _candidates(search: Search, budget: Budget, count: int) -> Iterator[tuple[np.ndarray, float]]:
    """Plans with their variances, from `count` upward."""
    if len(search.must) <= LONGEST_SEARCH:
        yield from search.cheapest(count)
        return
    plans = search.must | (search.may & budget.coarse_plans())
    counts, firsts = np.unique(plans.sum(1), return_index=True)
    for some in np.split(plans[firsts[counts >= count]], [1]):  # the first usually serves, so it is priced alone
        yield from zip(some, search.variances(some), strict=True)
