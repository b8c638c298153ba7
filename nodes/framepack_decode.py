from typing import Any

from comfy_api.latest import io

from .framepack.frames.decoding import MODE_KEY, TILE_SIZE, decode
from .framepack.sections import FORWARD
from .widgets import FRAMEPACK_CATEGORY


def decoding_inputs() -> list[io.Input]:
    return [
        io.Latent.Input("samples", tooltip="From ARCache FramePack Sampler."),
        io.Vae.Input("vae", tooltip="The HunyuanVideo VAE."),
        io.Int.Input(
            "tile_size",
            default=TILE_SIZE,
            min=64,
            max=2048,
            step=32,
            optional=True,
            advanced=True,
            tooltip="The side of each decoded tile, in pixels. Lower it if memory runs out.",
        ),
    ]


class ARCacheFramePackDecode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackDecode",
            display_name="ARCache FramePack Decode",
            category=FRAMEPACK_CATEGORY,
            description="Decodes a video to frames, for nodes that work on pictures. To save it, use Decode Video.",
            search_aliases=["framepack vae decode", "framepack frames"],
            inputs=decoding_inputs(),
            outputs=[
                io.Image.Output(tooltip="The frames of each video. Play them at 30 per second.", is_output_list=True)
            ],
        )

    @classmethod
    def execute(cls, samples: dict[str, Any], vae: Any, tile_size: int = TILE_SIZE) -> io.NodeOutput:
        videos = samples["samples"]
        frames = decode(vae, videos, samples.get(MODE_KEY, FORWARD), tile_size)
        return io.NodeOutput(list(frames.chunk(len(videos))))
