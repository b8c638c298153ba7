"""The numbers that the artist set on whatever changes the model: in the graph, and in the patches themselves."""

from collections.abc import Iterator
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from comfy.model_patcher import ModelPatcher
from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context
from torch import Tensor, nn

from ..reporting.store import PATCH_NODE
from .passes import KEY

# Inputs that bring no change to the model. Behind a latent or a picture lie other samplers, with their own patches.
_ELSEWHERE = ("latent", "samples", "image", "pixels", "video", "audio", "mask", "vae", "sampler", "sigmas", "noise")
_OURS_OR_REMOVED = (PATCH_NODE, "EasyCache", "LazyCache", KEY, "easycache", "lazycache")
_NOT_SEARCHED = (Tensor, nn.Module, ModelPatcher, ModuleType, type)
_EMPTY_CELL = CellType()
_DEEPEST, _MOST_MEMBERS = 8, 256


class Setting(NamedTuple):
    owner: str
    name: str
    value: float


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def in_graph() -> Iterator[Setting]:
    """Of the nodes that feed the running sampler's model, guider and conditioning."""
    if not (context := get_executing_context()):
        return
    graph, waiting, seen = get_progress_state().dynprompt, [context.node_id], {context.node_id}
    while waiting:
        node = graph.get_node(node_id := waiting.pop())
        for name, value in node.get("inputs", {}).items():
            if is_link(value):
                if value[0] not in seen and not any(word in name.lower() for word in _ELSEWHERE):
                    seen.add(value[0])
                    waiting.append(value[0])
                value = graph.get_node(value[0]).get("inputs", {}).get("value")  # if it is a primitive
            if _is_number(value) and node_id != context.node_id and node["class_type"] not in _OURS_OR_REMOVED:
                yield Setting(node["class_type"], name, value)


def _members(thing: Any) -> list[tuple[Any, Any]]:
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, list | tuple):
        return [(None, member) for member in thing]
    if isinstance(thing, partial):
        return [(None, thing.func), *thing.keywords.items()]
    if isinstance(thing, MethodType):
        return [(None, thing.__self__), (None, thing.__func__)]
    if isinstance(thing, FunctionType):
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
        return [(name, cell.cell_contents) for name, cell in cells if cell != _EMPTY_CELL]
    return list(getattr(thing, "__dict__", {}).items())


def in_objects(*roots: Any) -> Iterator[Setting]:
    """In the attributes and closures of patches and conditionings, where a value that a wire computed is found too."""
    level, seen = [("", root) for root in roots], set()
    for _ in range(_DEEPEST):
        deeper = []
        for name, thing in level:
            if id(thing) in seen or isinstance(thing, _NOT_SEARCHED):
                continue
            seen.add(id(thing))
            for key, member in _members(thing)[:_MOST_MEMBERS]:
                key = key if isinstance(key, str) else name  # a list's members go by its name
                if _is_number(member):
                    yield Setting(type(thing).__name__, key, member)
                elif key not in _OURS_OR_REMOVED:
                    deeper.append((key, member))
        level = deeper
