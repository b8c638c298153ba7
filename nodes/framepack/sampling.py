"""Generates a video section by section."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import comfy.model_management as management
import comfy.sampler_helpers
import comfy.samplers
import latent_preview
import torch
from comfy.patcher_extension import copy_nested_dicts
from torch import Tensor

from ..caching.record import Record
from ..caching.settings import ARCacheSettings
from ..host.journal import reporting
from ..host.patch import is_patched
from .caches import SectionCache, TunedCache, cache_for
from .job import Job
from .passes import Pass
from .prompts import Prompt
from .sections import FORWARD, WINDOW, Section, forward_sections, inverted_sections, noisy_tokens
from .solver import noise_levels, shift_for, unipc


def sample(job: Job, settings: ARCacheSettings) -> Tensor:
    """The whole video's latent, unscaled."""
    prompts = job.prompts()
    height, width = job.start.shape[3:]
    sigmas = noise_levels(job.steps, job.shift or shift_for(noisy_tokens(height, width)))
    record = Record("ARCache", "FramePack", settings, expected=job.sections * job.steps, sections=job.sections)
    if is_patched(job.model):
        record.note("OriCache Patch Model is also on this model, and has no effect in this sampler.")
    cache = cache_for(settings, sigmas, record, (height, width))
    preview = latent_preview.prepare_callback(job.model, record.expected)

    scale = job.model.get_model_object("latent_format")
    opening = job.start if job.previous is None else job.previous
    known = opening.shape[2]
    video = torch.empty(1, opening.shape[1], known + WINDOW * job.sections, height, width)
    video[:, :, :known] = scale.process_in(opening.float())
    start = scale.process_in(job.start.float().cpu())
    end = None if job.end is None else scale.process_in(job.end.float().cpu())
    sections = forward_sections(video, start, known) if job.mode == FORWARD else inverted_sections(video, start, end)
    noise = torch.Generator().manual_seed(job.seed)

    with torch.no_grad(), reporting(record) as report, _loaded(job, cache, sigmas) as options:

        def on_step(denoised: Tensor, x: Tensor) -> None:
            report()
            preview(len(record.steps) - 1, denoised, x, record.expected)

        sampler = _SectionSampler(job, cache, sigmas, options, on_step)
        for index, (section, texts) in enumerate(zip(sections, prompts, strict=True)):
            before = prompts[index - 1]
            cache.begin(index, [not (index and text.same_as(before[i])) for i, text in enumerate(texts)])
            x = torch.randn(video[:, :, section.frames].shape, generator=noise)
            video[:, :, section.frames] = sampler.run(section, texts, x)
    for part in video[:, :, known:].split(WINDOW, 2):
        part.copy_(scale.process_out(part))
    video[:, :, :known] = opening
    return video.to(management.intermediate_device())


@contextmanager
def _loaded(job: Job, cache: SectionCache, sigmas: list[float]) -> Iterator[dict[str, Any]]:
    """Loads the model with room for the cache. Yields the model options for this run."""
    patcher = job.model
    options = copy_nested_dicts(patcher.model_options)
    comfy.sampler_helpers.prepare_model_patcher(patcher, {}, options)
    options["transformer_options"]["sample_sigmas"] = torch.tensor(sigmas, device=patcher.load_device)
    needed = patcher.model.memory_required([*job.start.shape[:2], WINDOW, *job.start.shape[3:]])
    needed += cache.device_bytes(patcher.model, passes=1 if job.cfg == 1 else 2)
    management.load_models_gpu([patcher, *patcher.get_nested_additional_models()], memory_required=needed)
    try:
        comfy.samplers.cast_to_load_options(options, device=patcher.load_device, dtype=patcher.model_dtype())
        patcher.pre_run()
        yield options
    finally:
        vars(cache).clear()  # an error's traceback would keep its tensors alive
        patcher.cleanup()


@dataclass(frozen=True)
class _SectionSampler:
    job: Job
    cache: SectionCache
    sigmas: list[float]
    options: dict[str, Any]
    on_step: Callable[[Tensor, Tensor], None]

    def run(self, section: Section, prompts: tuple[Prompt, ...], noise: Tensor) -> Tensor:
        model, device = self.job.model.model, self.job.model.load_device
        dtype = model.get_dtype_inference()
        shared = {
            "history": [latents.to(device, dtype) for latents in section.history],
            "frame_indices": torch.tensor(section.frame_indices, device=device),
            "image_embeds": self.job.image_embeds[:1].to(device, dtype),
            "guidance": torch.tensor([1000.0 * self.job.guidance]).bfloat16().to(device),
        }
        passes = [
            Pass(
                model,
                {**shared, "c_crossattn": p.text.to(device, dtype), "y": p.pooled.to(device, dtype)},
                self.options,
                index,
            )
            for index, p in enumerate(prompts)
        ]

        def denoise(x: Tensor, step: int) -> Tensor:
            management.throw_exception_if_processing_interrupted()
            x = x.to(dtype).float()
            denoised = self._guide(x, *self.cache.denoise(step, x, passes))
            self.on_step(denoised, x)
            return denoised

        result = unipc(
            denoise, noise.to(device), self.sigmas, self.cache if isinstance(self.cache, TunedCache) else None
        )
        if not result.isfinite().all():
            raise FloatingPointError(
                f"FramePack gave non-finite values at {dtype} precision. Use bf16 or fp32: set weight_dtype "
                "to default, and start ComfyUI without --fp16-unet, --force-fp16 or --fast."
            )
        return result

    def _guide(self, x: Tensor, positive: Tensor, negative: Tensor | None = None) -> Tensor:
        if negative is None:
            return positive
        move = x - torch.lerp(negative, positive, self.job.cfg)  # the guided velocity, times sigma
        if self.job.cfg_rescale:
            move = torch.lerp(move, move * (x - positive).std() / move.std(), self.job.cfg_rescale)
        return x - move
