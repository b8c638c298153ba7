from typing import Any

from comfy_api.latest import io, ui
from torch import Tensor

from .caching.settings import check_range
from .framepack.frames.buckets import RESOLUTION, bucket_for, fit
from .framepack.frames.clips import retimed
from .framepack.frames.decoding import MODE_KEY, check_vae
from .framepack.sections import FORWARD, FPS
from .framepack_fit_image import resolution_input
from .widgets import FRAMEPACK_CATEGORY


class ARCacheFramePackEncodeVideo(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackEncodeVideo",
            display_name="ARCache FramePack Encode Video",
            category=FRAMEPACK_CATEGORY,
            description="Prepares a clip for FramePack to continue or remake, keeping its speed and its last frame.",
            search_aliases=["continue video", "extend video", "video to video", "framepack video input"],
            inputs=[
                io.Image.Input("images", tooltip="The clip's frames, from Get Video Components."),
                io.Vae.Input("vae", tooltip="The HunyuanVideo VAE."),
                io.Float.Input("fps", force_input=True, tooltip="The clip's frame rate, from Get Video Components."),
                resolution_input(),
            ],
            outputs=[
                io.Latent.Output(
                    "previous_video", display_name="video", tooltip="For the sampler's previous_video or source_video."
                ),
                io.Image.Output("first_frame", display_name="first_frame", tooltip="For VAE Encode and CLIP Vision."),
            ],
        )

    @classmethod
    def execute(cls, images: Tensor, vae: Any, fps: float, resolution: int = RESOLUTION) -> io.NodeOutput:
        check_range("fps", fps, 1, 1000)
        check_vae(vae)
        if not len(images):
            raise ValueError("images holds no frames. Load a video that has a picture track.")
        height, width = bucket_for(images.shape[1], images.shape[2], resolution)
        sources = retimed(len(images), fps)
        frames = images.new_empty(len(sources), 3, height, width).movedim(1, -1)  # the VAE reads channels first
        for source in sources.unique().tolist():  # one at a time, or the whole clip would be copied several times
            frames[sources == source] = fit(images[source : source + 1], height, width)
        said = f"{len(images)} frames at {fps:.4g} fps became {len(frames)} at {FPS} fps, {width}×{height}."
        return io.NodeOutput(
            {"samples": vae.encode(frames), MODE_KEY: FORWARD}, frames[:1].clone(), ui=ui.PreviewText(said)
        )
