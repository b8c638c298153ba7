"""What is probably a mistake in a job, but cannot be shown to be one."""

import re
from collections.abc import Iterator

from ..graph import node_behind
from ..sections import FORWARD, INVERTED, seconds_of
from .job import Job
from .prompts import Prompt
from .text import LLAMA_WIDTH, stock_tokenizer_is_wrong
from .video_job import FROM_NOISE, OFF, VideoJob


def advice(job: Job, prompts: list[Prompt]) -> Iterator[str]:
    if any(one.words is None and one.text.shape[-1] == LLAMA_WIDTH for one in prompts) and stock_tokenizer_is_wrong():
        yield (
            "In this ComfyUI, CLIP Text Encode drops a FramePack prompt's spaces and any Chinese. "
            "Swap it for ARCache FramePack Text Encode."
        )
    vae = str(node_behind("start_latent", "vae")["inputs"].get("vae_name", ""))
    if re.search(r"(?<![a-z])wan|qwen", vae, re.I):
        yield f"By its name, {vae} is not the HunyuanVideo VAE. Load hunyuan_video_vae_bf16.safetensors."
    name = job.model.model.file_name
    suits = _mode_for(name) or job.mode
    if isinstance(job, VideoJob):
        if suits != job.mode:
            yield f"By its name, {name} needs mode {suits}, but mode is {job.mode}. Change the mode or the model."
        yield from _on_video(job)
    elif suits != job.mode:
        yield f"By its name, {name} is FramePack-F1. One frame is meant for the original FramePack: load that."


def _mode_for(file_name: str) -> str | None:
    if re.search(r"(?<![a-z0-9])f1(?!\d)|packf1", file_name, re.I):
        return FORWARD
    return INVERTED if "I2V_HY" in file_name else None


def _on_video(job: VideoJob) -> Iterator[str]:
    if job.previous_video is not None and not job.previous_is_ours:
        yield (
            "previous_video will play at 30 frames a second, and VAE Encode drops up to three frames from a clip's "
            "end. ARCache FramePack Encode Video keeps a clip's speed and its end."
        )
    if job.text_to_video == OFF and not job.start_latent.any():
        yield f"start_latent is empty, so the video opens on a blank frame. Set text_to_video to {FROM_NOISE}."
    if job.source_video is not None and job.source is None:
        yield "denoise is 1, so nothing of source_video is kept. Lower denoise to follow it."
    length = seconds_of(job.frames - job.known)
    if job.source is not None and job.source.shape[2] > job.frames:
        used, whole = seconds_of(job.frames - 1), seconds_of(job.source.shape[2] - 1)
        yield f"Only the first {used:.1f} of source_video's {whole:.1f} seconds are used. Raise seconds for the rest."
    elif job.source is None and abs(length - job.seconds) > 1e-3:
        yield f"{job.seconds:g} seconds was rounded to {length:.4g}, as a section lasts {seconds_of(job.window):.3g}."
    elif length < job.seconds - 1e-3:
        yield f"This makes {length:.1f} seconds, not {job.seconds:g}, as source_video ends there."
