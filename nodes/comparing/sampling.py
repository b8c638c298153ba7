"""Samples and decodes as KSampler or SamplerCustomAdvanced would, from OriCache Compare's inputs."""

import bisect
import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import comfy.sample
import comfy.samplers
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ..host.calls import Executor, Guider
from ..host.dry_run import Sampler
from ..host.schedule import ModelPatcher, resampled
from .fidelity import Media

Conditioning = Any
VAE = Any


@dataclass(frozen=True)
class Sampled:
    streams: list[Tensor]
    seconds: float
    steps: int
    evaluations: int


@dataclass(kw_only=True)
class Job:
    seed: int
    steps: int
    cfg: float
    sampler_name: str
    scheduler: str
    denoise: float
    model: ModelPatcher = None
    positive: Conditioning = None
    negative: Conditioning = None
    latent_image: Any = None
    vae: VAE = None
    audio_vae: VAE = None
    guider: Guider = None
    sampler: Sampler = None
    sigmas: Tensor | None = None

    def __post_init__(self) -> None:
        if self.guider is None:
            if missing := [name for name in ("model", "positive", "negative") if getattr(self, name) is None]:
                raise ValueError(
                    f"Nothing is connected to {' or '.join(missing)}. "
                    "Connect model, positive and negative, or connect a guider in their place."
                )
            self.guider = comfy.samplers.CFGGuider(self.model)
            self.guider.set_conds(self.positive, self.negative)
            self.guider.set_cfg(self.cfg)
        self.model = self.guider.model_patcher
        if self.latent_image is None:
            raise ValueError("Nothing is connected to latent_image. Connect the latent that your sampler starts from.")
        if self.vae is None and not self._is_audio():
            raise ValueError("Nothing is connected to vae. Connect the VAE that decodes this model's pictures.")
        if self.sigmas is not None and len(self.sigmas) < 2:
            raise ValueError("sigmas holds no step. Connect a schedule of two or more values, or disconnect it.")

    def _is_audio(self) -> bool:
        # Not the latent's "type": encoded audio lacks it, and a video that was parted from its audio keeps it.
        kind = self.model.get_model_object("latent_format")
        return kind.latent_dimensions == 1 or "Audio" in type(kind).__name__

    def _scheduled(self, steps: int) -> Tensor:
        name = self.sampler_name if self.sampler is None else None  # KSampler drops a sigma for some names
        return comfy.samplers.KSampler(self.model, steps, "cpu", name, self.scheduler, self.denoise).sigmas

    def recipe(self) -> str:
        """What is sampled, for the artist to hold against their own sampler."""
        cfg = self.guider.cfg if type(self.guider) is comfy.samplers.CFGGuider else None
        parts = [
            f"{self.steps} steps, {self.scheduler}, denoise {self.denoise:g}"
            if self.sigmas is None
            else f"{len(self.sigmas) - 1} steps from the connected sigmas",
            self.sampler_name if self.sampler is None else "the connected sampler",
            f"CFG {cfg:g}" if isinstance(cfg, int | float) else "the connected guider",
        ]
        return f"Measured with {', '.join(parts)} and seed {self.seed}. It may not hold for a sampler set otherwise."

    def schedule(self) -> Tensor:
        return self._scheduled(self.steps) if self.sigmas is None else self.sigmas

    def shortened(self, steps: int) -> Tensor:
        if self.sigmas is None:  # some schedulers give more or fewer steps than they are asked for
            asked = bisect.bisect_right(range(1, self.steps), steps, key=lambda count: len(self._scheduled(count)))
            return self._scheduled(asked + 1)
        return resampled(self.sigmas.tolist(), steps).to(self.sigmas)

    def sample(self, model: ModelPatcher, sigmas: Tensor, callback: Callable[..., None]) -> Sampled:
        """With `model` in place of the guider's own."""
        evaluations = 0

        def count(executor: Executor, *args: Any, **kwargs: Any) -> Tensor:
            nonlocal evaluations
            evaluations += 1
            return executor(*args, **kwargs)

        guider, latent = copy.copy(self.guider), self.latent_image
        guider.model_patcher = model.clone()
        guider.model_patcher.add_wrapper_with_key(WrappersMP.PREDICT_NOISE, "oricache_compare", count)
        ratios = {name: value for name, value in latent.items() if name.startswith("downscale_ratio_")}
        start = comfy.sample.fix_empty_latent_channels(model, latent["samples"], **ratios)
        # Made anew for each run, as it also seeds the global generator, from which some samplers draw.
        noise = comfy.sample.prepare_noise(start, self.seed, latent.get("batch_index"))
        sampler = self.sampler or comfy.samplers.sampler_object(self.sampler_name)
        began = time.perf_counter()
        result = guider.sample(
            noise,
            start,
            sampler,
            sigmas.clone(),
            denoise_mask=latent.get("noise_mask"),
            callback=callback,
            seed=self.seed,
        )
        streams = [stream.cpu() for stream in (result.unbind() if result.is_nested else [result])]
        return Sampled(streams, time.perf_counter() - began, len(sigmas) - 1, evaluations)

    def decode(self, sampled: Sampled) -> Media:
        if self._is_audio():
            return Media(None, *self._sound(sampled.streams[0], self.audio_vae or self.vae))
        pictures = self.vae.decode(sampled.streams[0])
        noun = "frame" if pictures.ndim == 5 and pictures.shape[1] > 1 else "picture"
        audio, rate = self._sound(sampled.streams[-1], self.audio_vae) if len(sampled.streams) > 1 else (None, None)
        return Media(pictures.flatten(0, -4), audio, rate, noun)

    @staticmethod
    def _sound(latent: Tensor, vae: VAE) -> tuple[Tensor, int | None]:
        if vae is None:
            return latent, None
        if hasattr(vae, "output_sample_rate"):  # LTX-2's is a class of its own in ComfyUI 0.16
            return vae.decode(latent), int(vae.output_sample_rate)
        from comfy_extras.nodes_audio import vae_decode_audio

        audio = vae_decode_audio(vae, {"samples": latent})
        return audio["waveform"], audio["sample_rate"]
