"""The study at real size: random weights in files of FLUX.1-dev's and FramePack's keys and shapes."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import comfy.model_management
import torch
from comfy.cli_args import args
from environment import ROOT, host_dir

from .figures import table
from .real_size_files import Layout, flux_layout, framepack_layout, size_of, write, write_shards

# ComfyUI's own main.py decides how memory is managed, and starts no server when it is imported.
_CHILD = "import main, inprocess; inprocess.start(); from bench import real_size_run; real_size_run.main()"
_SPARE_DISK = 2e9  # bytes


@dataclass(frozen=True)
class Case:
    title: str
    kind: str
    name: str  # in models/diffusion_models; one without a suffix is a folder of shards
    layout: Callable[[], Layout]
    sampled: bool = True


CASES = [
    Case("FLUX.1-dev, bf16", "flux", "flux1-dev.safetensors", flux_layout),
    Case("FramePack, bf16", "framepack", "bf16.safetensors", framepack_layout),
    Case("FramePack, bf16 shards", "framepack", "shards", framepack_layout, sampled=False),
    # A CPU takes a minute a step merely to widen fp8 weights.
    Case(
        "FramePack, fp8", "framepack", "fp8.safetensors", partial(framepack_layout, torch.float8_e4m3fn), not args.cpu
    ),
]


def _measure(case: Case, out: Path) -> dict[str, Any]:
    """One file at a time, and in a process of its own, so that the peaks are this model's alone."""
    layout = case.layout()
    size, free = size_of(layout), shutil.disk_usage(out).free
    if free < size + _SPARE_DISK:
        sys.exit(
            f"{case.title} needs {size / 1e9:.0f} GB of disk, and {out} has {free / 1e9:.0f}. Choose another --out."
        )
    with tempfile.TemporaryDirectory(prefix="real-size-", dir=out) as folder:
        path, result = Path(folder, "models", "diffusion_models", case.name), Path(folder, "result.json")
        path.parent.mkdir(parents=True)
        Path(folder, "custom_nodes").mkdir()
        print(f"Writing {case.title}, {size / 1e9:.1f} GB", flush=True)
        (write if path.suffix else write_shards)(path, layout)
        subprocess.run(
            [sys.executable, "-c", _CHILD, "--base-directory", folder, *["--cpu"] * args.cpu],
            input=json.dumps([case.kind, case.name, case.sampled, str(result)]).encode(),
            cwd=folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(host_dir()), str(ROOT / "tools")])},
            check=True,
        )
        return {"size": size, **json.loads(result.read_text(encoding="utf-8"))}


def _gigabytes(size: float | None) -> str:
    return "" if size is None else f"{size / 1e9:.2f} GB"


def _sampling_row(title: str, result: dict[str, Any]) -> list[str]:
    plain, cached = result["uncached"], result["cached"]
    overhead = cached["outside_model"] - plain["outside_model"]
    return [
        title,
        result["picture"],
        f"{cached['computed']} of {plain['computed']}",
        f"{plain['seconds']:.1f} s",
        f"{cached['seconds']:.1f} s",
        f"{plain['seconds'] - cached['seconds']:.1f} s",
        f"{cached['estimate']:.1f} s",
        f"{1000 * overhead:.0f} ms",
        f"{plain['cpu_seconds']:.1f} s / {cached['cpu_seconds']:.1f} s",
        *(" / ".join(filter(None, (_gigabytes(plain[peak]), _gigabytes(cached[peak])))) for peak in ("ram", "vram")),
    ]


def real_size(remember: Callable[[str, Callable[[], Any]], Any], out: Path) -> str:
    """Two Markdown tables. The files are written under `out`, and removed."""
    comfy.model_management.unload_all_models()  # those of earlier studies
    results = {
        case.title: remember(f"real size/{case.title}", partial(_measure, case, out.resolve())) for case in CASES
    }
    loading = [
        [title, _gigabytes(one["size"]), f"{one['load']['seconds']:.1f} s", _gigabytes(one["load"]["added"])]
        for title, one in results.items()
    ]
    sampling = [_sampling_row(title, one) for title, one in results.items() if "cached" in one]
    heading = ["Model", "Size", "Steps computed", "Uncached", "Cached", "Saved", "Headline's estimate", "Overhead"]
    costs = ["CPU time, uncached / cached", "Peak private RAM", "Peak VRAM"]
    tables = table(["Model", "File", "Load", "Private RAM added"], loading), table([*heading, *costs], sampling)
    return "\n\n".join(tables)
