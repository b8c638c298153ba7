from dataclasses import fields
from typing import Any

from comfy_api.latest import io

from .caching.settings import FIRST_SECTIONS, WATCHED_TOKENS, ARCacheSettings
from .framepack.frames.decoding import MODE_KEY
from .framepack.sampling.job import Job
from .framepack.sampling.live import early_stops
from .framepack.sampling.video import sample
from .framepack.sections import FORWARD, INVERTED, MAX_SECONDS
from .widgets import FRAMEPACK_CATEGORY, forecast_inputs, limit_inputs, seed_input

_LATENTS = {"start_latent": "start", "end_latent": "end", "previous_video": "previous"}


class ARCacheFramePackSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ARCacheFramePackSampler",
            display_name="ARCache FramePack Sampler",
            category=FRAMEPACK_CATEGORY,
            description="Makes a long video from a picture, section by section, skipping steps that can be predicted.",
            search_aliases=["framepack", "f1", "long video", "image to video", "i2v", "teacache"],
            inputs=[
                io.Model.Input("model", tooltip="From ARCache FramePack Loader."),
                io.Conditioning.Input(
                    "positive", tooltip="The motion, in words. Section Prompt nodes change it part-way."
                ),
                io.Latent.Input(
                    "start_latent", tooltip="The first frame, through the HunyuanVideo VAE. Sides in multiples of 16."
                ),
                io.ClipVisionOutput.Input(
                    "image_embeds", tooltip="The same picture through SigLIP, with crop set to none."
                ),
                io.Combo.Input(
                    "mode",
                    options=[FORWARD, INVERTED],
                    default=FORWARD,
                    tooltip="Must suit the checkpoint: forward for FramePack-F1, inverted for the original FramePack.",
                ),
                io.Float.Input(
                    "seconds",
                    default=5.0,
                    min=0.1,
                    max=MAX_SECONDS,
                    step=0.1,
                    tooltip="The length to generate, rounded to sections of 1.2 seconds.",
                ),
                seed_input(io.ControlAfterGenerate.fixed),  # a job that lost its seed could not be resumed
                io.Int.Input("steps", default=25, min=1, max=200, tooltip="Sampling steps in each section."),
                io.Float.Input(
                    "guidance",
                    default=10.0,
                    min=0.0,
                    max=32.0,
                    step=0.1,
                    tooltip="FramePack's built-in guidance. It was tuned for 10.",
                ),
                io.Float.Input(
                    "delta",
                    display_name="δ (higher is faster)",
                    default=ARCacheSettings.delta,
                    min=0.0,
                    max=5.0,
                    step=0.01,
                    tooltip="Higher skips more; 0 is off. With tuned, 0.10 computes 17 of 25 steps and 0.30 only 9.",
                ),
                *forecast_inputs(),
                io.Float.Input(
                    "cfg",
                    default=1.0,
                    min=0.0,
                    max=32.0,
                    step=0.1,
                    tooltip="True CFG. Any value but 1 needs the negative input, and doubles the time.",
                ),
                io.Float.Input(
                    "cfg_rescale",
                    default=0.0,
                    min=0.0,
                    max=1.0,
                    step=0.05,
                    advanced=True,
                    tooltip="Tames the extra contrast that true CFG adds.",
                ),
                io.Float.Input(
                    "shift",
                    default=0.0,
                    min=0.0,
                    max=20.0,
                    step=0.1,
                    advanced=True,
                    tooltip="How far the steps lean toward high noise. 0 takes FramePack's own: 7 at its usual sizes.",
                ),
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
                io.Conditioning.Input("negative", optional=True, tooltip="What to avoid. Used only when cfg is not 1."),
                io.Latent.Input(
                    "end_latent",
                    optional=True,
                    tooltip="The frame to end on (inverted only). The start latent again makes a loop.",
                ),
                io.Latent.Input(
                    "previous_video", optional=True, tooltip="A video to continue (F1 only). The output begins with it."
                ),
                io.Boolean.Input(
                    "resume",
                    default=True,
                    optional=True,
                    advanced=True,
                    tooltip="Stores finished sections on disk, so that a job carries on after a cancel or crash.",
                ),
            ],
            outputs=[io.Latent.Output(tooltip="The whole video, for ARCache FramePack Decode or a stock VAE node.")],
        )

    @classmethod
    def fingerprint_inputs(cls, **_: Any) -> str:
        return early_stops()

    @classmethod
    def execute(cls, image_embeds: Any, **inputs: Any) -> io.NodeOutput:
        settings = {field.name: inputs.pop(field.name) for field in fields(ARCacheSettings) if field.name in inputs}
        inputs["previous_is_ours"] = MODE_KEY in (inputs.get("previous_video") or {})
        for name, role in _LATENTS.items():
            inputs[role] = (inputs.pop(name, None) or {}).get("samples")
        job = Job(image_embeds=image_embeds.last_hidden_state, **inputs)
        return io.NodeOutput({"samples": sample(job, ARCacheSettings(**settings)), MODE_KEY: job.mode})
