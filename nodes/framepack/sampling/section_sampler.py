"""Samples one section through ComfyUI's guider, and holds the cache's state that crosses sections."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import comfy.model_management as management
import comfy.samplers
import latent_preview
import torch
from torch import Tensor

from ...caching.paper.arcache import ARCache, FirstSection
from ...caching.reasons import Reason
from ...caching.settings import ARCacheSettings
from ...host.adapter import outer_sample
from ...host.calls import Executor
from ...host.neighbours.names import STOCK_CACHES
from ...host.patch import is_patched, with_wrapper, without_caches
from ...host.request import Request
from ...reporting.record import Record
from ..resume.patches import with_fresh_state
from ..resume.store import Finished
from ..sections import token_count
from .job import Given, Job
from .prompts import Prompt
from .solver import noise_levels, sample_unipc, shift_for


def plain_model(model: Any, note: Callable[[str], None]) -> Any:
    """A clone without the patches that this sampler replaces, each of which is named."""
    plain = without_caches(model)
    if is_patched(model):
        note("OriCache Patch Model is also on this model, and has no effect in this sampler.")
    for key, name in STOCK_CACHES.items():
        if any(keyed.get(key) for keyed in model.wrappers.values()):
            note(f"{name} is also on this model, and was switched off for this run.")
            plain.model_options["transformer_options"].pop("easycache", None)  # either one's state
    if plain.object_patches.pop("model_sampling", None) is not None:
        note("A ModelSampling node is on this model, and has no effect in this sampler. Set the sampler's shift.")
    return plain


class _Guider(comfy.samplers.CFGGuider):
    def predict_noise(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """FramePack takes its step from x as the network saw it."""
        return super().predict_noise(x.to(self.inner_model.get_dtype_inference()).float(), *args, **kwargs)


class _Reference(FirstSection):
    """A prompt's first section."""

    def __init__(self, prompt: Prompt) -> None:
        super().__init__()
        self.prompt = prompt


class SectionSampler:
    """For each section: `begin`, and then `run` or `restore`."""

    def __init__(
        self, job: Job, model: Any, settings: ARCacheSettings, record: Record, on_step: Callable[[], None]
    ) -> None:
        self._recipe, self._settings, self._record, self._on_step = job.recipe, settings, record, on_step
        self._model = with_wrapper(model, self._cached)
        self._model.parent = job.model  # it takes over the loaded weights; `model` is collected along with this clone
        if job.recipe.cfg_rescale and job.recipe.cfg != 1:
            self._model.set_model_sampler_post_cfg_function(self._rescale)
        self._preview = latent_preview.prepare_callback(model, record.expected)
        self._references: list[_Reference] = []  # by pass
        self._index, self._new_prompt = -1, True

    def begin(self, prompts: tuple[Prompt, ...]) -> list[Any]:
        """Moves on to the next section. Returns all that it takes from its prompts and from earlier sections."""
        # Another prompt takes another path, so its first section becomes the reference.
        kept = dict(enumerate(self._references))
        self._references = [
            kept[i] if i in kept and prompt.same_as(kept[i].prompt) else _Reference(prompt)
            for i, prompt in enumerate(prompts)
        ]
        self._new_prompt = any(one is not kept.get(i) for i, one in enumerate(self._references))
        self._index += 1
        return [self._new_prompt, *((one.prompt.text, one.prompt.pooled, one.path) for one in self._references)]

    def restore(self, finished: Finished) -> None:
        for index, path in finished.references.items():
            self._references[index].path = path.numpy()

    def run(self, given: Given) -> Finished:
        recipe, device = self._recipe, self._model.load_device
        shared = {
            "history": [self._model.model.process_latent_in(latents).to(device) for latents in given.history],
            "frame_indices": torch.tensor(given.frame_indices, device=device),
            "image_embeds": given.image_embeds.to(device),
            "guidance": torch.tensor([1000.0 * recipe.guidance]).bfloat16().to(device),
        }
        prompts = [one.prompt for one in self._references]
        inputs = [{**shared, "c_crossattn": p.text.to(device), "y": p.pooled.to(device)} for p in prompts]
        guider = _Guider(self._model)
        guider.model_options = with_fresh_state(guider.model_options)
        guider.inner_set_conds(
            {name: [[None, {"section": one}]] for name, one in zip(("positive", "negative"), inputs, strict=False)}
        )
        guider.set_cfg(recipe.cfg)

        def callback(step: int, denoised: Tensor, x: Tensor, _: int) -> None:
            self._preview(self._index * recipe.steps + step, denoised, x, self._record.sections * recipe.steps)
            management.throw_exception_if_processing_interrupted()

        unknown = {i: one for i, one in enumerate(self._references) if not one.known}
        sampler = comfy.samplers.KSAMPLER(sample_unipc)
        levels = noise_levels(recipe.steps, recipe.shift or shift_for(token_count(given.noise)))
        sigmas = recipe.denoise * torch.tensor(levels)
        result = guider.sample(given.noise, given.source, sampler, sigmas, callback=callback, seed=recipe.seed)
        if not result.isfinite().all():
            self._model.model.checkpoint.scan()  # raises if the file is damaged
            raise FloatingPointError(f"FramePack gave NaN or infinity. {self._why_not_finite()}")
        learned = {i: torch.from_numpy(one.path) for i, one in unknown.items() if one.path is not None}
        return Finished(result.float().cpu(), learned)

    def _why_not_finite(self) -> str:
        model = self._model.model
        if model.get_dtype_inference() == torch.float16 or model.model_config.optimizations.get("fp8"):
            return (
                "Its precision is too low: set weight_dtype to default, and start ComfyUI without --fp16-unet, "
                "--force-fp16 or --fast."
            )
        return "The weights and inputs were finite: take LoRAs and other patches off the model to find the cause."

    def _cached(self, executor: Executor, noise: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """The OUTER_SAMPLE wrapper. All the sections share one record."""
        settings = self._settings
        request = Request(
            settings,
            paper=partial(ARCache, settings, firsts=list(self._references), noisy=token_count(noise)),
            recording=lambda _: nullcontext((self._record, self._on_step)),
            section=self._index,
            forced=Reason.FIRST_SECTION if self._new_prompt and settings.first_section == "computed" else None,
            open_share=1 / noise.shape[2],
            own_schedule=True,
        )
        return outer_sample(request, executor, noise, *args, **kwargs)

    def _rescale(self, guidance: dict[str, Any]) -> Tensor:
        x = guidance["input"]
        move = x - guidance["denoised"]  # the guided velocity, times sigma
        return x - torch.lerp(move, move * (x - guidance["cond_denoised"]).std() / move.std(), self._recipe.cfg_rescale)
