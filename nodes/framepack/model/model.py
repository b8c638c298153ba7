"""FramePack as the host's model management sees it."""

from typing import Any

import comfy.conds
import comfy.model_base
import comfy.supported_models
import torch
from torch import Tensor

from ..sections import history_tokens
from .network import FramePackNetwork
from .reading import Checkpoint


class FramePackConfig(comfy.supported_models.HunyuanVideo):
    def process_unet_state_dict(self, state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
        return state_dict


class _Unbatched(comfy.conds.CONDConstant):
    def can_concat(self, other: Any) -> bool:
        return other.cond is self.cond


class FramePack(comfy.model_base.HunyuanVideo):
    """A HunyuanVideo to the host, so that it offers that model's LoRA names."""

    file_name: str
    checkpoint: Checkpoint
    precision: list[Any]  # all that was chosen, at loading, about how the weights are held and multiplied

    def __init__(self, config: FramePackConfig, device: torch.device) -> None:
        flow = comfy.model_base.ModelType.FLOW
        comfy.model_base.BaseModel.__init__(self, config, flow, device=device, unet_model=FramePackNetwork)

    def process_timestep(self, timestep: Tensor, **_: Any) -> Tensor:
        return timestep.bfloat16().float()  # FramePack was trained on timesteps rounded so

    def memory_required(self, input_shape: list[int], cond_shapes: Any = None) -> float:
        """Counts the history's tokens as the extra frames that they amount to."""
        batch, channels, frames, height, width = input_shape
        frames_of_history = 4 * history_tokens(height, width) / (height * width)
        return super().memory_required([batch, channels, frames + frames_of_history, height, width])

    def extra_conds(self, section: dict[str, Any] | None = None, **_: Any) -> dict[str, Any]:
        """`section` holds the network's inputs. Passes with two prompts never share a batch."""
        if section is None:
            raise ValueError("A FramePack model cannot run in this sampler. Connect it to ARCache FramePack Sampler.")
        return {name: _Unbatched(value) for name, value in section.items()}
