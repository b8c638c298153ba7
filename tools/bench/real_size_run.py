"""Loads one checkpoint of the study at real size, and samples it with and without the cache."""

import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import comfy.memory_management
import comfy.model_base
import comfy_aimdo.control
import nodes
import psutil
import torch
from comfy.cli_args import args
from inprocess import run_node
from miniatures import kit, video_kit
from oricache.nodes.reporting import store

from .measuring import clock

# On a GPU, the templates' sizes and steps at the default settings. On a CPU, the least that will do.
FULL = {"flux": {"side": 1024, "text": 512, "steps": 28}, "framepack": {"side": 640, "text": 64, "steps": 25}}
TINY = {"side": 32, "text": 8}
SIGLIP_TOKENS = 729
BOLDEST = {"flux": {"tau": 6.0}, "framepack": {"delta": 0.3}}  # the draft preset


def _private_bytes() -> int:
    """Memory that the system cannot drop. The pages of a mapped file do not count."""
    info = psutil.Process().memory_info()
    return getattr(info, "private", info.rss - getattr(info, "shared", 0))


def _video_bytes() -> int:
    """Of the whole card, since dynamic VRAM allocates outside torch."""
    free, total = torch.cuda.mem_get_info()
    return total - free


@contextmanager
def _measured() -> Iterator[dict[str, Any]]:
    """Fills in the seconds taken and the peaks of memory."""
    gauges = {"ram": _private_bytes} | ({"vram": _video_bytes} if torch.cuda.is_available() else {})
    result: dict[str, Any] = {"vram": None} | {name: gauge() for name, gauge in gauges.items()}
    done, before = threading.Event(), result["ram"]

    def watch() -> None:
        finished = False
        while not finished:
            finished = done.wait(0.02)
            result.update({name: max(result[name], gauge()) for name, gauge in gauges.items()})

    watcher = threading.Thread(target=watch)
    watcher.start()
    start, cpu_start = clock(), time.process_time()
    try:
        yield result
    finally:
        result["seconds"], result["cpu_seconds"] = clock() - start, time.process_time() - cpu_start
        done.set()
        watcher.join()
        result["added"] = result["ram"] - before


def _load(kind: str, name: str) -> Any:
    if kind == "framepack":
        return run_node("oricache.nodes.framepack_loader.ARCacheFramePackLoader", name)
    load = partial(nodes.UNETLoader().load_unet, name, "default")
    if not args.cpu or not comfy_aimdo.control.init():
        return load()[0]
    # On a CPU the stock loader would make 48 GB of float32. This leaves the weights in the file, as dynamic VRAM does.
    stock = comfy.model_base.BaseModel.load_model_weights
    with (
        patch.object(comfy.memory_management, "aimdo_enabled", True),
        patch.object(comfy.model_base.BaseModel, "load_model_weights", lambda *given, **_: stock(*given, assign=True)),
    ):
        return load()[0]


def _sampler(kind: str, model: Any, side: int, text: int) -> Callable[[Any, int, dict[str, float]], torch.Tensor]:
    """With random inputs in place of the encoders'. What it returns takes a model, steps and the cache's settings."""
    network, cells = model.model.diffusion_model, side // 8
    if kind == "flux":
        widths = network.params.context_in_dim, network.params.vec_in_dim
    else:
        widths = network.text_size, network.pooled_size
    prompt = [[torch.randn(1, text, widths[0]), {"pooled_output": torch.randn(1, widths[1])}]]

    def picture(model: Any, steps: int, settings: dict[str, float]) -> torch.Tensor:
        model = kit.cached(model, **settings) if settings.get("tau") != 0 else model
        return kit.sample(model, steps, batch=1, cfg=1.0, size=(cells, cells), positive=prompt, negative=prompt)

    if kind == "flux":
        return picture
    start = {"samples": torch.randn(1, 16, 1, cells, cells)}
    image = SimpleNamespace(last_hidden_state=torch.randn(1, text if args.cpu else SIGLIP_TOKENS, network.image_size))
    inputs = {"positive": prompt, "start_latent": start, "image_embeds": image}
    return lambda model, steps, settings: video_kit.sample(model, 1, steps=steps, **inputs, **settings)


def _run(sample: Callable[[Any], torch.Tensor], model: Any, stand_in: bool = False) -> dict[str, Any]:
    """With `stand_in` the network is not run, which shows at no cost how many steps would be computed."""
    calls, model = [], model.clone()

    def timed(apply_model: Any, call: dict[str, Any]) -> torch.Tensor:
        start = clock()
        denoised = call["input"] / 2 if stand_in else apply_model(call["input"], call["timestep"], **call["c"])
        calls.append(clock() - start)
        return denoised

    model.set_model_unet_function_wrapper(timed)
    with patch.object(store, "Stopwatch", wraps=store.Stopwatch) as stopwatch, _measured() as result:
        latent = sample(model)
    if not latent.isfinite().all():
        raise FloatingPointError("The result is not finite.")
    estimate = stopwatch.call_args.args[0].seconds_saved if stopwatch.called else None
    return result | {"computed": len(calls), "outside_model": result["seconds"] - sum(calls), "estimate": estimate or 0}


def measure(kind: str, name: str, sampling: bool = True) -> dict[str, Any]:
    with _measured() as load:
        model = _load(kind, name)
    if not sampling:
        return {"load": load}
    size = TINY if args.cpu else FULL[kind]
    sample = _sampler(kind, model, size["side"], size["text"])
    on, off = BOLDEST[kind] if args.cpu else {}, dict.fromkeys(BOLDEST[kind], 0.0)

    def run(steps: int, settings: dict[str, float], stand_in: bool = False) -> dict[str, Any]:
        return _run(lambda patched: sample(patched, steps, settings), model, stand_in)

    if args.cpu:
        model.set_model_compute_dtype(torch.bfloat16)
        steps = next(count for count in range(2, 30) if run(count, on, stand_in=True)["computed"] < count)
    else:
        steps = size["steps"]
    run(1, off)  # brings the weights to the device
    return {"load": load, "picture": f"{size['side']}²", "uncached": run(steps, off), "cached": run(steps, on)}


def main() -> None:
    kind, name, sampling, result = json.load(sys.stdin)
    with torch.inference_mode():
        Path(result).write_text(json.dumps(measure(kind, name, sampling)), encoding="utf-8")
