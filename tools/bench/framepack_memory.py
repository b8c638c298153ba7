"""FramePack's memory at 640×608, with no weights: the tensors that its networks hold, and Decode Video's RAM."""

import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from unittest.mock import patch

import comfy.model_management
import comfy.ops
import folder_paths
import psutil
import torch
from comfy.ldm.models.autoencoder import AutoencoderKL
from environment import ROOT
from inprocess import run_node
from miniatures import video_kit
from miniatures.encoders import VAE
from oricache.nodes.framepack.frames.decoding import TILE_SIZE, windows
from oricache.nodes.framepack.model.network import FramePackNetwork
from oricache.nodes.framepack.sampling.prompts import MAX_TOKENS
from oricache.nodes.framepack.sections import CHANNELS, FORWARD, FRAMES_PER_LATENT, INVERTED, WINDOW, section_count
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from .figures import table
from .real_size_run import SIGLIP_TOKENS

CELL = 8  # pixels along a latent cell's side
ROWS, COLUMNS = 608 // CELL, 640 // CELL
SECONDS = (5, 120)
HISTORY_FRAMES = (16, 2, 2)  # far, near and clean
# Blocks run one after another, so two of each kind hold as much as all of them.
_NETWORK = {
    "hidden_size": 3072, "head_size": 128, "depth": 2, "depth_single_blocks": 2, "depth_refiner": 2,
    "text_size": 4096, "pooled_size": 768, "image_size": 1152,
}  # fmt: skip
_HUNYUAN_VAE = {
    "double_z": True, "z_channels": CHANNELS, "resolution": 256, "in_channels": 3, "out_ch": 3, "ch": 128,
    "ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": [], "conv3d": True, "time_compress": 4,
}  # fmt: skip
_CHILD = "import inprocess; inprocess.start(); from bench import framepack_memory; framepack_memory.print_peak_ram({})"


class HeldBytes(TorchDispatchMode):
    """Counts each tensor that an operation makes, until it is freed. Views and results in place add nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = 0
        self._held: dict[int, int] = {}  # by the storage's id

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for key, storage in _storages(result).items():
            if key not in given and key not in self._held:
                self._held[key] = storage.nbytes()
                weakref.finalize(storage, self._held.pop, key)
        self.peak = max(self.peak, sum(self._held.values()))
        return result


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    storages = [value.untyped_storage() for value in tree_leaves(values) if isinstance(value, Tensor)]
    return {id(storage): storage for storage in storages}


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, device="meta", dtype=torch.bfloat16)


def _fused_attention(stock: Any, q: Tensor, *_: Any, **__: Any) -> Tensor:
    """As a GPU's, which never holds the matrix of scores."""
    batch, heads, tokens, width = q.shape
    return q.new_empty(batch, tokens, heads * width)


def _latents(seconds: float) -> int:
    return 1 + WINDOW * section_count(seconds)


# In inference mode an operation made of others is seen whole, which would hide the tensors within it.
@torch.inference_mode(False)
@torch.no_grad()
def step_bytes() -> int:
    network = FramePackNetwork(**_NETWORK, operations=comfy.ops.manual_cast, dtype=torch.bfloat16, device="meta")
    # Training takes RoPE from torch's own operations, which alone work on the meta device.
    with patch.object(comfy.model_management, "in_training", True), HeldBytes() as held:
        network(
            _empty(1, CHANNELS, WINDOW, ROWS, COLUMNS),
            _empty(1).float(),
            _empty(1, MAX_TOKENS, network.text_size),
            y=_empty(1, network.pooled_size),
            guidance=_empty(1),
            image_embeds=_empty(1, SIGLIP_TOKENS, network.image_size),
            history=[_empty(1, CHANNELS, frames, ROWS, COLUMNS) for frames in HISTORY_FRAMES],
            frame_indices=torch.arange(sum(HISTORY_FRAMES) + WINDOW, device="meta"),
            transformer_options={"optimized_attention_override": _fused_attention},
        )
    return held.peak


@torch.inference_mode(False)
@torch.no_grad()
def decoding_bytes(mode: str, lengths: Iterable[int]) -> int:
    """For one tile of the longest window in videos of these many latent frames."""
    with torch.device("meta"):
        vae = AutoencoderKL(ddconfig=_HUNYUAN_VAE, embed_dim=CHANNELS).bfloat16()
    frames, side = max(len(span) for length in lengths for span in windows(length, mode)), TILE_SIZE // CELL
    with HeldBytes() as held:
        vae.decode(_empty(1, CHANNELS, frames, side, side))
    return held.peak


def _peak_ram() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@torch.inference_mode()
def print_peak_ram(seconds: float) -> None:
    """After Decode Video, with a stand-in for the VAE that repeats one picture."""
    vae, still = VAE("HunyuanVideo"), video_kit.scene(0, COLUMNS)["start_latent"]["samples"][..., :ROWS, :]
    picture = vae.decode(still)
    vae.decode_tiled = lambda part, **_: picture.repeat(1, FRAMES_PER_LATENT * (part.shape[2] - 1) + 1, 1, 1, 1)
    samples = {"samples": still.repeat(1, 1, _latents(seconds), 1, 1)}
    with tempfile.TemporaryDirectory() as folder:
        folder_paths.set_temp_directory(folder)
        run_node("oricache.nodes.framepack_decode_video.ARCacheFramePackDecodeVideo", samples, vae)
    print(_peak_ram())


def _decode_video_ram(seconds: float) -> int:
    """In a process of its own, so that the peak is this video's alone."""
    paths = os.environ | {"PYTHONPATH": str(ROOT / "tools")}
    printed = subprocess.check_output([sys.executable, "-c", _CHILD.format(seconds)], env=paths, cwd=ROOT / "tools")
    return int(printed.split()[-1])


def _frames_bytes(seconds: float) -> int:
    frames = FRAMES_PER_LATENT * (_latents(seconds) - 1) + 1
    return frames * ROWS * COLUMNS * CELL**2 * 3 * torch.float32.itemsize


def _row(title: str, *sizes: int) -> list[str]:
    return [title, *(f"{size / 1e9:.2f} GB" for size in sizes)]


def study(remember: Callable[[str, Callable[[], Any]], Any]) -> str:
    """Two Markdown tables."""
    any_length = range(1, _latents(max(SECONDS)) + 1)
    tensors = [
        _row("One step", step_bytes()),
        _row("Decoding, F1", decoding_bytes(FORWARD, any_length)),
        _row("Decoding, inverted, from a start picture", decoding_bytes(INVERTED, map(_latents, SECONDS))),
        _row("Decoding, inverted, at the most", decoding_bytes(INVERTED, any_length)),
    ]
    peaks = [remember(f"memory/{seconds} s", partial(_decode_video_ram, seconds)) for seconds in SECONDS]
    ram = [
        _row("Decode Video: the whole process's peak RAM", *peaks),
        _row("Decode: the frames alone", *map(_frames_bytes, SECONDS)),
    ]
    lengths = [f"{seconds} seconds" for seconds in SECONDS]
    return "\n\n".join([table(["At 640×608", "Tensors held"], tensors), table(["At 640×608", *lengths], ram)])
