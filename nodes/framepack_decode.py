from typing import Any

from comfy_api.latest import io

from .framepack.frames.decoding import MODE_KEY, decode
from .framepack.sections import FORWARD
from .widgets import FRAMEPACK_CATEGORY


class ARCacheFramePackDecode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackDecode",
            display_name="ARCache FramePack Decode",
            category=FRAMEPACK_CATEGORY,
            description="Decodes a long video section by section, with FramePack's cross-fade.",
            search_aliases=["framepack vae decode", "decode long video"],
            inputs=[
                io.Latent.Input("samples", tooltip="From ARCache FramePack Sampler."),
                io.Vae.Input("vae", tooltip="The HunyuanVideo VAE."),
                io.Int.Input(
                    "tile_size",
                    default=256,
                    min=64,
                    max=2048,
                    step=32,
                    advanced=True,
                    tooltip="The side of each decoded tile, in pixels. Lower it if memory runs out.",
                ),
            ],
            outputs=[io.Image.Output(tooltip="The frames. Play them at 30 per second.")],
        )

    @classmethod
    def execute(cls, samples: dict[str, Any], vae: Any, tile_size: int = 256) -> io.NodeOutput:
        return io.NodeOutput(decode(vae, samples["samples"], samples.get(MODE_KEY, FORWARD), tile_size))
