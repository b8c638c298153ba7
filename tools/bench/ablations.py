"""Ways to take one part out of `tuned`, each with the runs that the part is for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

from oricache.nodes.caching.tuned import limit, numbers, plan
from oricache.nodes.caching.tuned.method import Tuned
from oricache.nodes.caching.tuned.stream import Stream
from oricache.nodes.host import setup

Context = Callable[[], Any]


@dataclass(frozen=True)
class Runs:
    """The sweep's recipes with these changes, and what is taken out on them."""

    changes: dict[str, Any] = field(default_factory=dict)
    ablations: dict[str, Context] = field(default_factory=dict)


def _replacing(owner: Any, name: str, value: Any) -> Context:
    return partial(mock.patch.object, owner, name, value)


def _numbers(**values: float) -> dict[str, Context]:
    """Each at a value that switches its part off, or is far from the one chosen."""
    return {
        f"`{name}` {value:g}, not {getattr(numbers, name):g}": _replacing(numbers, name, value)
        for name, value in values.items()
    }


def _doubts(*names: str) -> dict[str, Context]:
    changed = {name: {name: limit.DOUBTS[name]._replace(weight=1)} for name in names}
    return {f'no doubt "{name}"': partial(mock.patch.dict, limit.DOUBTS, one) for name, one in changed.items()}


ABLATIONS = {
    "Any": Runs(
        {},
        {
            "no correction of skipped steps": _replacing(Tuned, "_read_shares", lambda *_: None),
            "no dry run": _replacing(setup, "solver_of", lambda *_: None),
            "the coarse grid's plan": _replacing(plan, "LONGEST_SEARCH", 0),
            **_numbers(LAYOUT=1.2, ROUGHNESS=0.002, USUAL_MISS=3, SMOOTH_MISS=1e3, JACOBIAN_DOUBT=2, LIMIT=1e9),
            **_doubts("fewer steps come close"),
        },
    ),
    "res_multistep": Runs({"sampler": "res_multistep"}, _doubts("higher order")),
    "img2img": Runs({"denoise": 0.75}, _doubts("unknown sampler or start")),
    "Two samplers": Runs({"denoise": 1, "split": 0.5}, {"no later growth": _replacing(Stream, "growth", lambda *_: 1)}),
    "euler_ancestral": Runs({"sampler": "euler_ancestral"}, _numbers(FRESH=1e9, NOISE_FOLLOWED=1, STIRRED_DECAY=1.5)),
    "euler_cfg_pp": Runs({"sampler": "euler_cfg_pp", "cfg": 1}, _doubts("CFG++") | _numbers(STIRRED_DECAY=1.5)),
    "lcm": Runs({"sampler": "lcm"}, _numbers(RENOISED=1e9)),
}
