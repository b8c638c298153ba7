from typing import Any

from comfy_api.latest import io

from .caching.settings import FIRST_SECTIONS, WATCHED_TOKENS, ARCacheSettings
from .framepack.frames.decoding import MODE_KEY
from .framepack.sampling.job import MIN_DENOISE
from .framepack.sampling.stopping import follows_a_stop, stops
from .framepack.sampling.video import sample
from .framepack.sampling.video_job import OFF, TEXT_TO_VIDEO, VideoJob
from .framepack.sections import FORWARD, INVERTED, MAX_SECONDS, MAX_WINDOW, WINDOW
from .framepack_inputs import embeds_input, model_input, negative_input, resume_input, sampling_inputs, split_inputs
from .widgets import FRAMEPACK_CATEGORY, limit_inputs, optional

OPENING_KEY = "framepack_opening"  # in the LATENT: the first frame, if the seed alone gave the video its noise


class ARCacheFramePackSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackSampler",
            display_name="ARCache FramePack Sampler",
            category=FRAMEPACK_CATEGORY,
            description="Makes a long video from a picture, section by section, skipping steps that can be predicted.",
            search_aliases=["framepack", "f1", "long video", "image to video", "i2v", "v2v", "t2v", "teacache"],
            inputs=[
                model_input(),
                io.Conditioning.Input(
                    "positive", tooltip="The motion, in words. Section Prompt nodes change it part-way."
                ),
                io.Latent.Input(
                    "start_latent",
                    tooltip="The first frame, from ARCache FramePack Fit Image. A batch gives a video each.",
                ),
                embeds_input(),
                *optional(_optional_inputs()),
            ],
            outputs=[io.Latent.Output(tooltip="The whole video, for ARCache FramePack Decode Video or Decode.")],
        )

    @classmethod
    def fingerprint_inputs(cls, **_: Any) -> str:
        return stops()

    @classmethod
    def execute(cls, **inputs: Any) -> io.NodeOutput:
        fields, settings = split_inputs(inputs)
        previous = inputs.get("previous_video") or {}
        if follows_a_stop(settings):
            return io.NodeOutput(previous or inputs["start_latent"])
        ours = MODE_KEY in previous
        # Save Latent drops our keys, but a video that this sampler made still opens with its start picture.
        opening = previous.get(OPENING_KEY) if ours else fields["start_latent"]
        job = VideoJob(**fields, previous_is_ours=ours, previous_opening=opening)
        video = sample(job, settings)
        opening = video[:, :, :1].clone() if job.uses_seed_alone else None
        return io.NodeOutput({"samples": video, MODE_KEY: job.mode, OPENING_KEY: opening})


def _optional_inputs() -> list[io.Input]:
    return [
        io.Combo.Input(
            "mode",
            options=[FORWARD, INVERTED],
            default=VideoJob.mode,
            tooltip="Must suit the checkpoint: forward for FramePack-F1, inverted for the original FramePack.",
        ),
        io.Float.Input(
            "seconds",
            default=VideoJob.seconds,
            min=0.1,
            max=MAX_SECONDS,
            step=0.1,
            tooltip="The length to generate, rounded to whole sections, which usually last 1.2 seconds.",
        ),
        *sampling_inputs(),
        io.Combo.Input(
            "first_section",
            options=list(FIRST_SECTIONS),
            default=ARCacheSettings.first_section,
            advanced=True,
            tooltip="computed skips nothing in the first section that each prompt generates.",
        ),
        io.Combo.Input(
            "watched_tokens",
            options=list(WATCHED_TOKENS),
            default=ARCacheSettings.watched_tokens,
            advanced=True,
            tooltip="With paper: whose change is summed. history is ARCache's way, and all is TeaCache's.",
        ),
        *limit_inputs(),
        negative_input(),
        io.Latent.Input(
            "end_latent",
            tooltip="The frame to end on (inverted only). The start latent again makes a loop.",
        ),
        io.Latent.Input("previous_video", tooltip="A video to continue. The output begins with it."),
        resume_input(),
        io.Latent.Input(
            "source_video",
            tooltip="A video to remake, from ARCache FramePack Encode Video. Set denoise below 1.",
        ),
        io.Float.Input(
            "denoise",
            default=1.0,
            min=MIN_DENOISE,
            max=1.0,
            step=0.01,
            tooltip="How much of source_video is replaced. Lower stays closer to it; 1 keeps nothing.",
        ),
        io.Int.Input(
            "window",
            default=WINDOW,
            min=1,
            max=MAX_WINDOW,
            advanced=True,
            tooltip="Latent frames in a section, each 4 video frames. FramePack was trained at 9, or 1.2 s.",
        ),
        io.ClipVisionOutput.Input("end_image_embeds", tooltip="The end picture through SigLIP, with crop set to none."),
        io.Float.Input(
            "end_strength",
            default=1.0,
            min=0.0,
            max=1.0,
            step=0.05,
            advanced=True,
            tooltip="How strongly the video is drawn to the end picture. 0 ignores it.",
        ),
        io.Combo.Input(
            "text_to_video",
            options=list(TEXT_TO_VIDEO),
            default=OFF,
            tooltip="Leaves the start picture out of the video. Use a black Empty Image as that picture.",
        ),
    ]
