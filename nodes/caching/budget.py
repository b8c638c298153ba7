"""τ sets how many evaluations are computed, and the profile places them.

Fixing the count is what makes one τ mean the same on every model, and a larger τ never compute more.
"""

import math
from collections.abc import Sequence

import numpy as np

from .profile import Stream
from .solver import Solver
from .trajectory import Trajectory

ALWAYS = 4  # a run of this many evaluations skips nothing
WARM_UP = 2  # evaluations, which give the first slope
STOCHASTIC_SAVING = 0.36  # per unit of τ
LAST_GAP = 2.0  # its error counts this much more, as no later step denoises it
SHORT = 12  # evaluations
NEAR_LEVELS = 0.015  # in a short run, a level whose neighbours are this close in flow sigma says nothing new


def full_count(tau: float, evaluations: int, stochastic: bool = False) -> int:
    """Of a full trajectory. Longer runs skip a larger share, and short ones round down."""
    optional = max(evaluations - ALWAYS, 0)
    count = min(evaluations, ALWAYS) + optional / (1 + 0.14 * tau * optional**0.65)
    count = math.ceil(count - np.interp(evaluations, [8, 20], [0.7, 0.1]))
    return max(count, math.ceil(evaluations / (1 + STOCHASTIC_SAVING * tau) - 0.1)) if stochastic else count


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
    count = full_count(tau, evaluations + others * per_step, solver.stochastic)
    if not others:
        distinct = evaluations - len(_redundant(solver.sigmas, streams[0]))
        return min(count, max(full_count(tau, distinct, solver.stochastic), count - 1))
    # Each step's share grows with its progress, until the step is computed whole.
    widths = sum(np.diff(stream.progress(np.append(levels[:-1], levels[-2]))) for stream in streams) + 1e-9
    scales = np.geomspace(1, 1e10, 200)
    scale = np.interp(count, [np.minimum(scale * widths, per_step).sum() for scale in scales], scales)
    spent = np.append(0, np.minimum(scale * widths, per_step).cumsum())
    start, end = np.clip(spent[[first, first + trajectory.steps]].round(), WARM_UP + 1, count - WARM_UP)
    share = (end if len(trajectory.after) else count) - (start - 1 if first else 0)
    return int(np.clip(share, WARM_UP + 1, evaluations))


def _gap_costs(progress: np.ndarray, longest: int) -> np.ndarray:
    """[b, i] is the squared error of a straight line over the gap from evaluation b − 1 − i to b."""
    progress = np.maximum.accumulate(progress)
    repeats = np.flatnonzero(np.diff(progress)[1:] < 1e-6 * progress[2:]) + 1
    progress[repeats] = (progress[repeats - 1] + progress[repeats]) / 2  # Heun's first guess at a level is halfway
    widths = np.append(np.diff(progress), 0)
    ends = np.arange(len(progress))[:, None]
    starts = (ends - 1 - np.arange(longest)).clip(0)
    m0, m1, m2 = (sums[ends] - sums[starts] for sums in (np.cumsum(widths * progress**power) for power in range(3)))
    a, b = progress[starts], progress[ends]
    errors = (a + b) * m1 - m2 - a * b * m0
    errors[-1] *= LAST_GAP
    return np.square(errors)


def place(sigmas: np.ndarray, streams: Sequence[Stream], count: int, start: int = 0) -> list[int]:
    """The cheapest `count` evaluations from `start` to the last, both included, by dynamic programming."""
    if not start and len(sigmas) > WARM_UP and 1 not in _redundant(sigmas, streams[0]):
        return [0, *place(sigmas, streams, count - 1, 1)]
    size = len(sigmas) - start
    count = max(count, 2)
    if count >= size:
        return list(range(start, len(sigmas)))
    longest = min(math.ceil(8 * size / count), size)
    costs = sum(_gap_costs(stream.progress(sigmas), longest)[start:] for stream in streams)
    ends = np.arange(size)
    starts = ends[:, None] - 1 - np.arange(longest)
    costs, starts = np.where(starts < 0, np.inf, costs), starts.clip(0)
    best, choices = np.where(ends, np.inf, 0), []
    for _ in range(count - 1):
        totals = best[starts] + costs
        choices.append(totals.argmin(1).astype(np.int16))
        best = totals[ends, choices[-1]]
    chosen = [size - 1]
    for choice in reversed(choices):
        chosen.append(starts[chosen[-1], choice[chosen[-1]]])
    return [start + int(k) for k in reversed(chosen)]
