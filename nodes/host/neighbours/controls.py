"""ControlNets, which may tell the step by counting the noise levels that they are shown."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from .objects import is_stock


class _Needed(BaseException):
    """Not an Exception, so that no handler on the way out takes it for a fault."""


class _Untouchable:
    """Stands in for the latent, to stop a ControlNet before it runs its network."""

    def __getattr__(self, name: str) -> Any:
        raise _Needed


def chain_of(control: Any) -> Iterator[Any]:
    while control is not None:
        yield control
        control = getattr(control, "previous_controlnet", None)


def keyframes_of(control: Any) -> tuple[int, ...]:
    """Changes when it moves on to another keyframe, which may be later than that keyframe's percent."""
    return tuple(id(member) for name, member in vars(control).items() if "keyframe" in name)


def show_level(control: Any, x: Tensor, timestep: Tensor, options: dict[str, Any]) -> bool:
    """Shows another pack's ControlNet this level, even if the step is skipped. Returns whether it acts there.

    It cannot mind seeing a level twice, as ComfyUI calls it once or twice a step, depending on free memory.
    """
    if is_stock(control.get_control):
        return True
    costly = any(isinstance(member, nn.Module) for one in chain_of(control) for member in vars(one).values())
    try:
        return control.get_control(_Untouchable() if costly else x, timestep, {}, 1, dict(options)) is not None
    except (_Needed, Exception):  # it went on to want the latent or the prompt
        return True
