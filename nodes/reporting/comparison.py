"""Samples one seed uncached and at several values of τ, and measures each against the first."""

import itertools
import re
import time
import unicodedata
from dataclasses import replace
from statistics import fmean
from typing import Any

import comfy.model_management
import comfy.sample
import latent_preview
from kornia.metrics import ssim
from torch import Tensor

from ..caching.record import Record
from ..caching.settings import MAX_TAU, OriCacheSettings
from ..host.patch import patch_model, without_caches
from .sheet import Trial

MAX_TRIALS = 8
MAX_TEXT = 200
IDENTICAL = 1e-10  # a mean squared error; it reads as 100 dB


def parse_taus(text: str) -> list[float]:
    example = "Type numbers such as 0.75, 1.5, 3."
    if len(text) > MAX_TEXT:
        raise ValueError(f"taus is longer than {MAX_TEXT} characters. {example}")
    text = unicodedata.normalize("NFKC", text).strip().strip("[]()\"'\ufeff")
    values = set()
    for group in text.replace(";", " ").split():
        if re.fullmatch(r"\d+,\d+,?", group):
            whole, rest = group.split(",")[:2]
            raise ValueError(
                f"In taus, {whole},{rest} could be one number or two. Type {whole}.{rest} or {whole}, {rest}."
            )
        for word in filter(None, group.split(",")):
            if not re.fullmatch(r"\d+\.?\d*|\.\d+", word) or float(word) > MAX_TAU:
                raise ValueError(f"taus holds {word!r}, which is not a number from 0 to {MAX_TAU:g}. {example}")
            values.add(float(word))
    values.discard(0)  # the uncached run is always made
    if not 0 < len(values) <= MAX_TRIALS:
        raise ValueError(f"taus holds {len(values)} values above 0, and needs 1 to {MAX_TRIALS}. {example}")
    return sorted(values)


def _fidelity(pictures: Tensor, references: Tensor) -> tuple[float, float]:
    """Mean PSNR and SSIM, a picture at a time to spare memory."""
    psnrs, ssims = [], []
    for picture, reference in zip(pictures, references, strict=True):
        a, b = (one.float().movedim(-1, 0)[None] for one in (picture, reference))
        psnrs.append(float(-10 * (a - b).square().mean().clamp(min=IDENTICAL).log10()))
        ssims.append(float(ssim(a, b, 11).mean()))
    return fmean(psnrs), fmean(ssims)


def compare(
    model: Any, vae: Any, latent: dict[str, Any], taus: list[float], settings: OriCacheSettings, **sampling: Any
) -> tuple[list[Trial], list[Record]]:
    """`sampling` is KSampler's inputs. The first trial is the uncached run, which has no record."""
    records: list[Record] = []
    plain = without_caches(model)
    models = [plain, *(patch_model(plain, replace(settings, tau=tau), records=records) for tau in taus)]
    ratios = {name: value for name, value in latent.items() if name.startswith("downscale_ratio_")}
    start = comfy.sample.fix_empty_latent_channels(model, latent["samples"], **ratios)
    noise = comfy.sample.prepare_noise(start, sampling["seed"], latent.get("batch_index"))
    total = 1 + len(models) * sampling["steps"]
    preview, done = latent_preview.prepare_callback(model, total), itertools.count()

    def run(model: Any, **options: Any) -> tuple[Any, float]:
        began = time.perf_counter()
        result = comfy.sample.sample(
            model,
            noise,
            latent_image=start,
            noise_mask=latent.get("noise_mask"),
            callback=lambda _, denoised, x, __: preview(next(done), denoised, x, total),
            **sampling | options,
        )
        return (result.unbind()[0] if result.is_nested else result).cpu(), time.perf_counter() - began

    run(plain, last_step=1)  # so that loading and compiling count against no trial
    results = [run(one) for one in models]
    trials, references = [], None
    counts = [(0, 0), *((record.computed, len(record.steps)) for record in records)]
    for tau, (result, seconds), (computed, evaluations) in zip([0.0, *taus], results, counts, strict=True):
        comfy.model_management.throw_exception_if_processing_interrupted()
        pictures = vae.decode(result).flatten(0, -4)
        references = pictures if references is None else references
        shown = pictures[len(pictures) // len(result) // 2].clone()  # the first picture, or a video's middle frame
        trials.append(Trial(tau, seconds, computed, evaluations, *_fidelity(pictures, references), shown))
    return trials, records
