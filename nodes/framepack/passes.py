"""One prompt's calls to the model within one section."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..host.probe import Copy, read_probe


@dataclass(frozen=True)
class Pass:
    model: Any
    inputs: dict[str, Any]
    model_options: dict[str, Any]
    index: int  # 0 for the positive, 1 for the negative

    def options(self, sigma: Tensor) -> dict[str, Any]:
        return {**self.model_options["transformer_options"], "sigmas": sigma, "cond_or_uncond": [self.index]}

    def probe(self, x: Tensor, sigma: Tensor, copy: Copy) -> Tensor:
        return read_probe(self.model, x, sigma, self.inputs, self.options(sigma), copy)

    def denoise(self, x: Tensor, sigma: Tensor, options: dict[str, Any], **extra: Any) -> Tensor:
        inputs = {**self.inputs, **extra, "transformer_options": options}
        if wrapper := self.model_options.get("model_function_wrapper"):
            call = {"input": x, "timestep": sigma, "c": inputs, "cond_or_uncond": [self.index]}
            return wrapper(self.model.apply_model, call)
        return self.model.apply_model(x, sigma, **inputs)
