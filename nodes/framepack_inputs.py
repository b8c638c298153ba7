"""The inputs that both FramePack samplers have, and how their values become a job."""

from dataclasses import fields
from typing import Any

from comfy_api.latest import io

from .caching.settings import ARCacheSettings
from .framepack.sampling.job import Recipe
from .reporting.presets import ARCACHE_PRESETS
from .widgets import forecast_inputs, seed_input


def model_input() -> io.Input:
    return io.Model.Input("model", tooltip="From ARCache FramePack Loader.")


def embeds_input() -> io.Input:
    return io.ClipVisionOutput.Input("image_embeds", tooltip="The same picture through SigLIP, with crop set to none.")


def negative_input() -> io.Input:
    return io.Conditioning.Input("negative", tooltip="What to avoid. Used only when cfg is not 1.")


def resume_input() -> io.Input:
    return io.Boolean.Input(
        "resume",
        default=True,
        advanced=True,
        tooltip="Stores finished sections on disk, so that a job carries on after a cancel or crash.",
    )


def sampling_inputs() -> list[io.Input]:
    return [
        seed_input(io.ControlAfterGenerate.fixed),  # a job that lost its seed could not be resumed
        io.Int.Input("steps", default=Recipe.steps, min=1, max=200, tooltip="Sampling steps in each section."),
        io.Float.Input(
            "guidance",
            default=Recipe.guidance,
            min=0.0,
            max=32.0,
            step=0.1,
            tooltip="FramePack's built-in guidance. It was tuned for 10.",
        ),
        io.Float.Input(
            "delta",
            display_name="δ (higher is faster)",
            default=ARCacheSettings.delta,
            min=0.0,
            max=5.0,
            step=0.01,
            tooltip="Higher skips more; 0 is off. With tuned, 0.10 computes 17 of 25 steps and 0.30 only 9.",
            extra_dict={"presets": ARCACHE_PRESETS},
        ),
        *forecast_inputs(),
        io.Float.Input(
            "cfg",
            default=1.0,
            min=0.0,
            max=32.0,
            step=0.1,
            tooltip="True CFG. Any value but 1 needs the negative input, and doubles the time.",
        ),
        io.Float.Input(
            "cfg_rescale",
            default=0.0,
            min=0.0,
            max=1.0,
            step=0.05,
            advanced=True,
            tooltip="Tames the extra contrast that true CFG adds.",
        ),
        io.Float.Input(
            "shift",
            default=0.0,
            min=0.0,
            max=20.0,
            step=0.1,
            advanced=True,
            tooltip="How far the steps lean toward high noise. 0 takes FramePack's own: at the usual size, "
            "7 for a video and about 2 for one frame.",
        ),
    ]


def _tensor_in(value: Any) -> Any:
    """A LATENT's or a CLIP_VISION_OUTPUT's tensor. Other values stay as they are."""
    return value["samples"] if isinstance(value, dict) else getattr(value, "last_hidden_state", value)


def split_inputs(inputs: dict[str, Any]) -> tuple[dict[str, Any], ARCacheSettings]:
    """A job's fields, and the cache's settings."""
    rest = {name: _tensor_in(value) for name, value in inputs.items()}

    def take(kind: Any) -> Any:
        return kind(**{field.name: rest.pop(field.name) for field in fields(kind) if field.name in rest})

    recipe, settings = take(Recipe), take(ARCacheSettings)
    return rest | {"recipe": recipe}, settings
