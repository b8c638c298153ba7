"""Ways to read large tensors cheaply."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SLICE = 1 << 24


def float_slices(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Matching float32 pieces on the first tensor's device, so that none is widened or moved whole."""
    for pieces in zip(*(tensor.flatten().split(_SLICE) for tensor in tensors), strict=True):
        yield [piece.to(tensors[0].device, torch.float32) for piece in pieces]


def subsample(tensor: Tensor, size: int = 1 << 13) -> Tensor:
    """A copy of at most `size` elements. The stride shares no factor with any axis, so it meets every channel."""
    stride = math.ceil(tensor.numel() / size)
    while math.gcd(stride, tensor.numel()) > 1:
        stride += 1
    return tensor.flatten()[::stride].clone()


def weighted_sum(weights: Sequence[float], values: Sequence[Tensor], device: torch.device) -> Tensor:
    """A new float32 tensor."""
    total = values[0].to(device, torch.float32, copy=True).mul_(weights[0])
    for weight, value in zip(weights[1:], values[1:], strict=True):
        if weight:
            total.add_(value.to(device), alpha=weight)
    return total


def fetch(tensors: Mapping[Any, Tensor]) -> dict[Any, np.ndarray]:
    """Brings small tensors to the first one's device, and then to the CPU in one transfer and so with one wait."""
    flat = [tensor.flatten() for tensor in tensors.values()]
    joined = torch.cat([tensor.to(flat[0].device, torch.float32) for tensor in flat]).cpu()
    parts = joined.split([len(tensor) for tensor in flat])
    return {key: part.double().numpy() for key, part in zip(tensors, parts, strict=True)}
