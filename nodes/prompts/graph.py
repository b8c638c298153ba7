"""A prompt's wires, and the ways that models take along them."""

from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from comfy_execution.graph_utils import is_link

from ..reporting.prompt import Nodes
from .kinds import ANY, FOREIGN_MODEL, GUIDER, MODEL, PIPE, WITHOUT_MODEL, kind_of


class Wire(NamedTuple):
    node: str  # that it goes into
    input: str
    source: str
    slot: int
    type: str


class Cover(NamedTuple):
    """The patch nodes on the ways from a loader to some point. A switch makes several ways."""

    acting: frozenset[str] = frozenset()  # the last one on each way
    overridden: frozenset[str] = frozenset()
    bare: bool = True  # some way has none


class Graph:
    """Raises `ValueError` if the wires form a loop, and may raise anything if `nodes` is no prompt."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.kinds = {key: kind_of(node["class_type"]) for key, node in nodes.items()}
        self.links = {
            key: {name: link for name, link in node.get("inputs", {}).items() if is_link(link) and link[0] in nodes}
            for key, node in nodes.items()
        }
        sources = {key: [link[0] for link in links.values()] for key, links in self.links.items()}
        self.order = list(TopologicalSorter(sources).static_order())
        self.model_wires: dict[str, list[Wire]] = {}  # into each node: those that may bring a ComfyUI model
        self._covers: dict[str, Cover] = {}  # of what each node gives
        for key in self.order:
            self._trace(key)

    def inputs(self, key: str) -> dict[str, Any]:
        return self.nodes[key].get("inputs", {})

    def wires(self, key: str) -> list[Wire]:
        """Into this node. Where it takes any type, a wire has its source's."""
        wires, takes = [], self.kinds[key].takes
        for name, (source, slot) in self.links[key].items():
            kind, gives = takes.get(name, ANY), self.kinds[source].gives
            if kind == ANY and 0 <= slot < len(gives):
                kind = gives[int(slot)]
            wires.append(Wire(key, name, source, slot, kind))
        return wires

    def cover(self, wires: list[Wire]) -> Cover:
        covers = [self._covers[wire.source] for wire in wires]
        if len(covers) < 2:
            return covers[0] if covers else Cover()
        acting, overridden, bare = zip(*covers, strict=True)
        return Cover(frozenset().union(*acting), frozenset().union(*overridden), any(bare))

    def _brings_model(self, wire: Wire) -> bool:
        if wire.type in WITHOUT_MODEL:
            return False
        if wire.type in (MODEL, GUIDER) or PIPE.search(wire.type):
            return True
        if FOREIGN_MODEL.search(wire.type):
            return False
        source = self.kinds[wire.source]
        return bool(self.model_wires[wire.source]) or source.is_patch or (source.loads_model and wire.slot == 0)

    def _trace(self, key: str) -> None:
        kind, wires = self.kinds[key], list(filter(self._brings_model, self.wires(key)))
        if GUIDER in kind.gives:  # its second model runs with the patches of its first
            first = next((name for name, taken in kind.takes.items() if taken == MODEL), None)
            wires = [wire for wire in wires if wire.input == first] or wires
        cover = self.cover(wires)
        self.model_wires[key] = wires
        self._covers[key] = Cover(frozenset([key]), cover.acting | cover.overridden, False) if kind.is_patch else cover
