"""Widgets that several nodes have."""

from comfy_api.latest import io

from .caching.settings import MAX_ORDER, METHODS, SCORES, STORAGES, CacheSettings, OriCacheSettings

CATEGORY = "OriCache"
FRAMEPACK_CATEGORY = "OriCache/FramePack"


def forecast_inputs() -> list[io.Input]:
    return [
        io.Int.Input(
            "cache_order",
            display_name="cache order (look-back)",
            default=CacheSettings.cache_order,
            min=0,
            max=MAX_ORDER,
            tooltip="How many earlier computed steps shape a forecast. 0 reuses the latest; 1 follows its trend.",
        ),
        io.Float.Input(
            "alpha",
            display_name="α (older steps' weight)",
            default=CacheSettings.alpha,
            min=0.0,
            max=1.0,
            step=0.05,
            tooltip="How much each older step counts, against the one after it. No effect below cache order 2.",
        ),
        io.Combo.Input(
            "method",
            options=list(METHODS),
            default=CacheSettings.method,
            tooltip="tuned stays closer to the uncached result. paper is the published rule, which for OriCache "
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
            tooltip="cpu frees video memory, and costs a copy at each step. Only method=paper holds much.",
        ),
    ]


def advanced_inputs() -> list[io.Input]:
    return [
        io.Combo.Input(
            "score",
            options=list(SCORES),
            default=OriCacheSettings.score,
            advanced=True,
            tooltip="What counts as change: its size, its direction, or both. It matters most with method=paper.",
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
        tooltip="What calibrating measured of this model, for method=tuned. Empty uses the built-in profile.",
    )


def optional(inputs: list[io.Input]) -> list[io.Input]:
    """For inputs added to a released node, which saved API prompts lack."""
    for one in inputs:
        one.optional = True
    return inputs
