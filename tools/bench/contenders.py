"""The methods compared, and the search for each one's best settings at a given amount of work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from miniatures import kit
from oricache.nodes.host.blocks.families import block_keys

from . import baselines, forecasts
from .measuring import Meter, Row
from .subjects import Case, Pictures, Plan, Videos

ATTENTION_SHARE = {False: 0.47, True: 0.67}  # of a block's arithmetic in FLUX at 1024², and in FramePack at 640×608
PAB_RANGE = 6  # the most steps that one attention result serves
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


def _scheduled(setting: str, steps: int, sigmas: list[float], **how: Any) -> Variant:
    return fixed(setting, Plan(steps, partial(baselines.scheduled, steps=len(sigmas), **how)))


def _on_a_schedule(meter: Meter, steps: int, budget: int) -> dict[str, list[Variant]]:
    """The rivals that need no search. A model with no block hooks has its output forecast."""
    sigmas, network = meter.sigmas(steps), meter.subject.model.model.diffusion_model
    total, variant = len(sigmas), partial(_scheduled, steps=steps, sigmas=sigmas)
    count = round(budget * total / steps)
    residual, features = ("residual", "features") if block_keys(network) else ("output", "output")
    even = {n: forecasts.even_steps(total, count, n) for n in (1, 3, 5) if n < count}
    growing = {
        (warm_up, tail): forecasts.with_count(
            partial(forecasts.growing_steps, total, warm_up=warm_up, tail=tail), count
        )
        for warm_up, tail in ((5, 3), (5, 1), (5, 0), (3, 1))
    }
    rivals = {
        "FORA": [variant(f"warm_up {n}", computed=computed, target=residual) for n, computed in even.items()],
        "TaylorSeer": [
            variant(f"order {order}, warm_up {n}", computed=even[n], target=residual, forecast=forecasts.taylor(order))
            for order in (1, 2)
            for n in list(even)[1:]
        ],
        "Spectrum": [
            variant(
                f"warm_up {warm_up}, tail {tail}, blend {blend}",
                computed=computed,
                target=features,
                forecast=forecasts.spectrum(sigmas, blend),
            )
            for (warm_up, tail), computed in growing.items()
            for blend in (0.5, 0.0)
        ],
    }
    if isinstance(meter.subject, Pictures):
        model = meter.subject.model
        clean = model.model.process_latent_in(meter.reference(meter.subject.tuning, steps)[0])
        levels = np.array(sigmas)
        ratios = levels / (1 - levels).clip(1e-4) if baselines.is_flow(model.model.model_sampling) else levels
        filters = {life: forecasts.SpecKCast(ratios, clean, life) for life in (0.1, 0.5)}
        schedules = {
            f"risk by {name}": forecasts.with_count(partial(filters[0.1].steps, by_power=name == "power"), count)
            for name in ("count", "power")
        } | {"growing gaps": growing[3, 1]}
        rivals["SpecKCast"] = [
            variant(f"{name}, slope life {life}", computed=computed, target="velocity", forecast=forecast)
            for name, computed in schedules.items()
            for life, forecast in filters.items()
        ]
    if block_keys(network):
        rivals["PAB"] = _pab(steps, sigmas, budget, ATTENTION_SHARE[isinstance(meter.subject, Videos)])
    return rivals


def _pab(steps: int, sigmas: list[float], budget: int, share: float) -> list[Variant]:
    """Credited with attention's share of the work at real size. It often cannot reach the budget even so."""
    total, variants = len(sigmas), []
    for warm_up in (1, 3):
        fewest = warm_up + math.ceil((total - warm_up) / PAB_RANGE)
        count = max(round(total * (budget / steps - 1 + share) / share), fewest)
        computed = forecasts.even_steps(total, count, warm_up)
        plan = _scheduled("", steps=steps, sigmas=sigmas, computed=computed, target="attention").plan(0)
        variants.append(fixed(f"warm_up {warm_up}", replace(plan, work=steps * (1 - share + share * count / total))))
    return variants


def for_pictures(meter: Meter, steps: int, budget: int) -> dict[str, list[Variant]]:
    searched = partial(_searched, steps)
    field = {"fewer steps": [fixed("", Plan(budget))], **_on_a_schedule(meter, steps, budget)}
    if meter.subject.recipe.sampler == "euler":
        field["PoSTCache"] = [fixed("", Plan(steps, partial(baselines.postcache, steps=steps, count=budget)))]
    field["EasyCache"] = [
        searched(baselines.easycache, "threshold", 0.4, start=start, end=end)
        for start, end in ((0.15, 0.95), (0.05, 1.0))
    ]
    if block_keys(meter.subject.model.model.diffusion_model):
        teacache = partial(baselines.teacache, steps=len(meter.sigmas(steps)))
        field["TeaCache"] = [searched(teacache, "threshold", 0.4, warm_up=n) for n in (1, 3, 5)]
        for score in ("combined", "magnitude", "orientation"):
            field[f"paper, {score}"] = [
                searched(kit.cached, "tau", 1.0, method="paper", score=score, cache_order=order) for order in (0, 1)
            ]
    return field | {"tuned": [searched(kit.cached, "tau", 1.5)]}


def for_videos(meter: Meter, steps: int, budget: int) -> dict[str, list[Variant]]:
    def arcache(**settings: Any) -> list[Variant]:
        return [Variant("delta {:.3g}", lambda delta: Plan(steps, inputs={"delta": delta, **settings}), 0.1)]

    return {
        "fewer steps": [fixed("", Plan(budget))],
        **_on_a_schedule(meter, steps, budget),
        "TeaCache's way": arcache(method="paper", watched_tokens="all", cache_order=0),
        **{f"paper, order {order}": arcache(method="paper", cache_order=order) for order in (0, 1, 2, 4)},
        "tuned": arcache(),
    }


def best(meter: Meter, method: str, variants: list[Variant], steps: int, budget: int) -> Variant:
    """Judged on a case that is not measured. A variant that meets the budget beats any that cannot."""
    if len(variants) == 1 and not variants[0].knob:
        return variants[0]
    found = []
    for variant in variants:
        knob, result = _search(meter, method, variant, meter.subject.tuning, steps, budget)
        rank = (-round(abs(result["computed"] - budget)), fmean(result["psnr"]))
        found.append((rank, replace(variant, knob=knob)))
    return max(found, key=lambda entry: entry[0])[1]


def at_equal_work(meter: Meter, method: str, variant: Variant, steps: int, budget: int) -> Row:
    """A threshold gives each case another count, so it is set again for each, by the count alone."""
    results = [_search(meter, method, variant, case, steps, budget)[1] for case in meter.subject.cases]
    memory = meter.memory(f"{steps}/{budget}/{method}", variant.plan(variant.knob)) if meter.subject.vae else 0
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
