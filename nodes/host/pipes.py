"""Swaps the models inside another pack's pipe, in a copy of it."""

import copy
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch
from comfy.model_base import BaseModel
from comfy.model_patcher import ModelPatcher

_NOT_ENTERED = (torch.Tensor, torch.nn.Module, ModelPatcher, ModuleType, FunctionType, type)
_DEEPEST = 8


def _members(thing: Any) -> dict[Any, Any]:
    if isinstance(thing, dict):
        return dict(thing)
    if isinstance(thing, list | tuple):
        return dict(enumerate(thing))
    if isinstance(thing, _NOT_ENTERED):
        return {}
    slots = [name for base in type(thing).__mro__ for name in getattr(base, "__slots__", ()) if name[:2] != "__"]
    return {name: getattr(thing, name, None) for name in slots} | getattr(thing, "__dict__", {})


def _copy_with(thing: Any, changed: dict[Any, Any]) -> Any:
    if isinstance(thing, tuple):
        members = (_members(thing) | changed).values()
        return tuple.__new__(type(thing), members)  # a named tuple's own constructor takes them one by one
    copied = copy.copy(thing)
    for key, member in changed.items():
        if isinstance(thing, dict | list):
            copied[key] = member
        else:
            object.__setattr__(copied, key, member)  # which a frozen dataclass allows
    return copied


def with_models(pipe: Any, change: Callable[[ModelPatcher], ModelPatcher]) -> Any:
    """Copies only what leads to a diffusion model, so a pipe with none is returned itself."""
    done: dict[int, Any] = {}

    def swapped(thing: Any, depth: int) -> Any:
        if id(thing) in done:
            return done[id(thing)]
        if isinstance(thing, ModelPatcher) and isinstance(thing.model, BaseModel):  # a CLIP and a VAE have one too
            done[id(thing)] = change(thing)
        elif depth < _DEEPEST:
            done[id(thing)] = thing  # for a pipe that holds itself
            members = _members(thing).items()
            changed = {key: new for key, old in members if (new := swapped(old, depth + 1)) is not old}
            done[id(thing)] = _copy_with(thing, changed) if changed else thing
        return done.get(id(thing), thing)

    return swapped(pipe, 0)


def models_in(pipe: Any) -> list[ModelPatcher]:
    found = []

    def note(model: ModelPatcher) -> ModelPatcher:
        found.append(model)
        return model

    with_models(pipe, note)
    return found
