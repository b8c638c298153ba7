from typing import Any

from comfy_api.latest import io

from .caching.settings import MAX_TAU, OriCacheSettings
from .host.patch import patch_model
from .reporting.presets import ORICACHE_PRESETS
from .reporting.store import PATCH_NODE
from .widgets import CATEGORY, advanced_inputs, forecast_inputs, optional, profile_input


class OriCachePatchModel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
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
        return io.Schema(
            node_id=PATCH_NODE,
            display_name="Cache (OriCache Patch Model)",  # the editor's search ranks by how a name starts
            category=CATEGORY,
            description="Speeds up sampling by skipping model evaluations that can be predicted.",
            search_aliases=["cache", "speed up", "faster", "skip steps", "teacache", "easycache", "first block cache"],
            inputs=[
                io.Model.Input("model", tooltip="The diffusion model, from any loader, with or without LoRAs."),
                *optional([tau, *forecast_inputs(), *advanced_inputs(), calibrate, profile_input()]),
            ],
            outputs=[io.Model.Output(tooltip="The model with the cache. Connect it to any sampler or guider.")],
            hidden=[io.Hidden.unique_id],
            not_idempotent=True,  # the model carries this node's id, so two equal nodes must not share one
        )

    @classmethod
    def execute(cls, model: Any, **settings: Any) -> io.NodeOutput:
        return io.NodeOutput(patch_model(model, OriCacheSettings(**settings), getattr(cls.hidden, "unique_id", None)))
