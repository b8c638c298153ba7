"""What τ means: how many evaluations to compute. One τ gives the same count on every model, and a larger never more."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..trajectory import Trajectory
from .solver import Solver
from .stream import Stream

PRESETS = {"quality": 0.75, "balanced": 1.5, "fast": 3.0, "draft": 6.0}  # τ
ALWAYS = 4  # a run of this many evaluations skips nothing
SHORT = 12  # evaluations
NEAR_LEVELS = 0.015  # in a short run, a level whose neighbours are this close in flow sigma says nothing new


def full_count(tau: float, evaluations: int, volatile: bool = False) -> int:
    """Of a whole trajectory. Longer runs skip a larger share, and short ones round down."""
    optional = max(evaluations - ALWAYS, 0)
    exact = evaluations - optional + optional / (1 + 0.14 * tau * optional**0.65)
    count = math.ceil(exact - np.interp(evaluations, [8, 20], [0.7, 0.1]))
    if optional >= len(PRESETS):  # then each preset can skip more than the one before
        count = min(count, evaluations - sum(tau >= preset for preset in PRESETS.values()))
    return max(count, math.ceil(evaluations / (1 + 0.36 * tau) - 0.1)) if volatile else count


def shares(count: float, sigmas: np.ndarray, streams: Sequence[Stream], most: int = 1) -> np.ndarray:
    """`count`, spread over the levels in proportion to the progress made after each, with at most `most` for one."""
    widths = sum(np.diff(stream.progress(np.append(sigmas, sigmas[-1]))) for stream in streams) + np.array(1e-9)
    # For any number of the widest levels that are full, the others share what is left. The largest scale is right.
    others = np.sort(widths).cumsum()[::-1]
    scale = ((count - most * np.arange(len(widths))) / others).max()
    return np.minimum(scale * widths, most)


def evaluation_budget(tau: float, trajectory: Trajectory, solver: Solver, streams: Sequence[Stream]) -> int:
    sigmas, evaluations = solver.sigmas, len(solver.sigmas)
    if evaluations <= ALWAYS:
        return evaluations
    if trajectory.partial:
        return min(_share_of_whole(tau, trajectory, solver, streams), evaluations)
    count = full_count(tau, evaluations, solver.volatile)
    if evaluations > SHORT or not streams[0].flow:
        return count
    redundant = int(((sigmas[:-2] - sigmas[2:] < NEAR_LEVELS) & (sigmas[2:] > 0.5)).sum())
    return min(count, max(full_count(tau, evaluations - redundant, solver.volatile), count - 1))


def _share_of_whole(tau: float, trajectory: Trajectory, solver: Solver, streams: Sequence[Stream]) -> int:
    """Two samplers on one schedule each work out the same division of its count, from their own sigmas alone."""
    per_step = round(len(solver.sigmas) / trajectory.steps) or 1
    first, others = len(trajectory.before), len(trajectory.before) + len(trajectory.after)
    count = full_count(tau, len(solver.sigmas) + others * per_step, solver.volatile)
    levels = np.array([*trajectory.before, *trajectory.sigmas, *trajectory.after])[:-1]
    unmeasured = [replace(stream, measured=1.0) for stream in streams]  # a profile leaves the count alone
    spent = np.append(0, shares(count, levels, unmeasured, per_step).cumsum())

    # A part needs its first, its last and one between. A later part gets one more, as it starts afresh.
    start, end = np.clip(spent[[first, first + trajectory.steps]].round(), 3, count - 2)
    return max(int((end if len(trajectory.after) else count) - (start - 1 if first else 0)), 3)
