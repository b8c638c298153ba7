"""Ways to take one part out of `tuned`."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

from oricache.nodes.caching import budget as budget_module
from oricache.nodes.caching import prediction
from oricache.nodes.caching.sampler_watch import SamplerWatch
from oricache.nodes.caching.trajectory import Trajectory
from oricache.nodes.host import calls, probe


def _no_probe(*_: Any) -> None:
    raise probe.ProbeUnavailable("switched off")


ABLATIONS: dict[str, Callable[[], Any]] = {
    "hindsight correction": partial(mock.patch.object, SamplerWatch, "_follows_euler", return_value=False),
    "allowance for drift in hindsight": partial(mock.patch.object, prediction, "GIVE", 0.0),
    "trend (plain reuse)": partial(mock.patch.object, prediction, "damped", lambda _: 0.0),
    "damping": partial(mock.patch.object, prediction, "damped", float),
    "early weighting": partial(mock.patch.object, budget_module, "EARLY_OFFSET", 1e6),
    "weighting by the fall in sigma": partial(mock.patch.object, Trajectory, "fallen", return_value=0.0),
    "OriCache score": partial(mock.patch.object, budget_module, "SCORE_SWAY", 1.0),
    "block probe (as for an unknown model)": partial(mock.patch.object, calls, "read_probe", _no_probe),
}
