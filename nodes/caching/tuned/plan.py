"""Chooses the evaluations to compute: τ's count, placed at the least variance, and more where that is not safe."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..reasons import Reason
from ..settings import ARCacheSettings, OriCacheSettings
from ..trajectory import TOLERANCE, Trajectory
from . import numbers
from .budget import ALWAYS, PRESETS, evaluation_budget, full_count, shares
from .filter import Filter
from .prior import Prior
from .search import Search, variance_of_fewer_steps
from .solver import Solver
from .stream import Stream

# Longer runs get gaps of equal progress, which the search tends to. Under Euler that starts sooner, as it lies nearer
# the schedules that were searched for on real models.
LONGEST_SEARCH, LONGEST_EULER_SEARCH = 100, 32  # evaluations


def _whole(wanted: np.ndarray) -> np.ndarray:
    """How many evaluations these shares have added up to, at each one."""
    return np.ceil(wanted.cumsum() - 1e-3).astype(int)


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
    shortened: Callable[[int], Solver | None] = lambda _: None  # the same sampler, with this many steps

    def plan(self, solver: Solver, past: Sequence[bool] = (), met: Mapping[int, Reason] | None = None) -> Plan:
        """`past` is whether each evaluation so far was computed, and `met` has the jumps that were not foreseen."""
        total, met, crossings = len(solver.sigmas), met or {}, self._crossings(solver.sigmas)
        jumps = {*met, *(k for crossing in crossings for k in crossing)}
        forced = self._forced(solver)
        budget = evaluation_budget(self.settings.tau, self.trajectory, solver, self.streams)
        if budget >= total:
            why = Reason.LOW_THRESHOLD if total > ALWAYS else Reason.FEW_STEPS
            return Plan([reason or why for reason in forced], jumps)

        # Each evaluation's share of the count. What must be computed has a whole one, and so adds to the budget.
        wanted = np.append(shares(budget - 1, solver.sigmas, self.streams)[:-1], 1)
        wanted[[bool(reason) for reason in forced]] = 1
        if cap := self.settings.max_consecutive_skips:
            wanted = wanted.clip(1 / (cap + 1))
        for crossing in crossings:
            sides = slice(crossing[0] - 1, crossing[-1] + 1)
            wanted[sides] = wanted[sides].clip(2 / (len(crossing) + 1))
            forced[sides] = [reason or Reason.CHANGED for reason in forced[sides]]
        for k, reason in met.items():
            forced[k] = reason
            wanted[k] = wanted[k] if reason is Reason.SURPRISE else 1  # a false alarm must not change the count

        must, may = self._needed(solver) | [bool(reason) for reason in forced], np.ones(total, bool)
        must[: len(past)] = may[: len(past)] = past
        # Guidance may strengthen the layout, so that it settles sooner. The plan must serve either way.
        guided = [stream.with_layout(math.sqrt(solver.cfg)) for stream in self.streams if solver.cfg > 1]
        filters = [Filter(Prior(stream, solver), solver) for stream in (*self.streams, *guided)]
        computed = self._safest(solver, Search(filters, must, may, jumps), wanted)

        why = Reason.UNSTABLE if computed.sum() > max(_whole(wanted)[-1], must.sum()) else Reason.PLANNED
        chosen = {k: why if k else Reason.WARM_UP for k in np.flatnonzero(computed).tolist()}
        return Plan([reason or chosen.get(k) for k, reason in enumerate(forced)], jumps)

    def _forced(self, solver: Solver) -> list[Reason | None]:
        """Why each evaluation may not be skipped, by the artist's range or by what the sampler does."""
        in_range = (self.settings.may_skip_at(self.trajectory.position(sigma)) for sigma in solver.sigmas.tolist())
        return [why if ok else Reason.OUTSIDE_RANGE for why, ok in zip(solver.force_reasons(), in_range, strict=True)]

    def _needed(self, solver: Solver) -> np.ndarray:
        """The first and last evaluations, and those where the prior knows the sampler too roughly to price a skip."""
        total = len(solver.sigmas)
        needed = np.isin(range(total), [0, total - 1])
        if solver.stochastic:  # those that even a run without new noise would compute one after another
            needed |= shares(full_count(self.settings.tau, total) - 1, solver.sigmas, self.streams) >= 1
        if solver.guessed:  # it has yet to show what it does, and may end by extrapolating from its last predictions
            needed[1] = needed[-2 - solver.volatile :] = True
        if solver.guessed and solver.stochastic and total > 1.5 * self.trajectory.steps:  # stages between two levels
            needed |= [not self.trajectory.step_of(sigma).is_integer() for sigma in solver.sigmas.tolist()]
        return needed

    def _crossings(self, sigmas: np.ndarray) -> set[range]:
        """For each switch, the first evaluation past it. One at the very level may fall on either side."""
        falling, found = -np.minimum.accumulate(sigmas), set()
        for switch in self.switches:
            first, last = np.searchsorted(falling, [-switch * (1 + TOLERANCE), -switch * (1 - TOLERANCE)]).tolist()
            if 0 < first < len(sigmas):
                found.add(range(first, min(last, first + 1, len(sigmas) - 1) + 1))
        return found

    def _safest(self, solver: Solver, search: Search, wanted: np.ndarray) -> np.ndarray:
        """The first candidate whose variance is within τ's limit, and well below that of just using fewer steps."""
        spent = 0.0 if search.may.all() else search.variance(search.may)  # by steps that are already past
        limit = self._limit(solver)
        for computed, variance in self._candidates(solver, search, wanted):
            added = variance - spent
            if added > limit:
                continue
            # Fresh noise adds an unknown amount to the error of fewer steps, so there no lead is just one more doubt.
            if solver.stochastic and added <= limit / numbers.CAUTION:
                return computed
            if numbers.LEAD * added <= self._variance_of_fewer(solver, computed.mean()):
                return computed
        return search.may

    def _limit(self, solver: Solver) -> float:
        higher_order = solver.lags > 1 and not solver.stochastic  # so just using fewer steps errs little too
        roughly_priced = solver.guessed or self.trajectory.partial
        doubts = higher_order + roughly_priced + 2 * solver.cfg_pp  # CFG++ can turn chaotic, which no variance shows
        later_growth = max(stream.growth(self.trajectory.sigmas[-1]) for stream in self.streams)  # in a later sampler
        tau = max(self.settings.tau, PRESETS["balanced"])
        guidance = 1 if solver.stochastic else max(solver.cfg, 1)  # the higher, the sooner an error changes the layout
        return numbers.LIMIT * (tau / later_growth) ** 2 / numbers.CAUTION**doubts / guidance

    def _candidates(self, solver: Solver, search: Search, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Plans with their variances, from the count that is wanted upward."""
        total, count, cap = len(wanted), _whole(wanted)[-1], self.settings.max_consecutive_skips
        plain = solver.lags == 1 and not (solver.volatile or solver.guessed or search.jumps or cap)
        if total <= (LONGEST_EULER_SEARCH if plain else LONGEST_SEARCH):
            yield from search.cheapest(range(count, count + 1), cap or total)
            yield from search.cheapest(range(count + 1, search.may.sum()), cap or total)
            return
        while wanted.min() < 1:
            spaced = np.diff(_whole(wanted), prepend=0) > 0
            computed = search.must | (search.may & spaced)
            yield computed, search.variance(computed)
            wanted = np.minimum(wanted * (1 + 1 / wanted.sum() ** 0.5), 1)

    def _variance_of_fewer(self, solver: Solver, share: float) -> float:
        """Infinite where it cannot be known, or where fewer steps would draw other noise and so another picture.

        Multistep SDE solvers may draw theirs from one Brownian path, whatever the number of steps.
        """
        if solver.guessed or (solver.stochastic and solver.lags == 1):
            return math.inf
        if (shorter := self.shortened(math.ceil(share * self.trajectory.steps - 1e-6))) is None:
            return math.inf
        return float(np.mean([variance_of_fewer_steps(stream, solver, shorter) for stream in self.streams]))
