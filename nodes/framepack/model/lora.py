"""Teaches ComfyUI's LoRA loaders FramePack's layer names, and refuses a LoRA that cannot work."""

import functools
import re
from typing import Any

import comfy.lora
import torch
from comfy.weight_adapter import LoRAAdapter
from torch import Tensor

from .fused_patches import split_patch
from .keys import checkpoint_places
from .model import FramePack
from .network import Unfused

_PREFIX = re.compile(r"^(?:base_model_model_|model_|diffusion_model_|lora_unet_|lycoris_|transformer_(?!blocks))*")


def _plain(name: str) -> str:
    """Trainers differ in their prefixes, and in where they write dots or underscores."""
    return _PREFIX.sub("", name.replace(".", "_"))


class _Names(dict[str, Any]):
    """The host's key map for a FramePack, which marks the LoRA that is loaded with it."""

    def __init__(self, stock: dict[str, Any], model: FramePack) -> None:
        super().__init__(stock)
        self.shapes = {key: weight.shape for key, weight in model.state_dict().items()}
        self.layers: dict[str, Any] = {
            _plain(name): to for name, to in stock.items() if isinstance(to, str) and to.endswith(".weight")
        }
        # HunyuanVideo's LoRAs name the fused projections, which the host's map knows only by their parts.
        self.fused = {name: module.rows for name, module in model.named_modules() if isinstance(module, Unfused)}
        for name, to in list(self.layers.items()):
            if (layer := to.removesuffix(".q.weight")) in self.fused:
                self.layers[name.removesuffix("_q")] = f"{layer}.weight"
                self.shapes[f"{layer}.weight"] = torch.Size([sum(self.fused[layer].values()), self.shapes[to][1]])
        for name, place in checkpoint_places(model.model_config.unet_config).items():
            key = f"diffusion_model.{place.key}"
            if name.endswith(".weight") and key in self.shapes:
                self.layers[_plain(name.removesuffix(".weight"))] = (key, None, place.convert) if place.convert else key

    def spelled_as(self, lora: dict[str, Tensor]) -> dict[str, Any]:
        stems = sorted({key.rsplit(".", parts)[0] for key in lora for parts in (1, 2, 3)})
        return {**self, **{stem: self.layers[_plain(stem)] for stem in stems if _plain(stem) in self.layers}}

    def check(self, lora: dict[str, Tensor], patches: dict[Any, Any]) -> None:
        remedy = "Choose a LoRA made for FramePack or HunyuanVideo."
        if not patches:
            raise ValueError(
                f"None of this LoRA's layers is in FramePack (it has {next(iter(lora), 'none')}). {remedy}"
            )
        for name, tensor in lora.items():
            if not tensor.float().isfinite().all():
                raise ValueError(f"This LoRA is damaged: {name} holds NaN or infinity. Download or train it again.")
        for to, patch in patches.items():
            key = to if isinstance(to, str) else to[0]
            if isinstance(patch, LoRAAdapter) and key in self.shapes:
                up, down = patch.weights[:2]
                wanted = (self.shapes[key][0], self.shapes[key][1:].numel())
                if (found := (len(up), down.shape[1:].numel())) != wanted:
                    raise ValueError(f"This LoRA is for another model: {key} is {found} there, not {wanted}. {remedy}")

    def unfused(self, patches: dict[Any, Any]) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for to, patch in patches.items():
            layer, _, end = str(to).rpartition(".")
            if layer in self.fused:
                parts = split_patch(patch, self.fused[layer])
                result |= {f"{layer}.{part}.{end}": share for part, share in parts.items()}
            else:
                result[to] = patch
        return result


@functools.cache
def teach_lora_loaders() -> None:
    """The host has no extension point, so two of its functions are wrapped. Other models pass straight through."""
    stock_names, stock_load = comfy.lora.model_lora_keys_unet, comfy.lora.load_lora

    def names(model: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        keys = stock_names(model, *args, **kwargs)
        return _Names(keys, model) if isinstance(model, FramePack) else keys

    def load(lora: dict[str, Tensor], to_load: dict[str, Any], *args: Any, **kwargs: Any) -> dict[Any, Any]:
        if not isinstance(to_load, _Names):
            return stock_load(lora, to_load, *args, **kwargs)
        patches = stock_load(lora, to_load.spelled_as(lora), *args, **kwargs)
        to_load.check(lora, patches)
        return to_load.unfused(patches)

    comfy.lora.model_lora_keys_unet, comfy.lora.load_lora = names, load
