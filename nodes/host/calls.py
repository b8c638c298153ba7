"""One guidance pass as the host hands it over, and what must stay the same for its past to predict it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from comfy.patcher_extension import WrappersMP
from torch import Tensor, nn

from .neighbours.controls import chain_of, keyframes_of, show_level

Cond = dict[str, Any]
ModelOptions = dict[str, Any]
Executor = Any
Guider = Any
Wrap = Callable[[str, Callable[..., Any]], None]  # adds a wrapper of some type, for one call of the guider

# The types of wrapper that a skipped step does not reach, outermost first.
AROUND_THE_NETWORK = (WrappersMP.CALC_COND_BATCH, WrappersMP.APPLY_MODEL, WrappersMP.DIFFUSION_MODEL)
KEY = "oricache"  # of our wrappers
COMPILE_KEY = "torch.compile"  # of its wrapper; its settings are among the model's options


def uncompiled(network: nn.Module) -> nn.Module:
    """From under torch.compile's wrapper, if there is one."""
    return getattr(network, "_orig_mod", network)


def network_of(model: Any) -> nn.Module:
    return uncompiled(model.diffusion_model)


def _within(sigma: float, highest: float, lowest: float) -> bool:
    """In float32, as the host compares."""
    return bool(np.float32(lowest) <= np.float32(sigma) <= np.float32(highest))


@dataclass(frozen=True)
class Call:
    """The arguments of the host's `calc_cond_batch`, in its order."""

    model: Any
    conds: list[list[Cond] | None]
    x: Tensor
    timestep: Tensor
    model_options: ModelOptions

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.model, self.conds, self.x, self.timestep, self.model_options

    @property
    def options(self) -> dict[str, Any]:
        return self.model_options.get("transformer_options", {})

    @property
    def window(self) -> tuple[int, ...]:
        return tuple(getattr(self.options.get("context_window"), "index_list", ()))

    @property
    def keeps_state(self) -> bool:
        return any(key == "ar_state" or "kv_cache" in str(key) for key in self.options)

    def signatures(self, sigma: float, window: tuple[int, ...]) -> dict[int, Hashable]:
        """By index, for each list that has an active conditioning."""
        hooked = tuple((kind, *slots) for kind, slots in self.options.get("patches_replace", {}).items())
        patched = tuple((kind, len(patches)) for kind, patches in self.options.get("patches", {}).items())
        shared = (id(self.model), self.x.shape, window, hooked, patched)
        signatures: dict[int, Hashable] = {}
        for index, conds in enumerate(self.conds):
            active = [
                c for c in conds or () if _within(sigma, c.get("timestep_start", np.inf), c.get("timestep_end", 0))
            ]
            if active:
                signatures[index] = (index, shared, *(self._describe(cond, sigma) for cond in active))
        return signatures

    def _describe(self, cond: Cond, sigma: float) -> Hashable:
        controls = tuple(self._control_state(control, sigma) for control in chain_of(cond.get("control")))
        strengths: tuple[float, ...] = ()
        if hooks := cond.get("hooks"):
            # Keyframes count the steps they have seen, so they advance on skipped ones too. Twice is harmless.
            self.model.current_patcher.prepare_hook_patches_current_keyframe(self.timestep, hooks, self.model_options)
            strengths = tuple(hook.strength for hook in hooks.hooks)
        return cond["uuid"], controls, strengths

    def _control_state(self, control: Any, sigma: float) -> Hashable:
        """None while it is off."""
        acts = show_level(control, self.x, self.timestep, self.options)
        span = getattr(control, "timestep_range", None)
        return keyframes_of(control) if acts and (span is None or _within(sigma, *span)) else None
