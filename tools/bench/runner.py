"""Runs the studies asked for, and writes the results page."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

import torch
from comfy.samplers import KSampler
from miniatures import kit, pretrained

from . import framepack_memory, gap, loading, real_fit, real_plans, studies, sweep, third_party
from .measuring import Meter, Store
from .metrics import load_lpips
from .overhead import overhead
from .real_size import real_size
from .recipes import MATRIX, MISJUDGED, Recipe
from .subjects import Subject, Videos

# Options that choose what to measure, and so may change between a run and its continuation.
_FREE = {"out", "study", "miniature", "regime", "budget", "method", "prompts", "rival", "custom_nodes"}

PICTURE_BUDGETS = [(50, 14), (28, 13), (20, 11)]  # the first is the papers', and the others are the default τ's
VIDEO_BUDGETS = [(25, 17), (25, 9)]
PRETRAINED = [
    ("noise-14.6", Recipe("dpmpp_2m", "karras"), (25, 13)),
    ("noise-80", Recipe("euler", "normal"), (20, 11)),
    ("flow", Recipe("euler", "simple", shift=1), (28, 13)),
    ("flow", Recipe("res_multistep", "simple", shift=3), (20, 11)),
    # Nothing was tuned on these.
    ("flow", Recipe("euler", "simple", shift=5), (25, 13)),
    ("flow", Recipe("res_multistep", "simple", shift=12), (20, 11)),
    ("noise-80", Recipe("euler", "beta"), (30, 14)),
    ("noise-14.6", Recipe("uni_pc", "karras"), (20, 11)),
]


def _family(model: str) -> str:
    """Its name for --miniature."""
    return "pretrained" if loading.is_pretrained(model) else model


def _compared(options: Namespace, names: list[str]) -> Iterator[tuple[Subject, studies.Budgets]]:
    for name in names:
        if name == "pretrained":
            yield from ((loading.pictures(form, recipe, options.count), [at]) for form, recipe, at in PRETRAINED)
            continue
        for regime in options.regime:
            shift, cfg = astuple(kit.REGIMES[regime])
            path = Path(name) if Path(name).suffix else kit.WEIGHTS / f"{name}.safetensors"
            if path.exists() and loading.is_framepack(path):
                yield loading.videos(path, regime, options), VIDEO_BUDGETS
            elif name not in ("distilled", "fp8") and (
                name != "rough" or regime == "megapixel"
            ):  # where rough was sized
                recipe = Recipe(options.sampler, options.scheduler, shift=shift, cfg=cfg)
                yield loading.pictures(name, recipe, options.count), PICTURE_BUDGETS


def _sections(options: Namespace, prompts: list[str], store: Store) -> Iterator[tuple[str, str]]:
    if "real-size" in options.study:
        yield "At real size, with random weights", real_size(store.remember, options.out)
    if "memory" in options.study:
        yield "FramePack's memory", framepack_memory.study(store.remember)
    if "plans" in options.study:
        yield "Plans at real sizes", real_plans.study()
        yield "The prior against real models", real_fit.study()
    if set(options.study) <= {"real-size", "memory", "plans"}:  # they download nothing
        return
    rivals = {text: third_party.rival(text, options.custom_nodes) for text in options.rival}
    names, lpips = list(options.miniature), None
    try:
        lpips = load_lpips()
    except pretrained.Unavailable as cause:
        yield "No LPIPS", f"{cause}."
    try:
        if "pretrained" in names and not options.model:
            pretrained.unet()
    except pretrained.Unavailable as cause:
        names.remove("pretrained")
        yield "No pretrained model", f"{cause}."

    def meters(name: str, recipe: Recipe) -> Meter:
        return Meter(loading.pictures(name, recipe, options.count), store, lpips)

    def compare(subject: Subject, budgets: studies.Budgets) -> tuple[str, str]:
        meter, others = Meter(subject, store, lpips), {} if isinstance(subject, Videos) else rivals
        return subject.name, studies.compare(meter, options.out, options.budget or budgets, options.method, others)

    if options.model:
        subject = loading.from_files(options, prompts)
        yield compare(subject, VIDEO_BUDGETS if isinstance(subject, Videos) else PICTURE_BUDGETS)
        return
    cells = [cell for cell in MATRIX if _family(cell.model) in names]
    small = next((name for name in ("sd35", "flux", "rough") if name in names), None)
    if "matrix" in options.study and cells:
        yield "The matrix", studies.matrix(meters, cells)
    if "recipes" in options.study and small:
        yield "The templates' recipes", studies.recipes(meters, small)
    if "audio" in options.study:
        yield "Video with audio", store.remember("audio", studies.audio)
    if "gap" in options.study:
        yield "Skipped gaps", gap.study(options.out)
    if "roughness" in options.study:
        yield "The rough model", store.remember("roughness", studies.roughness)
    if "compare" in options.study:
        yield from (compare(*pair) for pair in _compared(options, names))
    trials = [one for one in sweep.trials() if _family(one.model) in names]
    if "sweep" in options.study and trials:
        yield "The sweep", sweep.sweep(trials, store)
    if "ablation" in options.study and trials:
        quick = [one for one in trials if not loading.is_pretrained(one.model)]
        yield "What each part adds", sweep.ablation(quick[::9] or trials, store)
    if "calibration" in options.study and cells:
        yield "Calibration", studies.calibration(meters, [*cells[::4], *(MISJUDGED if "sd35" in names else ())])
    for regime in options.regime if "samplers" in options.study and small else ():
        yield f"Samplers: {small}, {regime}", studies.samplers(meters, str(small), kit.REGIMES[regime])
    if "overhead" in options.study:
        yield "Overhead, with random weights", overhead(store.remember)


def run(options: Namespace, prompts: list[str]) -> None:
    logging.disable(logging.WARNING)
    for name, known in (("sampler", KSampler.SAMPLERS), ("scheduler", KSampler.SCHEDULERS)):
        if getattr(options, name) not in known:
            sys.exit(f"--{name} is {getattr(options, name)!r}. Choose one of: {', '.join(known)}.")
    options.out.mkdir(parents=True, exist_ok=True)
    store = Store(options.out / "results.sqlite")
    asked = {name: str(value) for name, value in vars(options).items() if name not in _FREE} | {"prompts": prompts}
    earlier = store.remember("options", lambda: asked)
    if changed := [f"--{name.replace('_', '-')}" for name in asked if asked[name] != earlier.get(name)]:
        sys.exit(f"{options.out} holds a run with another {', '.join(changed)}. Choose another --out, or delete it.")
    page = f"# Benchmark on {torch.cuda.get_device_name() if torch.cuda.is_available() else 'a CPU'}\n"
    with torch.inference_mode():
        for title, text in _sections(options, prompts, store):
            page += f"\n## {title}\n\n{text}\n"
            (options.out / "results.md").write_text(page, encoding="utf-8")
    print(f"Wrote {options.out / 'results.md'}")
