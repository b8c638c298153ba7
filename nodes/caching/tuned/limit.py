"""How much variance a plan may leave in the result."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..trajectory import Trajectory
from . import numbers
from .budget import PRESETS
from .solver import Solver
from .stream import Stream


class Doubt(NamedTuple):
    weight: float  # how many times lower the limit is
    holds: Callable[[Solver, Trajectory], bool]


DOUBTS = {
    # With fewer steps, a plain ancestral sampler draws other noise and makes another picture. Any other stays near.
    "fewer steps come close": Doubt(25, lambda solver, _: not solver.stochastic or solver.lags > 1 or solver.guessed),
    # They come closer still if the solver reuses old predictions.
    "higher order": Doubt(5, lambda solver, _: solver.lags > 1),
    # The variance is then only a rough guess. A start picture need not be one that the model would have made.
    "unknown sampler or start": Doubt(5, lambda solver, trajectory: solver.guessed or len(trajectory.before) > 0),
    # It can turn chaotic, which no variance shows.
    "CFG++": Doubt(10, lambda solver, _: solver.cfg_pp),
}


def variance_limit(tau: float, solver: Solver, trajectory: Trajectory, streams: Sequence[Stream]) -> float:
    limit = numbers.LIMIT * max(tau / PRESETS["balanced"], 1) ** 1.5
    limit /= max(solver.cfg, 1) ** 0.25  # under strong guidance, a smaller error changes the layout
    limit /= max(stream.growth(trajectory.sigmas[-1]) for stream in streams) ** 2  # errors grow in a later sampler
    for doubt in DOUBTS.values():
        if doubt.holds(solver, trajectory):
            limit /= doubt.weight
    return min(limit, numbers.LIMIT)  # beyond it the picture is another one, whatever τ allows
