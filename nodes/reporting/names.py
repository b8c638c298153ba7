"""Models by the names that artists know."""

from typing import Any

# By how the name of ComfyUI's config for the model starts. Any other config's name serves as it is.
_KNOWN = {
    "ZImage": "Z-Image",
    "WAN": "Wan",
    "QwenImage": "Qwen-Image",
    "LTXAV": "LTX-2",
    "LTXV": "LTX-Video",
    "MiniMaxH3": "MiniMax H3",
    "GenmoMochi": "Mochi",
}


def model_name(model: Any) -> str:
    """The model's own class will not do, as families share one: Z-Image's is Lumina2."""
    config = type(getattr(model, "model_config", model)).__name__
    return next((name for start, name in _KNOWN.items() if config.startswith(start)), config)
