"""Other caches on the same model. Two at once forecast from each other's forecasts, so only one may act."""

import re
from typing import Any

from comfy.patcher_extension import WrappersMP

from .calls import COMPILE_KEY

ModelOptions = dict[str, Any]

STOCK_CACHES = {"easycache": "EasyCache", "lazycache": "LazyCache"}
_KNOWN = re.compile(r"(?:tea|mag|fb|first_?block|deep|sea|step|db)_?cache|cache_?dit|spectrum|taylor_?seer", re.I)
_AROUND_THE_NETWORK = (WrappersMP.APPLY_MODEL, WrappersMP.DIFFUSION_MODEL)


def remove_stock_caches(options: ModelOptions) -> list[str]:
    """The names of those that were there."""
    wrappers = options["transformer_options"]["wrappers"].values()
    return [name for key, name in STOCK_CACHES.items() if [keyed.pop(key) for keyed in wrappers if key in keyed]]


def _name(function: Any) -> str:
    return getattr(function, "__qualname__", type(function).__name__)


def named_rival(options: ModelOptions) -> str | None:
    """Another pack's cache, which cannot be taken off, by the names that it left on the model."""
    transformer = options["transformer_options"]
    names = [_name(options.get("model_function_wrapper")), *transformer]
    names += [key for keyed in transformer["wrappers"].values() for key, functions in keyed.items() if functions]
    return next((found[0] for name in names if (found := _KNOWN.search(str(name)))), None)


def suspects(options: ModelOptions) -> dict[str, str]:
    """Wrappers that could answer without calling the network, by the innermost wrapper type that would show it."""
    wrappers = options["transformer_options"]["wrappers"]
    found = {kind: [key for key in wrappers.get(kind, ()) if key != COMPILE_KEY] for kind in _AROUND_THE_NETWORK}
    if "model_function_wrapper" in options:
        found[WrappersMP.APPLY_MODEL].append(_name(options["model_function_wrapper"]))
    return {kind: " or ".join(map(str, names)) for kind, names in found.items() if names}
