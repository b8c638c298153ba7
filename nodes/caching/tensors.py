"""Ways to read large tensors cheaply."""

import math
from collections.abc import Iterator, Sequence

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


def fetch(tensors: Sequence[Tensor]) -> list[np.ndarray]:
    """Brings small tensors to the CPU, flattened, in one transfer and so with one wait."""
    joined = torch.cat([tensor.flatten().to(tensors[0].device, torch.float32) for tensor in tensors]).cpu()
    return [part.double().numpy() for part in joined.split([tensor.numel() for tensor in tensors])]
