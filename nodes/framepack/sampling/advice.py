"""What is probably a mistake in a job, but cannot be shown to be one."""

import re
from collections.abc import Iterator

from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context

from ..sections import FORWARD, INVERTED, SECTION_SECONDS
from .job import Job
from .prompts import Prompt
from .text import LLAMA_WIDTH, stock_tokenizer_is_wrong


def _vae_name() -> str:
    """The file behind start_latent, where the graph shows it plainly."""
    context, graph = get_executing_context(), get_progress_state().dynprompt
    node = context and context.node_id
    for name in ("start_latent", "vae"):
        link = graph.get_node(node)["inputs"].get(name) if node and graph.has_node(node) else None
        node = link[0] if link and is_link(link) else None
    return str(graph.get_node(node)["inputs"].get("vae_name", "")) if node and graph.has_node(node) else ""


def advice(job: Job, prompts: list[Prompt]) -> Iterator[str]:
    if any(one.words is None and one.text.shape[-1] == LLAMA_WIDTH for one in prompts) and stock_tokenizer_is_wrong():
        yield (
            "In this ComfyUI, CLIP Text Encode drops a FramePack prompt's spaces and any Chinese. "
            "Swap it for ARCache FramePack Text Encode."
        )
    name = job.model.model.file_name
    suits = (
        FORWARD if re.search(r"(?<![a-z0-9])f1(?!\d)|packf1", name, re.I) else INVERTED if "I2V_HY" in name else None
    )
    if suits and suits != job.mode:
        yield f"By its name, {name} needs mode {suits}, but mode is {job.mode}. Change the mode or the model."
    if re.search(r"(?<![a-z])wan|qwen", vae := _vae_name(), re.I):
        yield f"By its name, {vae} is not the HunyuanVideo VAE. Load hunyuan_video_vae_bf16.safetensors."
    if job.previous is not None and not job.previous_is_ours:
        yield (
            "previous_video will play at 30 frames a second, and VAE Encode drops up to three frames from a clip's "
            "end. ARCache FramePack Encode Video keeps a clip's speed and its end."
        )
    if abs((length := job.sections * SECTION_SECONDS) - job.seconds) > 1e-3:
        yield f"{job.seconds:g} seconds was rounded to {length:g}, as a section lasts {SECTION_SECONDS:g}."
