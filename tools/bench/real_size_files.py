"""Writes checkpoints with a real model's keys and shapes and random weights, without holding one in memory."""

import json
import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path

import comfy.supported_models
import torch

from .data import rows_of

Layout = Mapping[str, tuple[tuple[int, ...], torch.dtype]]  # each tensor's shape and dtype

_FORMAT_NAMES = {torch.bfloat16: "BF16", torch.float8_e4m3fn: "F8_E4M3"}
_POOL = 1 << 22  # random numbers, which a larger tensor repeats
_SPARSE_END = 2048  # numbers
_FLUX_DEV = {
    "image_model": "flux", "guidance_embed": True, "in_channels": 16, "out_channels": 16, "patch_size": 2,
    "vec_in_dim": 768, "context_in_dim": 4096, "hidden_size": 3072, "mlp_ratio": 4.0, "num_heads": 24, "depth": 19,
    "depth_single_blocks": 38, "axes_dim": [16, 56, 56], "theta": 10000, "qkv_bias": True, "txt_ids_dims": [],
}  # fmt: skip


def framepack_layout(dtype: torch.dtype = torch.bfloat16) -> Layout:
    """As published: an fp8 file keeps its norms, modulations and biases in bf16."""
    shapes = {row["name"]: tuple(map(int, row["shape"].split(","))) for row in rows_of("framepack_keys.tsv")}
    return {
        name: (shape, dtype if len(shape) == 2 and "norm" not in name else torch.bfloat16)
        for name, shape in shapes.items()
    }


def flux_layout(dtype: torch.dtype = torch.bfloat16) -> Layout:
    """FLUX.1-dev, as ComfyUI's own class has it."""
    config = comfy.supported_models.Flux(_FLUX_DEV)
    config.set_inference_dtype(dtype, torch.bfloat16)
    config.custom_operations = torch.nn
    weights = config.get_model({}, device=torch.device("meta")).diffusion_model.state_dict()
    return {name: (tuple(weight.shape), dtype) for name, weight in weights.items()}


def size_of(layout: Layout) -> int:
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())


def _random_bytes(name: str, shape: tuple[int, ...], dtype: torch.dtype, count: int) -> bytes:
    """Scaled so that sixty blocks stay finite."""
    noise = torch.randn(count, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    is_gain = len(shape) == 1 and not name.endswith("bias")
    values = 1 + noise / 10 if is_gain else noise / (2 * math.sqrt(math.prod(shape[1:]) if shape[1:] else 1000))
    return values.to(dtype).view(torch.uint8).numpy().tobytes()


def write(path: Path, layout: Layout, sparse: bool = False) -> None:
    """A sparse file has random numbers only at each tensor's two ends. It loads alike, and takes almost no disk."""
    header, length = {}, 0
    for name, (shape, dtype) in layout.items():
        start, length = length, length + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": _FORMAT_NAMES[dtype], "shape": shape, "data_offsets": [start, length]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text])
        for name, (shape, dtype) in layout.items():
            start, size = file.tell(), math.prod(shape) * dtype.itemsize
            count = min(math.prod(shape), _SPARSE_END if sparse else _POOL)
            pool = _random_bytes(name, shape, dtype, count)
            last = size - len(pool)
            for offset in (0, last) if sparse else (*range(0, last, len(pool)), last):
                file.seek(start + offset)
                file.write(pool)
        if not sparse and hasattr(os, "posix_fadvise"):  # out of the system's cache, so that loading starts cold
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_shards(folder: Path, layout: Layout, sparse: bool = False, count: int = 3) -> None:
    folder.mkdir()
    for index in range(count):
        shard = dict(list(layout.items())[index::count])
        write(folder / f"diffusion_pytorch_model-{index + 1:05}-of-{count:05}.safetensors", shard, sparse)
