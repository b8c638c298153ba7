"""The presets, which the editor reads from the nodes' definitions, and settings in words."""

from dataclasses import asdict, fields
from typing import Any

from ..caching.settings import ARCacheSettings, CacheSettings, OriCacheSettings
from ..caching.tuned.budget import PRESETS

Presets = dict[str, dict[str, Any]]  # the widgets that each one sets

_LEFT_ALONE = ("cache_storage", "calibrate", "profile")
_SYMBOLS = {"tau": "τ", "delta": "δ", "alpha": "α", "cache_order": "cache order"}  # as the widgets show them
_DELTAS = {"quality": 0.05, "balanced": 0.1, "fast": 0.2, "draft": 0.3}


def _widgets(settings: CacheSettings) -> dict[str, Any]:
    return {name: value for name, value in asdict(settings).items() if name not in _LEFT_ALONE}


ORICACHE_PRESETS: Presets = {
    "off": {"tau": 0},
    **{name: _widgets(OriCacheSettings(tau=tau)) for name, tau in PRESETS.items()},
    "paper 1.5": _widgets(OriCacheSettings(tau=1.5, method="paper", cache_order=0)),
    "paper 3.0": _widgets(OriCacheSettings(tau=3, method="paper", cache_order=0)),
}
ARCACHE_PRESETS: Presets = {
    "off": {"delta": 0},
    **{name: _widgets(ARCacheSettings(delta=delta)) for name, delta in _DELTAS.items()},
    "paper slow": _widgets(ARCacheSettings(delta=0.1, method="paper")),
    "paper fast": _widgets(ARCacheSettings(delta=0.3, method="paper")),
}


def preset_of(settings: CacheSettings) -> str | None:
    presets = ARCACHE_PRESETS if isinstance(settings, ARCacheSettings) else ORICACHE_PRESETS
    return next((name for name, widgets in presets.items() if widgets.items() <= asdict(settings).items()), None)


def in_words(settings: CacheSettings, whole: bool = False) -> str:
    """The preset's name, or else the threshold and the settings that are not at their defaults. Or all of them."""
    preset = None if whole else preset_of(settings)
    words = [preset] if preset else []
    for one in fields(settings):
        value, name = getattr(settings, one.name), _SYMBOLS.get(one.name, one.name)
        text = f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        if one.name in ("calibrate", "profile"):
            words += ["calibrating" if one.name == "calibrate" else "with a profile"] * bool(value)
        elif preset and one.name not in _LEFT_ALONE:
            continue
        elif one.name in ("tau", "delta"):
            words.insert(0, text)
        elif whole or value != one.default:
            words.append(text)
    return ", ".join(words)
