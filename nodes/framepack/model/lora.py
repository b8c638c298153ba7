"""Teaches ComfyUI's LoRA loaders FramePack's layer names, and refuses a LoRA that cannot work."""

import functools
import re
from typing import Any

import comfy.lora
from comfy.weight_adapter import LoRAAdapter
from torch import Tensor

from .keys import checkpoint_places
from .model import FramePack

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
        for name, place in checkpoint_places(model.model_config.unet_config).items():
            to = tuple(place._replace(key=f"diffusion_model.{place.key}"))
            if name.endswith(".weight") and to[0] in self.shapes:
                self.layers[_plain(name.removesuffix(".weight"))] = (
                    to if place.convert else to[:2] if place.rows else to[0]
                )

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
            key, rows = (to, None) if isinstance(to, str) else to[:2]
            if isinstance(patch, LoRAAdapter) and key in self.shapes:
                up, down = patch.weights[:2]
                wanted = (rows[2] if rows else self.shapes[key][0], self.shapes[key][1:].numel())
                if (found := (len(up), down.shape[1:].numel())) != wanted:
                    raise ValueError(f"This LoRA is for another model: {key} is {found} there, not {wanted}. {remedy}")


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
        return patches

    comfy.lora.model_lora_keys_unet, comfy.lora.load_lora = names, load
