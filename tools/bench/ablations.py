"""Ways to take one part out of `tuned`."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from oricache.nodes.caching import budget, solver, tuned
from oricache.nodes.caching.stream import Stream
from oricache.nodes.host import patch

_replace = partial(partial, mock.patch.object)

ABLATIONS: dict[str, Callable[[], Any]] = {
    "the latent offset": _replace(tuned.Tuned, "_revise", lambda *arguments: arguments[-1]),
    "the denoiser's Jacobian": _replace(Stream, "jacobian", lambda stream, sigma, _: stream.split(sigma, False)[0]),
    "the dry run (as for a sampler that cannot be tried)": _replace(patch, "solver_of", lambda *_: None),
    "placing by noise level (even gaps)": _replace(
        Stream, "progress", lambda _, sigmas: np.linspace(0, 1, len(sigmas))
    ),
    "the last gap's weight": _replace(budget, "LAST_GAP", 1.0),
    "a multistep solver's overshoot": _replace(solver, "MOST_OVERSHOOT", 1.0),
    "the trend (plain reuse)": _replace(tuned, "slope_kept", lambda *_: 0.0),
    "damping the trend": _replace(tuned, "slope_kept", lambda *_: 1.0),
    "the third point in hindsight": _replace(tuned, "POINTS", 1),
    "distrust after misses": _replace(tuned, "DISTRUST", 1.0),
}
