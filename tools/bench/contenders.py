"""The methods compared, and the search for each one's best settings at a given amount of work."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from miniatures import kit

from . import baselines
from .measuring import Meter, Row
from .subjects import Case, Plan

SEARCH_STEPS = 8
CLOSE_ENOUGH = 0.5  # steps; a video's count is a mean over its sections


@dataclass(frozen=True)
class Variant:
    setting: str
    plan: Callable[[float], Plan]  # a larger knob computes less
    knob: float = 0.0  # where its search starts, if it has one


def fixed(setting: str, plan: Plan) -> Variant:
    return Variant(setting, lambda _: plan)


def _searched(steps: int, patch: Callable[..., Any], knob: str, first: float, /, **settings: Any) -> Variant:
    text = ", ".join([*(f"{name} {value}" for name, value in settings.items() if name != "method"), knob + " {:.3g}"])
    return Variant(text, lambda value: Plan(steps, partial(patch, **{knob: value}, **settings)), first)


def _fora(steps: int, budget: int) -> list[Variant]:
    return [
        fixed(f"warm_up {n}", Plan(steps, partial(baselines.fora, steps=steps, count=budget, warm_up=n)))
        for n in (1, 3, 5)
        if n < budget
    ]


def for_pictures(steps: int, budget: int) -> dict[str, list[Variant]]:
    searched = partial(_searched, steps)
    spectrum = partial(baselines.spectrum, steps=steps)
    published = [growth for growth in (0.75, 3) if len(baselines.spectrum_steps(steps, growth)) == budget]
    return {
        "fewer steps": [fixed("", Plan(budget))],
        "FORA": _fora(steps, budget),
        "TeaCache": [
            searched(partial(baselines.teacache, steps=steps), "threshold", 0.4, warm_up=n) for n in (1, 3, 5)
        ],
        "EasyCache": [
            searched(baselines.easycache, "threshold", 0.4, start=start, end=end)
            for start, end in ((0.15, 0.95), (0.05, 0.95), (0.1, 1.0))
        ],
        "Spectrum": [
            searched(spectrum, "growth", first, blend=blend) for blend in (0.5, 1.0) for first in published or [1.0]
        ],
        **{
            f"paper, {score}": [
                searched(kit.cached, "tau", 1.0, method="paper", score=score, cache_order=order) for order in (0, 1)
            ]
            for score in ("combined", "magnitude", "orientation")
        },
        "tuned": [searched(kit.cached, "tau", 1.5)],
    }


def for_videos(steps: int, budget: int) -> dict[str, list[Variant]]:
    def arcache(**settings: Any) -> list[Variant]:
        return [Variant("delta {:.3g}", lambda delta: Plan(steps, inputs={"delta": delta, **settings}), 0.1)]

    return {
        "fewer steps": [fixed("", Plan(budget))],
        "fixed interval": _fora(steps, budget)[:1],
        "TeaCache's way": arcache(method="paper", watched_tokens="all", cache_order=0),
        **{f"paper, order {order}": arcache(method="paper", cache_order=order) for order in (0, 1, 2, 4)},
        "tuned": arcache(),
    }


def best(meter: Meter, method: str, variants: list[Variant], steps: int, budget: int) -> Variant:
    """Judged on a case that is not measured. A variant that meets the budget beats any that cannot."""
    found = []
    for variant in variants:
        knob, result = _search(meter, method, variant, meter.subject.tuning, steps, budget)
        rank = (-round(abs(result["computed"] - budget)), fmean(result["psnr"]))
        found.append((rank, replace(variant, knob=knob)))
    return max(found, key=lambda entry: entry[0])[1]


def at_equal_work(meter: Meter, method: str, variant: Variant, steps: int, budget: int) -> Row:
    """A threshold gives each case another count, so it is set again for each, by the count alone."""
    results = [_search(meter, method, variant, case, steps, budget)[1] for case in meter.subject.cases]
    memory = meter.memory(f"{steps}/{budget}/{method}", variant.plan(variant.knob))
    return Row(method, steps, budget, results, variant.setting.format(variant.knob), memory)


def _search(meter: Meter, method: str, variant: Variant, case: Case, steps: int, budget: int) -> tuple[float, Any]:
    knob, low, high, tried = variant.knob, 0.0, 0.0, {}
    for attempt in range(SEARCH_STEPS):
        key = f"{steps}/{method}/{variant.setting}/{knob or budget}"
        tried[knob] = meter.score(key, variant.plan(knob), case, steps)
        excess = tried[knob]["computed"] - budget
        if not knob or abs(excess) < CLOSE_ENOUGH:
            break
        low, high = (knob, high) if excess > 0 else (low, knob)
        stride = 1.1 ** min(abs(excess) + 2 * attempt, 10)
        knob = (low * high) ** 0.5 or low * stride or high / stride

    def misfit(knob: float) -> tuple[bool, float]:
        """Short of an exact fit, a method gets more work and not less."""
        excess = tried[knob]["computed"] - budget
        return excess <= -CLOSE_ENOUGH, abs(excess)

    knob = min(tried, key=misfit)
    return knob, tried[knob]
