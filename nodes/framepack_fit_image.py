from comfy_api.latest import io
from torch import Tensor

from .framepack.frames.buckets import RESOLUTION, bucket_for, fit, flatten
from .widgets import FRAMEPACK_CATEGORY

BACKGROUND = "white"


def resolution_input() -> io.Input:
    return io.Int.Input(
        "resolution",
        default=RESOLUTION,
        min=64,
        max=2048,
        step=16,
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
            ],
            outputs=[io.Image.Output(tooltip="For VAE Encode and CLIP Vision Encode.")],
        )

    @classmethod
    def execute(
        cls,
        image: Tensor,
        resolution: int = RESOLUTION,
        match: Tensor | None = None,
        mask: Tensor | None = None,
        background: str = BACKGROUND,
    ) -> io.NodeOutput:
        height, width = bucket_for(image.shape[1], image.shape[2], resolution) if match is None else match.shape[1:3]
        return io.NodeOutput(fit(flatten(image, mask, background), height, width))
