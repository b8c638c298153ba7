from typing import Any

from comfy_api.latest import io

from .framepack.sampling.text import encode
from .widgets import FRAMEPACK_CATEGORY


class ARCacheFramePackTextEncode(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackTextEncode",
            display_name="ARCache FramePack Text Encode",
            category=FRAMEPACK_CATEGORY,
            description="Encodes a prompt as the original FramePack does. Use it in place of CLIP Text Encode.",
            search_aliases=["framepack prompt", "clip text encode", "hunyuan prompt"],
            inputs=[
                io.Clip.Input("clip", tooltip="From DualCLIPLoader, with type hunyuan_video."),
                io.String.Input("text", multiline=True, tooltip="The motion, in words. Parentheses are plain text."),
            ],
            outputs=[io.Conditioning.Output(tooltip="For ARCache FramePack Sampler or Section Prompt.")],
        )

    @classmethod
    def execute(cls, clip: Any, text: str) -> io.NodeOutput:
        return io.NodeOutput(encode(clip, text))
