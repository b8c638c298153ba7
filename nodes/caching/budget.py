"""τ sets how many evaluations are computed, and their expected errors place them.

Fixing the count is what makes one τ mean the same on every model, and a larger τ never compute more.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .solver import Solver
from .stream import Stream
from .trajectory import Trajectory

Plan = dict[int, float]  # the evaluations to compute, in order, with the cost of the gap that each ends

PRESETS = {"quality": 0.75, "balanced": 1.5, "fast": 3.0, "draft": 6.0}  # τ
ALWAYS = 4  # a run of this many evaluations skips nothing
WARM_UP = 2  # evaluations, which give the first slope
VOLATILE_SAVING = 0.36  # per unit of τ
LAST_GAP = 2.0  # its error counts this much more, as no later step denoises it
SHORT = 12  # evaluations
NEAR_LEVELS = 0.015  # in a short run, a level whose neighbours are this close in flow sigma says nothing new


def full_count(tau: float, evaluations: int, volatile: bool = False) -> int:
    """Of a full trajectory. Longer runs skip a larger share, and short ones round down."""
    optional = max(evaluations - ALWAYS, 0)
    count = min(evaluations, ALWAYS) + optional / (1 + 0.14 * tau * optional**0.65)
    count = math.ceil(count - np.interp(evaluations, [8, 20], [0.7, 0.1]))
    return max(count, math.ceil(evaluations / (1 + VOLATILE_SAVING * tau) - 0.1)) if volatile else count


def _redundant(sigmas: np.ndarray, stream: Stream) -> np.ndarray:
    if len(sigmas) > SHORT or not stream.flow:
        return np.zeros(0, int)
    return 1 + np.flatnonzero((sigmas[:-2] - sigmas[2:] < NEAR_LEVELS) & (sigmas[2:] > 0.5))


def evaluation_budget(tau: float, trajectory: Trajectory, solver: Solver, streams: Sequence[Stream]) -> int:
    """A part of the trajectory gets its share of the full count, and one more if it has to start afresh."""
    evaluations = len(solver.sigmas)
    if evaluations <= ALWAYS:
        return evaluations
    per_step = round(evaluations / trajectory.steps) or 1
    levels = np.array([*trajectory.before, *trajectory.sigmas, *trajectory.after])
    first, others = len(trajectory.before), len(trajectory.before) + len(trajectory.after)
    count = full_count(tau, evaluations + others * per_step, solver.volatile)
    if not others:
        distinct = evaluations - len(_redundant(solver.sigmas, streams[0]))
        return min(count, max(full_count(tau, distinct, solver.volatile), count - 1))
    # Each step's share grows with its progress, until the step is computed whole.
    streams = [replace(stream, measured=1.0) for stream in streams]  # so that a profile leaves the count alone
    widths = sum(np.diff(stream.progress(np.append(levels[:-1], levels[-2]))) for stream in streams) + 1e-9
    scales = np.geomspace(1, 1e10, 200)
    scale = np.interp(count, [np.minimum(scale * widths, per_step).sum() for scale in scales], scales)
    spent = np.append(0, np.minimum(scale * widths, per_step).cumsum())
    start, end = np.clip(spent[[first, first + trajectory.steps]].round(), WARM_UP + 1, count - WARM_UP)
    share = (end if len(trajectory.after) else count) - (start - 1 if first else 0)
    return int(np.clip(share, WARM_UP + 1, evaluations))


def _spread(times: np.ndarray) -> np.ndarray:
    """Of two evaluations at one time, the first is at a rough guess of the latent, and counts as halfway there."""
    times = np.maximum.accumulate(times)
    repeats = np.flatnonzero(np.diff(times)[1:] < 1e-6 * times[2:]) + 1
    times[repeats] = (times[repeats - 1] + times[repeats]) / 2
    return times


def _gap_errors(times: np.ndarray, weights: np.ndarray, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """[b, i] is Σⱼ weightⱼ (tⱼ − tₐ)(t_b − tⱼ) over the gap from a = b − 1 − i to b, and then that gap's length."""
    ends = np.arange(len(times))[:, None]
    starts = (ends - 1 - np.arange(longest)).clip(0)
    m0, m1, m2 = (sums[ends] - sums[starts] for sums in (np.cumsum(weights * times**power) for power in range(3)))
    a, b = times[starts], times[ends]
    errors = np.where(ends - starts > 1, (a + b) * m1 - m2 - a * b * m0, 0).clip(0)
    errors[-1] *= LAST_GAP
    return errors, b - a


def _gap_costs(solver: Solver, stream: Stream, longest: int) -> np.ndarray:
    """The expected squared error of the result, from drawing a straight line across each gap."""
    if solver.volatile:  # a random walk, of which each skipped step misses its own part
        weights = np.square(solver.influence() * stream.sensitivity(solver.sigmas))
        errors, lengths = _gap_errors(_spread(solver.clock(stream)), weights, longest)
        return errors / lengths.clip(1e-9)
    progress = _spread(stream.progress(solver.sigmas))
    # A multistep solver magnifies a forecast's error, and then the error of the next prediction, which is taken there.
    weights = np.append(np.diff(progress), 0) * np.square(solver.overshoot())
    return np.square(_gap_errors(progress, weights, longest)[0])


def place(solver: Solver, streams: Sequence[Stream], count: int, start: int = 0, limit: float = math.inf) -> Plan:
    """The cheapest `count` evaluations from `start` to the last, or as many more as keep the cost within `limit`."""
    total = len(solver.sigmas)
    if not start and total > WARM_UP and 1 not in _redundant(solver.sigmas, streams[0]):
        return {0: 0.0} | place(solver, streams, count - 1, 1, limit)
    tail = solver.guessed * (1 + solver.volatile)  # such a solver may end by extrapolating from its last predictions
    size, count = total - start, max(count, 2 + tail)
    if count >= size:
        return dict.fromkeys(range(start, total), 0.0)
    longest = min(math.ceil(8 * size / count), size)
    ends = np.arange(size)
    starts = ends[:, None] - 1 - np.arange(longest)
    costs = sum(_gap_costs(solver, stream, longest)[start:] for stream in streams) / len(streams)
    costs, starts = np.where(starts < 0, np.inf, costs), starts.clip(0)
    costs[size - tail :, 1:] = np.inf
    best = np.where(ends, np.inf, 0)
    choices: list[np.ndarray] = []  # by dynamic programming, for one more gap each time
    while len(choices) < count - 1 or (best[-1] > limit and len(choices) < size - 1):
        totals = best[starts] + costs
        choices.append(totals.argmin(1).astype(np.int16))
        best = totals[ends, choices[-1]]
    plan, end = {start: 0.0}, size - 1
    for choice in reversed(choices):
        plan[start + end], end = float(costs[end, choice[end]]), int(starts[end, choice[end]])
    return dict(sorted(plan.items()))
