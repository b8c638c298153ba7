from typing import Any

from comfy_api.latest import io

from .caching.settings import OriCacheSettings
from .host.patch import patch_model
from .reporting.prompt import PATCH_NODE
from .widgets import CATEGORY, patch_inputs


class OriCachePatchModel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id=PATCH_NODE,
            display_name="Cache (OriCache Patch Model)",  # the editor's search ranks by how a name starts
            category=CATEGORY,
            description="Speeds up sampling by skipping model evaluations that can be predicted.",
            search_aliases=["cache", "speed up", "faster", "skip steps", "teacache", "easycache", "first block cache"],
            inputs=[
                io.Model.Input("model", tooltip="The diffusion model, from any loader, with or without LoRAs."),
                *patch_inputs(),
            ],
            outputs=[io.Model.Output(tooltip="The model with the cache. Connect it to any sampler or guider.")],
            hidden=[io.Hidden.unique_id],
            not_idempotent=True,  # the model carries this node's id, so two equal nodes must not share one
        )

    @classmethod
    def execute(cls, model: Any, **settings: Any) -> io.NodeOutput:
        return io.NodeOutput(patch_model(model, OriCacheSettings(**settings), getattr(cls.hidden, "unique_id", None)))
