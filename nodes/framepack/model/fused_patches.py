"""Divides a patch for one of HunyuanVideo's fused projections among the parts that FramePack keeps apart."""

import itertools
from typing import Any

import torch.nn.functional as F
from comfy.weight_adapter import LoHaAdapter, LoKrAdapter, LoRAAdapter, WeightAdapterBase
from torch import Tensor

# The adapters that change each row by itself, and where in their weights they keep DoRA's scale.
_DORA_INDEX = {LoRAAdapter: 4, LoHaAdapter: 7, LoKrAdapter: 8}


class OnRows(WeightAdapterBase):
    """Mixed into an adapter whose factors cannot be cut. It works on the fused shape, and keeps only some rows."""

    rows: tuple[int, int, int]  # start, stop and total

    def calculate_weight(self, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        start, stop, total = self.rows
        fused = F.pad(weight, (0, 0, start, total - stop))
        return weight.copy_(super().calculate_weight(fused, *args, **kwargs)[start:stop])

    def h(self, x: Tensor, base_out: Tensor) -> Tensor:
        """What the bypass loader adds to the layer's output."""
        start, stop, _ = self.rows
        return super().h(x, base_out)[..., start:stop]


def split_patch(patch: Any, parts: dict[str, int]) -> dict[str, Any]:
    """`parts` gives each part's number of rows, in order."""
    edges = [0, *itertools.accumulate(parts.values())]
    spans = zip(parts, itertools.pairwise(edges), strict=True)
    return {part: _share(patch, start, stop, edges[-1]) for part, (start, stop) in spans}


def _share(patch: Any, start: int, stop: int, total: int) -> Any:
    if isinstance(patch, tuple):  # a whole difference, or a whole weight
        kind, (tensor,) = patch
        return kind, (tensor[start:stop],)
    dora_scale = patch.weights[_DORA_INDEX[type(patch)]] if type(patch) in _DORA_INDEX else None
    if type(patch) not in _DORA_INDEX or (dora_scale is not None and len(dora_scale) != total):
        raise ValueError(
            f"This {patch.name} file mixes the rows of HunyuanVideo's fused attention weights, which FramePack keeps "
            "apart. Use a LoRA, LoHa or LoKr, or one that was trained on FramePack."
        )
    if isinstance(patch, LoRAAdapter) and dora_scale is None:
        up, *others = patch.weights
        return LoRAAdapter(patch.loaded_keys, (up[start:stop], *others))
    # The host rebuilds an adapter from its class and weights, so the rows go in the class.
    adapter = type(type(patch).__name__, (OnRows, type(patch)), {"rows": (start, stop, total)})
    return adapter(patch.loaded_keys, patch.weights)
