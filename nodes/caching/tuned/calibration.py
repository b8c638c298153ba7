"""Finds, from an uncached run, whether a model settles its layout where `tuned` assumes."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ..trajectory import Trajectory
from .profile import MOST_FACTOR, Part
from .stream import Stream, parts_of

USUAL_NOVELTY = 0.7  # what a run adds to a latent of unit variance, of which the prompt gives about half
USUAL_RANGE = 2.5  # within this factor of it, the assumed layout did as well as the measured one
SETTLED = 1.5  # on a stream's clock; a run shows its layout only if it passes this time


def measured_part(streams: Sequence[Stream], trajectory: Trajectory, first: Tensor, last: Tensor) -> Part | None:
    """From the run's first and last predictions. None if every stream is as assumed."""
    factors = []
    for stream, before, after in zip(streams, parts_of(first, streams), parts_of(last, streams), strict=True):
        # Guidance overshoots at first, so the result itself bounds what the run added.
        novelty = min(float(one.float().square().mean().sqrt()) for one in (after - before, after))
        factor = float(np.clip(novelty / USUAL_NOVELTY, MOST_FACTOR**-2, MOST_FACTOR**2))
        start, end = stream.clock(trajectory.levels[[0, -2]])
        unusual = start < SETTLED < end and (factor < 1 / USUAL_RANGE or factor > USUAL_RANGE)
        # The measurement varies with the sampler and the prompt, so it is trusted no more than the guess.
        factors.append(round(math.sqrt(factor), 4) if unusual else 1.0)
    if set(factors) == {1.0}:
        return None
    first_sigma, last_sigma = (float(f"{sigma:.4g}") for sigma in trajectory.levels[[0, -1]])
    return Part(first_sigma, last_sigma, tuple(stream.elements for stream in streams), tuple(factors))
