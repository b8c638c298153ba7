from comfy_api.latest import io

from .framepack.prompts import Conditioning, add_prompt
from .framepack.sections import MAX_SECONDS, section_count
from .widgets import FRAMEPACK_CATEGORY


class ARCacheFramePackSectionPrompt(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackSectionPrompt",
            display_name="ARCache FramePack Section Prompt",
            category=FRAMEPACK_CATEGORY,
            description="Changes the prompt part-way through a FramePack video. Chain one node per change.",
            search_aliases=["prompt schedule", "prompt travel", "timed prompt"],
            inputs=[
                io.Conditioning.Input("earlier", tooltip="The opening prompt, or another Section Prompt."),
                io.Conditioning.Input("prompt", tooltip="The prompt that takes over."),
                io.Int.Input(
                    "from_section",
                    default=2,
                    min=1,
                    max=section_count(MAX_SECONDS),
                    tooltip="The first section with the new prompt, in playback order. Each lasts 1.2 seconds.",
                ),
            ],
            outputs=[io.Conditioning.Output(tooltip="For ARCache FramePack Sampler, or the next Section Prompt.")],
        )

    @classmethod
    def execute(cls, earlier: Conditioning, prompt: Conditioning, from_section: int) -> io.NodeOutput:
        return io.NodeOutput(add_prompt(earlier, prompt, from_section))
