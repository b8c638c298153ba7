"""Widgets that several nodes have."""

from typing import Any

from comfy_api.latest import io

from .caching.settings import MAX_ORDER, MAX_TAU, METHODS, SCORES, STORAGES, CacheSettings, OriCacheSettings
from .reporting.presets import ORICACHE_PRESETS

CATEGORY = "OriCache"
FRAMEPACK_CATEGORY = "OriCache/FramePack"


def forecast_inputs() -> list[io.Input]:
    return [
        io.Int.Input(
            "cache_order",
            display_name="cache order (0 holds, 1 follows)",
            default=CacheSettings.cache_order,
            min=0,
            max=MAX_ORDER,
            tooltip="How a skipped step is predicted. With tuned, 0 holds the last value, 1 follows its slope, "
            "and 2 its curve too.",
        ),
        io.Float.Input(
            "alpha",
            display_name="α (how long a trend lasts)",
            default=CacheSettings.alpha,
            min=0.0,
            max=1.0,
            step=0.05,
            tooltip="With tuned: how much of a trend survives while the noise falls fourfold. "
            "With paper: how much each older step counts, from cache order 2 up.",
        ),
        io.Combo.Input(
            "method",
            options=list(METHODS),
            default=CacheSettings.method,
            advanced=True,
            tooltip="tuned stays closer to the original. paper is the published rule, which for OriCache "
            "needs cache order 0. The paper presets set all of it.",
        ),
    ]


def seed_input(control: io.ControlAfterGenerate | bool = True) -> io.Input:
    return io.Int.Input(
        "seed", default=0, min=0, max=2**64 - 1, control_after_generate=control, tooltip="The noise's seed."
    )


def limit_inputs() -> list[io.Input]:
    return [
        io.Int.Input(
            "max_consecutive_skips",
            default=0,
            min=0,
            max=100,
            advanced=True,
            tooltip="Compute a step after this many skipped in a row. 0 sets no cap.",
        ),
        io.Combo.Input(
            "cache_storage",
            options=list(STORAGES),
            default=CacheSettings.cache_storage,
            advanced=True,
            tooltip="For method=paper alone. cpu frees video memory, and costs a copy and a wait at each step.",
        ),
    ]


def advanced_inputs() -> list[io.Input]:
    return [
        io.Combo.Input(
            "score",
            options=list(SCORES),
            default=OriCacheSettings.score,
            advanced=True,
            tooltip="For method=paper alone. What counts as change: its size, its direction, or both.",
        ),
        io.Float.Input(
            "start_percent",
            default=0.0,
            min=0.0,
            max=1.0,
            step=0.01,
            advanced=True,
            tooltip="Every step before this point is computed. 0 is pure noise and 1 the finished picture.",
        ),
        io.Float.Input(
            "end_percent",
            default=1.0,
            min=0.0,
            max=1.0,
            step=0.01,
            advanced=True,
            tooltip="Every step after this point is computed. 0 is pure noise and 1 the finished picture.",
        ),
        *limit_inputs(),
    ]


def profile_input() -> io.Input:
    return io.String.Input(
        "profile",
        default=OriCacheSettings.profile,
        advanced=True,
        tooltip="What Check measured of this model, for method=tuned. Empty suits most models.",
    )


def patch_inputs() -> list[io.Input]:
    tau = io.Float.Input(
        "tau",
        display_name="τ (higher is faster)",
        default=OriCacheSettings.tau,
        min=0.0,
        max=MAX_TAU,
        step=0.05,
        tooltip="Higher skips more; 0 is off. With tuned, 1.5 computes about 13 of 28 Euler steps.",
        extra_dict={"presets": ORICACHE_PRESETS},
    )
    calibrate = io.Boolean.Input(
        "calibrate",
        default=OriCacheSettings.calibrate,
        advanced=True,
        tooltip="Computes every step, and measures a profile. Check does this when it runs the original.",
    )
    return optional([tau, *forecast_inputs(), *advanced_inputs(), calibrate, profile_input()])


def optional(inputs: list[io.Input]) -> list[io.Input]:
    """For inputs that an API prompt may leave out."""
    for one in inputs:
        one.optional = True
    return inputs


def with_defaults(node: type[io.ComfyNode], given: dict[str, Any]) -> dict[str, Any]:
    """`given`, and for each widget that it leaves out, the value that a new node shows."""
    widgets = [one for one in node.define_schema().inputs if getattr(one, "default", None) is not None]
    return {one.id: one.default for one in widgets} | given
