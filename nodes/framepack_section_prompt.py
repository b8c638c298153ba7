from comfy_api.latest import io, ui

from .caching.settings import check_range
from .framepack.sampling.prompts import Conditioning, Cue, add_prompt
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
                    max=section_count(MAX_SECONDS, window=1),
                    optional=True,
                    tooltip="The first section with the new prompt, in playback order. Each usually lasts 1.2 s.",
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
                io.Float.Input(
                    "blend_seconds",
                    default=0.0,
                    min=0.0,
                    max=MAX_SECONDS,
                    step=0.1,
                    optional=True,
                    tooltip="How long the earlier prompt takes to fade into this one, from its start. 0 is a cut.",
                ),
            ],
            outputs=[io.Conditioning.Output(tooltip="For ARCache FramePack Sampler, or the next Section Prompt.")],
        )

    @classmethod
    def execute(
        cls,
        earlier: Conditioning,
        prompt: Conditioning,
        from_section: int = 2,
        from_seconds: float = 0.0,
        blend_seconds: float = 0.0,
    ) -> io.NodeOutput:
        check_range("from_section", from_section, 1)
        check_range("from_seconds", from_seconds, 0, MAX_SECONDS)
        check_range("blend_seconds", blend_seconds, 0, MAX_SECONDS)
        start = f"the section edge nearest {from_seconds:g} s" if from_seconds else f"section {from_section}"
        scheduled = add_prompt(earlier, prompt, Cue(from_section, from_seconds, blend_seconds))
        return io.NodeOutput(scheduled, ui=ui.PreviewText(f"Starts at {start}."))
