"""What the caches cost in time and memory at real sizes. Weights are random, and most blocks are left out."""

import gc
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from traceback import walk_stack
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from comfy.samplers import SAMPLER_NAMES
from miniatures import kit, train, untrained, video_kit
from oricache.nodes.host.adapter import Adapter
from oricache.nodes.host.blocks.families import block_keys
from oricache.nodes.host.run import Run
from safetensors.torch import save_file

from .figures import table
from .measuring import clock, peak_memory

STEPS = 28
REAL_FLUX = {
    "hidden_size": 3072, "num_heads": 24, "axes_dim": [16, 56, 56], "context_in_dim": 4096, "vec_in_dim": 768,
    "depth": 1, "depth_single_blocks": 2,
}  # fmt: skip
REPEATS = 19  # of those three blocks, to make FLUX's 57


def current_run() -> Run:
    """The one that is sampling in this thread. Earlier ones may be alive too, until the garbage is collected."""
    return next(frame.f_locals["self"]._run for frame, _ in walk_stack(None) if frame.f_code is Adapter.sample.__code__)


def held_bytes(run: Run) -> int:
    assert run._pieces
    waiting: list[Any] = list(run._pieces.all)
    seen, storages = set(), {}
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen or isinstance(thing, type | ModuleType | FunctionType):
            continue
        seen.add(id(thing))
        if isinstance(thing, torch.Tensor):
            storages[thing.untyped_storage().data_ptr()] = thing.untyped_storage().nbytes()
        elif isinstance(thing, np.ndarray):
            if thing.base is None:
                storages[id(thing)] = thing.nbytes
            else:  # a view keeps all of its base alive
                waiting.append(thing.base)
        else:
            waiting += gc.get_referents(thing)
    return sum(storages.values())


def _hooked(model: Any, hook: Callable[..., Any]) -> Any:
    model = model.clone()
    for key in block_keys(model.model.diffusion_model):
        model.set_model_patch_replace(hook, "dit", *key)
    return model


def _without_blocks(model: Any) -> Any:
    return _hooked(model, lambda args, _: args)


def _steps(model: Any, **inputs: Any) -> tuple[list[float], list[bool], int]:
    """Each step's seconds and whether it was computed, and the most bytes that the cache held."""
    seconds, computed, held, start = [], [], [0], clock()
    cached = bool(model.wrappers)

    def after_step(*_: Any) -> None:
        nonlocal start
        seconds.append(clock() - start)
        if cached:
            run = current_run()
            computed.append(run._record.steps[-1].computed)
            held.append(held_bytes(run))
        start = clock()

    gc.collect()
    kit.sample(model, STEPS, callback=after_step, **inputs)
    return seconds[1:], computed[1:], max(held)


def _stubbed(model: Any) -> Any:
    """With a network that costs next to nothing."""
    model = model.clone()
    model.set_model_unet_function_wrapper(lambda _, call: call["input"].sin())
    return model


def _flux() -> list[list[str]]:
    dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
    model = untrained.build("FLUX.1-dev", dtype=dtype, **REAL_FLUX)
    prompt = [[torch.randn(1, 512, 4096), {"pooled_output": torch.randn(1, 768)}]]
    inputs = {"batch": 1, "size": (128, 128), "cfg": 1.0, "positive": prompt, "negative": prompt}
    start = clock()
    kit.sample(model, 1, **inputs)
    whole, model = REPEATS * (clock() - start), _stubbed(model)
    stock = median(_steps(model, **inputs)[0])
    seconds, computed, held = _steps(kit.cached(model), **inputs)
    extra, skipped = (median(s for s, c in zip(seconds, computed, strict=True) if c == kind) for kind in (True, False))
    return [
        ["FLUX, 1024²: a stock step, scaled to 57 blocks", f"{whole:.3g} s"],
        ["a skipped step", f"{1000 * skipped:.1f} ms"],
        ["added to a computed step", f"{1000 * (extra - stock):.1f} ms"],
        ["held by the cache", f"{held / 2**20:.1f} MiB"],
    ]


def _setting_up() -> list[list[str]]:
    class Started(Exception):
        pass

    def stop(*_: Any) -> None:
        raise Started

    def seconds(model: Any, steps: int, sampler: str, **options: Any) -> float:
        start = clock()
        with suppress(Started):
            kit.sample(model, steps, batch=1, sampler=sampler, callback=stop, **options)
        return clock() - start

    def extra_seconds(steps: int, sampler: str, **options: Any) -> float:
        cached, stock = (
            min(seconds(one, steps, sampler, **options) for _ in range(3)) for one in (kit.cached(model), model)
        )
        return cached - stock

    model, rows = _stubbed(kit.load("flux")), []
    for sampler, denoise in (("euler", 1), ("euler", 0.5), ("res_multistep", 1), ("uni_pc", 1), ("dpmpp_2m_sde", 1)):
        extra = (extra_seconds(n, sampler, denoise=denoise) for n in (20, 50, 1000, 10_000))
        name = f"Setting up 20, 50, 1,000 and 10,000 steps: {sampler}{', img2img' * (denoise < 1)}"
        rows.append([name, ", ".join(f"{1000 * one:.0f}" for one in extra) + " ms"])
    fifty = {name: extra_seconds(50, name) for name in SAMPLER_NAMES}
    slowest = max(fifty, key=fifty.__getitem__)
    return [*rows, [f"Setting up 50 steps under the slowest sampler, {slowest}", f"{1000 * fifty[slowest]:.0f} ms"]]


def _wan() -> list[list[str]]:
    """A narrow Wan serves, as `tuned` holds nothing that grows with the width."""
    _, positive, negative = untrained.inputs("Wan 2.1 T2V")
    model, rows = _stubbed(untrained.build("Wan 2.1 T2V")), []
    inputs = {"latent": torch.zeros(1, 16, 21, 90, 160), "positive": positive, "negative": negative}
    for sampler in ("euler", "uni_pc", "lms"):
        held = _steps(kit.cached(model), sampler=sampler, **inputs)[2]
        rows.append([f"Wan, 720p, 81 frames, CFG, {sampler}: held", f"{held / 2**20:.1f} MiB"])
    return rows


def _framepack() -> list[list[str]]:
    network, rows = train.framepack(24, 128, 1, 1), []
    with tempfile.TemporaryDirectory() as folder:
        save_file(network.bfloat16().state_dict(), Path(folder, "wide.safetensors"))
        model = _without_blocks(video_kit.load(Path(folder, "wide.safetensors")))
    model.set_model_compute_dtype(torch.bfloat16)
    held = []

    def watching(apply_model: Any, call: Any) -> Any:
        held.append(held_bytes(current_run()))
        return apply_model(call["input"], call["timestep"], **call["c"])

    model.set_model_unet_function_wrapper(watching)
    start = {"samples": torch.randn(1, 16, 1, 76, 80)}
    for method in ("paper", "tuned"):
        held.clear()
        video_kit.sample(model, 1, steps=5, method=method, delta=1e-6, start_latent=start)
        rows.append([f"FramePack, 640×608, bf16: held by `{method}` at order 1", f"{max(held) / 1e9:.3f} GB"])
    return rows


def _long_videos() -> list[list[str]]:
    model, rows = video_kit.load(), []
    for method in ("paper", "tuned"):
        runs = {n: partial(video_kit.sample, model, n, steps=10, method=method, delta=0.3) for n in (4, 40)}
        memory = {n: peak_memory(run) - run().nbytes for n, run in runs.items()}
        seconds = dict.fromkeys(runs, 0.0)
        for n in [4] * 5 + [40] + [4] * 5:  # interleaved, so that the machine's drift falls on both
            start = clock()
            runs[n]()
            seconds[n] += clock() - start
        ratios = f"{seconds[40] / seconds[4]:.2f}×, {memory[40] / memory[4]:.2f}×"
        rows.append([f"Miniature FramePack, `{method}`, 40 sections against 4: time a section, peak memory", ratios])
    return rows


def overhead(remember: Callable[[str, Callable[[], Any]], Any]) -> str:
    parts = (_flux, _setting_up, _wan, _framepack, _long_videos)
    return table(["Measure", "Result"], [row for part in parts for row in remember(f"overhead/{part.__name__}", part)])
