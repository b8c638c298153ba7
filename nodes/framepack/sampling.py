"""Generates a video section by section, each through ComfyUI's guider."""

from collections.abc import Callable
from typing import Any

import comfy.model_management as management
import comfy.samplers
import latent_preview
import torch
from torch import Tensor

from ..caching.arcache import ARCache, FirstSection
from ..caching.record import Reason, Record
from ..caching.settings import ARCacheSettings
from ..host.passes import Executor
from ..host.patch import is_patched, start_run, with_wrapper
from ..reporting.store import reporting
from .job import Job
from .prompts import Prompt
from .sections import FORWARD, WINDOW, Section, forward_sections, inverted_sections, noisy_tokens
from .solver import noise_levels, sample_unipc, shift_for


def sample(job: Job, settings: ARCacheSettings) -> Tensor:
    """The whole video's latent, unscaled."""
    prompts = job.prompts()
    height, width = job.start.shape[3:]
    sigmas = noise_levels(job.steps, job.shift or shift_for(noisy_tokens(height, width)))
    record = Record("ARCache", "FramePack", settings, expected=job.sections * job.steps, sections=job.sections)
    if is_patched(job.model):
        record.note("OriCache Patch Model is also on this model, and has no effect in this sampler.")

    scale = job.model.get_model_object("latent_format")
    opening = job.start if job.previous is None else job.previous
    known = opening.shape[2]
    video = torch.empty(1, opening.shape[1], known + WINDOW * job.sections, height, width)
    video[:, :, :known] = scale.process_in(opening.float())
    start = scale.process_in(job.start.float().cpu())
    end = None if job.end is None else scale.process_in(job.end.float().cpu())
    sections = forward_sections(video, start, known) if job.mode == FORWARD else inverted_sections(video, start, end)
    noise = torch.Generator().manual_seed(job.seed)

    with torch.no_grad(), reporting(record) as on_step:
        sampler = _SectionSampler(job, settings, torch.tensor(sigmas), record, on_step)
        for section, texts in zip(sections, prompts, strict=True):
            x = torch.randn(video[:, :, section.frames].shape, generator=noise)
            video[:, :, section.frames] = scale.process_in(sampler.run(section, texts, x))
    for part in video[:, :, known:].split(WINDOW, 2):
        part.copy_(scale.process_out(part))
    video[:, :, :known] = opening
    return video.to(management.intermediate_device())


class _Guider(comfy.samplers.CFGGuider):
    def predict_noise(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """FramePack takes its step from x as the network saw it."""
        return super().predict_noise(x.to(self.inner_model.get_dtype_inference()).float(), *args, **kwargs)


class _SectionSampler:
    def __init__(
        self, job: Job, settings: ARCacheSettings, sigmas: Tensor, record: Record, on_step: Callable[[], None]
    ) -> None:
        self._job, self._settings, self._sigmas, self._record, self._on_step = job, settings, sigmas, record, on_step
        self._model = with_wrapper(job.model, self._cached)
        if job.cfg_rescale and job.cfg != 1:
            self._model.set_model_sampler_post_cfg_function(self._rescale)
        self._preview = latent_preview.prepare_callback(job.model, record.expected)
        self._firsts: list[tuple[Prompt, FirstSection]] = []  # by pass

    def run(self, section: Section, prompts: tuple[Prompt, ...], noise: Tensor) -> Tensor:
        job, record, device = self._job, self._record, self._model.load_device
        # Another prompt takes another path, so its first section becomes the reference.
        kept = dict(enumerate(self._firsts))
        self._firsts = [
            kept[i] if i in kept and prompt.same_as(kept[i][0]) else (prompt, FirstSection())
            for i, prompt in enumerate(prompts)
        ]
        self._new_prompt = any(first is not kept.get(i) for i, first in enumerate(self._firsts))
        shared = {
            "history": [latents.to(device) for latents in section.history],
            "frame_indices": torch.tensor(section.frame_indices, device=device),
            "image_embeds": job.image_embeds[:1].to(device),
            "guidance": torch.tensor([1000.0 * job.guidance]).bfloat16().to(device),
        }
        inputs = [{**shared, "c_crossattn": p.text.to(device), "y": p.pooled.to(device)} for p in prompts]
        guider = _Guider(self._model)
        guider.inner_set_conds(
            {name: [[None, {"section": one}]] for name, one in zip(("positive", "negative"), inputs, strict=False)}
        )
        guider.set_cfg(job.cfg)

        def callback(_: int, denoised: Tensor, x: Tensor, __: int) -> None:
            self._preview(len(record.steps) - 1, denoised, x, record.expected)
            management.throw_exception_if_processing_interrupted()

        sampler = comfy.samplers.KSAMPLER(sample_unipc)
        result = guider.sample(noise, torch.zeros_like(noise), sampler, self._sigmas, callback=callback, seed=job.seed)
        if not result.isfinite().all():
            raise FloatingPointError(
                f"FramePack gave non-finite values at {job.model.model.get_dtype_inference()} precision. Use bf16 or "
                "fp32: set weight_dtype to default, and start ComfyUI without --fp16-unet, --force-fp16 or --fast."
            )
        return result

    def _cached(
        self, executor: Executor, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        """The OUTER_SAMPLE wrapper."""
        settings, record, firsts = self._settings, self._record, [first for _, first in self._firsts]
        run = start_run(
            executor.class_obj, record, self._on_step, sampler, sigmas, [noise.shape],
            lambda path: ARCache(settings, path, record, firsts, noisy_tokens(*noise.shape[3:])),
        )  # fmt: skip
        run.engine.section = len(record.steps) // self._job.steps
        if self._new_prompt and settings.first_section == "computed":
            run.engine.forced = Reason.FIRST_SECTION
        return run.sample(executor, noise, latent, sampler, sigmas, *args, **kwargs)

    def _rescale(self, guidance: dict[str, Any]) -> Tensor:
        x = guidance["input"]
        move = x - guidance["denoised"]  # the guided velocity, times sigma
        return x - torch.lerp(move, move * (x - guidance["cond_denoised"]).std() / move.std(), self._job.cfg_rescale)
