"""Ways to take one part out of `tuned`, or to set one of its numbers otherwise."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

from oricache.nodes.caching.tuned import numbers, plan
from oricache.nodes.caching.tuned.method import Tuned
from oricache.nodes.host import patch

_replace = partial(partial, mock.patch.object)

# Each number, at a value that switches its part off or is far from the one chosen.
OTHER_VALUES = {
    "LAYOUT": 1.2, "USUAL_MISS": 3.0, "ROUGHNESS": 1.0, "STIRRED_DECAY": 1.5,
    "NOISE_FOLLOWED": 1.0, "SMOOTH_MISS": 1e3, "JACOBIAN_DOUBT": 2.0,
    "SURPRISE": 1e9, "LEAD": 0.0, "PROGRESS": 0.05, "LIMIT": 1e9, "CAUTION": 1.0,
    "FRESH": 1e9, "RENOISED": 1e9, "RISE": 1e9,
}  # fmt: skip

ABLATIONS: dict[str, Callable[[], Any]] = {
    "no correction of skipped steps": _replace(Tuned, "_read_shares", lambda *_: None),
    "no dry run": _replace(patch, "solver_of", lambda *_: None),
    "no search: gaps of equal progress": partial(mock.patch.multiple, plan, LONGEST_SEARCH=0, LONGEST_EULER_SEARCH=0),
    **{
        f"`{name}` {value:g}, not {getattr(numbers, name):g}": _replace(numbers, name, value)
        for name, value in OTHER_VALUES.items()
    },
}
