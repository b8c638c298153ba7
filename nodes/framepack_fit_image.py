from typing import Any

import torch
from comfy_api.latest import io, ui
from comfy_execution.graph_utils import ExecutionBlocker
from torch import Tensor

from .framepack.frames.buckets import RESOLUTION, bucket_for, fit, flatten
from .framepack.frames.decoding import check_vae
from .framepack.graph import node_behind
from .widgets import FRAMEPACK_CATEGORY

BACKGROUND = "white"


def resolution_input() -> io.Input:
    return io.Int.Input(
        "resolution",
        default=RESOLUTION,
        min=64,
        max=2048,
        step=16,
        optional=True,
        tooltip="The side of a square of the same area. FramePack was trained at 640; less is faster.",
    )


class ARCacheFramePackFitImage(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackFitImage",
            display_name="ARCache FramePack Fit Image",
            category=FRAMEPACK_CATEGORY,
            description="Resizes and centre-crops a picture to the nearest size that FramePack was trained on.",
            search_aliases=["framepack bucket", "nearest bucket", "resize for framepack"],
            inputs=[
                io.Image.Input("image", tooltip="The picture to fit."),
                resolution_input(),
                io.Image.Input(
                    "match",
                    optional=True,
                    tooltip="Take this picture's size instead: for an end frame, the fitted start picture.",
                ),
                io.Mask.Input("mask", optional=True, tooltip="Load Image's mask: where a cut-out picture is clear."),
                io.String.Input(
                    "background",
                    default=BACKGROUND,
                    optional=True,
                    tooltip="The colour behind a cut-out picture: a name, or hex such as #808080.",
                ),
                io.Vae.Input("vae", optional=True, tooltip="The HunyuanVideo VAE, for the latent output."),
            ],
            outputs=[
                io.Image.Output(tooltip="For CLIP Vision Encode."),
                io.Latent.Output(tooltip="For the sampler. Each picture of a batch is encoded by itself. Needs vae."),
            ],
        )

    @classmethod
    def execute(
        cls,
        image: Tensor,
        resolution: int = RESOLUTION,
        match: Tensor | None = None,
        mask: Tensor | None = None,
        background: str = BACKGROUND,
        vae: Any = None,
    ) -> io.NodeOutput:
        height, width = bucket_for(image.shape[1], image.shape[2], resolution) if match is None else match.shape[1:3]
        said = f"Fitted to {width}×{height}."
        if vae is not None and len(image) > 1 and node_behind("image")["class_type"] == "LoadImage":
            said = f"Fitted the first of the animation's {len(image)} frames to {width}×{height}."
            image, mask = image[:1], None if mask is None else mask[:1]
        fitted = fit(flatten(image, mask, background), height, width)
        return io.NodeOutput(fitted, _encode_each(vae, fitted), ui=ui.PreviewText(said))


def _encode_each(vae: Any, pictures: Tensor) -> Any:
    """A video VAE would read a batch as one clip. Without a VAE, only a node that takes the latent is stopped."""
    if vae is None:
        return ExecutionBlocker("ARCache FramePack Fit Image has no latent to give. Connect its vae.")
    check_vae(vae)
    return {"samples": torch.cat([vae.encode(picture) for picture in pictures.split(1)])}
