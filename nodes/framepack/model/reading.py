"""Opens a checkpoint without reading it whole, and tells a damaged or changed file."""

import mmap
import os
import warnings
import zlib
from pathlib import Path

import comfy.memory_management
import comfy.model_management
import comfy.utils
import numpy as np
import torch
from torch import Tensor

from .files import FLOATS, Stored, contents, files_of, stamps

_SAMPLE = 256  # bytes, read from the start of each tensor and from the end of each file


def _check_tail(file: Path) -> None:
    """Some downloaders give a file its full length first, and fill it in afterwards."""
    with file.open("rb") as stream:
        stream.seek(-min(_SAMPLE, file.stat().st_size), os.SEEK_END)
        if not any(stream.read()):
            raise ValueError(f"{file.name} ends in zeros, so its download did not finish. Download it again.")


def _check(tensor: Stored, data: bytes) -> None:
    """`data` is the tensor, or its start. Magnitudes are compared as bits, since fp8 has no arithmetic."""
    dtype = FLOATS[tensor.dtype]
    signed, unsigned = (np.frombuffer(data, f"{kind}{dtype.itemsize}") for kind in "iu")
    peak = max(int(signed.max()), int(unsigned.max()) % 2 ** (8 * dtype.itemsize - 1))  # of either sign
    largest = torch.tensor([torch.finfo(dtype).max], dtype=dtype).view(torch.uint8).numpy().view(signed.dtype)[0]
    blank = peak == 0 and len(tensor.shape) > 1
    if blank and len(data) < tensor.size:
        _check(tensor, tensor.read(16 * len(data)))
    elif blank or peak > largest:
        damage = "is all zeros" if blank else "holds NaN or infinity"
        raise ValueError(f"{tensor.file.name} is damaged: {tensor.name} {damage}. Download it again.")


def _map(file: Path, tensors: list[Stored]) -> dict[str, Tensor]:
    """Read-only, so that the pages are the system's to drop and count against no one's memory."""
    if comfy.memory_management.aimdo_enabled:  # dynamic VRAM, which then streams weights from the file itself
        return comfy.utils.load_torch_file(str(file))
    # Without it, ComfyUI's reader maps copy-on-write, which fails for a file larger than RAM.
    with file.open("rb") as stream:
        pages = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        return {
            one.name: torch.frombuffer(pages[one.start :][: one.size], dtype=FLOATS[one.dtype]).view(one.shape)
            for one in tensors
        }


class Checkpoint:
    """A file, or a set of shards."""

    def __init__(self, path: Path) -> None:
        self.files = files_of(path)
        self._stamps = stamps(self.files)
        self.stored = contents(path)
        self.shapes = {name: tensor.shape for name, tensor in self.stored.items()}
        self._samples: list[int] = []

    def open(self) -> dict[str, Tensor]:
        """The tensors, still in the file, once a sample of each has shown no damage."""
        if whole := next((tensor for tensor in self.stored.values() if tensor.dtype not in FLOATS), None):
            raise ValueError(
                f"{whole.file.name} holds {whole.dtype} weights, with no scales to turn them back into real numbers. "
                "Choose a bf16 or fp8 file."
            )
        mapped: dict[str, Tensor] = {}
        for file in self.files:
            _check_tail(file)
            tensors = [tensor for tensor in self.stored.values() if tensor.file == file]
            for tensor in tensors:
                _check(tensor, sample := tensor.read(_SAMPLE))
                self._samples.append(zlib.crc32(sample))
            mapped |= _map(file, tensors)
        return {name: mapped[tensor.name] for name, tensor in self.stored.items()}

    def scan(self) -> None:
        """Reads every weight, and raises ValueError for the first that is damaged."""
        for tensor in self.stored.values() if self.unchanged() else ():
            comfy.model_management.throw_exception_if_processing_interrupted()
            _check(tensor, tensor.read())

    def unchanged(self) -> bool:
        return all(map(Path.exists, self.files)) and stamps(self.files) == self._stamps

    @property
    def fingerprint(self) -> list[object]:
        """Tells these weights from any that replace them, without reading 26 GB."""
        return [self._stamps, self._samples]
