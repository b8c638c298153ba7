"""Runs the studies asked for, and writes the results page."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

import torch

from . import loading, studies
from .measuring import Meter, Store, load_lpips
from .overhead import overhead
from .subjects import Pictures

# Options that choose what to measure, and so may change between a run and its continuation.
_FREE = {"out", "study", "miniature", "regime", "budget", "method", "prompts"}


def _sections(options: Namespace, prompts: list[str], store: Store) -> Iterator[tuple[str, str]]:
    lpips = options.lpips and load_lpips(options.lpips)
    if options.model:
        meter = Meter(loading.from_files(options, prompts), store, lpips)
        yield meter.subject.name, studies.compare(meter, options.out, options.budget, options.method)
        return
    for path in options.miniature:
        for regime in options.regime if set(options.study) - {"overhead"} else ():
            meter = Meter(loading.miniature(path, regime, options), store, lpips)
            name = f"Miniature {meter.subject.name}"
            if "compare" in options.study:
                yield name, studies.compare(meter, options.out, options.budget, options.method)
            if not isinstance(meter.subject, Pictures):
                continue
            if "ablation" in options.study:
                yield f"{name}: ablation", studies.ablation(meter)
            if "samplers" in options.study:
                yield f"{name}: samplers", studies.samplers(meter)
            if "roughness" in options.study:
                narrow = replace(
                    loading.miniature(path, regime, options, torch.bfloat16), name=f"{meter.subject.name}-bf16"
                )
                yield f"{name}: rougher models", studies.roughness(meter, Meter(narrow, store))
    if "overhead" in options.study:
        yield "Overhead, with random weights", overhead(store.remember)


def run(options: Namespace, prompts: list[str]) -> None:
    logging.disable(logging.WARNING)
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
