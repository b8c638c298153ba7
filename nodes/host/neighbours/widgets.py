"""The numbers that the artist set on whatever changes the model: in the graph, and in the patches themselves."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context

from ...reporting.prompt import PATCH_NODES
from .names import STOCK_CACHES
from .objects import walk

# Inputs that bring no change to the model. Behind a latent or a picture lie other samplers, with their own patches.
_ELSEWHERE = ("latent", "samples", "image", "pixels", "video", "audio", "mask", "vae", "sampler", "sigmas", "noise")
_OURS_OR_REMOVED = (*PATCH_NODES, *STOCK_CACHES, *STOCK_CACHES.values())


class Widget(NamedTuple):
    owner: str
    name: str
    value: float


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def in_graph() -> Iterator[Widget]:
    """Of the nodes that feed the running sampler's model, guider and conditioning."""
    if not (context := get_executing_context()):
        return
    graph, waiting, seen = get_progress_state().dynprompt, [context.node_id], {context.node_id}

    def inputs_of(node_id: str) -> dict[str, Any]:
        return graph.get_node(node_id).get("inputs", {}) if graph.has_node(node_id) else {}

    while waiting:
        node_id = waiting.pop()
        for name, value in inputs_of(node_id).items():
            if is_link(value):
                if value[0] not in seen and not any(word in name.lower() for word in _ELSEWHERE):
                    seen.add(value[0])
                    waiting.append(value[0])
                value = inputs_of(value[0]).get("value")  # if it is a primitive
            owner = graph.get_node(node_id)["class_type"]
            if _is_number(value) and node_id != context.node_id and owner not in _OURS_OR_REMOVED:
                yield Widget(owner, name, value)


def in_objects(root: Any) -> Iterator[Widget]:
    """In the attributes and closures of patches and conditionings, where a value that a wire computed is found too."""
    for holder, name, value in walk(root, _OURS_OR_REMOVED):
        if _is_number(value):
            yield Widget(type(holder).__name__, name, value)
