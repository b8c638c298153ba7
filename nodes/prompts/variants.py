"""The same prompt, sped up."""

import zlib
from typing import Any

from ..reporting.presets import ORICACHE_PRESETS
from ..reporting.prompt import PATCH_NODE, PIPE_NODE, Nodes
from .graph import Graph, Wire
from .kinds import MODEL
from .samplers import find_samplers


def patch_for(inlet: Wire) -> tuple[str, str]:
    """The node that caches what this wire brings, and that node's input."""
    return (PATCH_NODE, "model") if inlet.type == MODEL else (PIPE_NODE, "pipe")


def has_cache(graph: Graph) -> bool:
    """Ours or another pack's. One that feeds nothing does not count."""
    feeding = {link[0] for links in graph.links.values() for link in links.values()}
    kinds = (graph.kinds[key] for key in feeding)
    return any(kind.is_patch or kind.is_other_cache or (kind.is_ours and "delta" in kind.takes) for kind in kinds)


def _new_id(nodes: Nodes, inlet: Wire) -> str:
    """The same in every prompt, or ComfyUI would sample again. It is a number, as some apps expect."""
    number = 900_000_000 + zlib.crc32(ascii((inlet.source, inlet.slot)).encode()) % 100_000_000
    while str(number) in nodes:
        number += 1
    return str(number)


def _with_inputs(node: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    return node | {"inputs": node["inputs"] | inputs}


def sped_up(graph: Graph, preset: str) -> Nodes:
    """A new prompt in which every sampler that can have a cache has one, and every patch node is at `preset`.

    Nodes that did not change are shared with the old prompt.
    """
    widgets = ORICACHE_PRESETS[preset]
    nodes = {key: _with_inputs(one, widgets) if graph.kinds[key].is_patch else one for key, one in graph.nodes.items()}
    patches: dict[tuple[str, int], str] = {}  # by the output that they take
    for sampler in find_samplers(graph):
        for inlet in sampler.inlets:
            if not graph.cover([inlet]).bare:
                continue
            if (output := (inlet.source, inlet.slot)) not in patches:
                kind, socket = patch_for(inlet)
                patches[output] = _new_id(nodes, inlet)
                nodes[patches[output]] = {
                    "class_type": kind,
                    "inputs": {socket: list(output), **widgets},
                    "_meta": {"title": f"OriCache ({preset})"},
                }
            nodes[inlet.node] = _with_inputs(nodes[inlet.node], {inlet.input: [patches[output], 0]})
    return nodes
