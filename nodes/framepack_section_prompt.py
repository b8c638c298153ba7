from comfy_api.latest import io, ui

from .caching.settings import check_range
from .framepack.sampling.prompts import Conditioning, add_prompt, place_of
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
                io.Float.Input(
                    "from_seconds",
                    default=0.0,
                    min=0.0,
                    max=MAX_SECONDS,
                    step=0.1,
                    optional=True,
                    tooltip="Above 0, this replaces from_section: the prompt starts at the nearest section's edge.",
                ),
            ],
            outputs=[io.Conditioning.Output(tooltip="For ARCache FramePack Sampler, or the next Section Prompt.")],
        )

    @classmethod
    def execute(
        cls, earlier: Conditioning, prompt: Conditioning, from_section: int, from_seconds: float = 0.0
    ) -> io.NodeOutput:
        check_range("from_seconds", from_seconds, 0, MAX_SECONDS)
        section = section_count(from_seconds) + 1 if from_seconds else from_section
        return io.NodeOutput(add_prompt(earlier, prompt, section), ui=ui.PreviewText(f"Starts at {place_of(section)}."))
