from typing import Any

from comfy_api.latest import io

from .framepack.sampling.frame_job import AUTO, EMPTY_FRAMES, MAX_INDEX, FrameJob
from .framepack.sampling.stopping import follows_a_stop, stops
from .framepack.sampling.video import sample
from .framepack_inputs import embeds_input, model_input, negative_input, resume_input, sampling_inputs, split_inputs
from .widgets import FRAMEPACK_CATEGORY, limit_inputs, optional


class ARCacheFramePackOneFrame(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackOneFrame",
            display_name="ARCache FramePack One Frame",
            category=FRAMEPACK_CATEGORY,
            description="Edits a picture: makes one frame of what would follow it, with an optional reference picture.",
            search_aliases=["framepack single frame", "1f", "kisekaeichi", "edit picture"],
            inputs=[
                model_input(),
                io.Conditioning.Input("positive", tooltip="The change, in words."),
                io.Latent.Input("start_latent", tooltip="The picture to edit, from ARCache FramePack Fit Image."),
                embeds_input(),
                *optional([*sampling_inputs(), *limit_inputs(), negative_input(), resume_input()]),
                *optional(_placement_inputs()),
            ],
            outputs=[io.Latent.Output(tooltip="One frame for each start picture, for VAE Decode.")],
        )

    @classmethod
    def fingerprint_inputs(cls, **_: Any) -> str:
        return stops()

    @classmethod
    def execute(cls, **inputs: Any) -> io.NodeOutput:
        fields, settings = split_inputs(inputs)
        if follows_a_stop(settings):
            return io.NodeOutput(inputs["start_latent"])
        return io.NodeOutput({"samples": sample(FrameJob(**fields), settings)})


def _placement_inputs() -> list[io.Input]:
    return [
        io.Int.Input(
            "target_index",
            default=FrameJob.target_index,
            min=1,
            max=MAX_INDEX,
            tooltip="How long after the picture the new frame lies. Higher changes more. With a reference, try 1 to 5.",
        ),
        io.Latent.Input("reference_latent", tooltip="A second picture to take features from, at the same size."),
        io.Int.Input(
            "reference_index",
            default=FrameJob.reference_index,
            min=0,
            max=MAX_INDEX,
            advanced=True,
            tooltip="Where the reference lies in time. It is usually after target_index.",
        ),
        io.Mask.Input("start_mask", tooltip="The part of the start picture to use. The rest is hidden."),
        io.Mask.Input("reference_mask", tooltip="The part of the reference to use. The rest is hidden."),
        io.Combo.Input(
            "empty_frames",
            options=list(EMPTY_FRAMES),
            default=AUTO,
            advanced=True,
            tooltip="Which blank later frames the model sees. Match your LoRA. auto is all, or none with a reference.",
        ),
    ]
