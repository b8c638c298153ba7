"""The one rule that finds a prompt's samplers, and where each gets its model."""

import re
from dataclasses import dataclass

from .graph import Graph, Wire
from .kinds import FOREIGN_MODEL, GUIDER, MODEL, PIPE, WITHOUT_MODEL


@dataclass(frozen=True)
class Sampler:
    id: str
    inlets: tuple[Wire, ...] = ()  # where a patch node belongs: each brings a MODEL or a pipe
    obstacle: str | None = None  # why there are none


def _own_wires(graph: Graph, key: str) -> list[Wire]:
    """A model or a guider that is wired to a sampler stands in for the one in its pipe."""
    wires = graph.model_wires[key]
    return [wire for wire in wires if wire.type in (MODEL, GUIDER)] or wires


def _inlets(graph: Graph, key: str) -> tuple[Wire, ...]:
    """A guider, or another pack's object, may hold its model in any way. So it is patched before that is made."""
    inlets, waiting, seen = [], list(_own_wires(graph, key)), {key}
    for wire in waiting:
        earlier = graph.model_wires[wire.source]
        is_open = wire.type == MODEL or PIPE.search(wire.type) or graph.kinds[wire.source].is_patch
        if is_open or not earlier:
            inlets.append(wire)
        elif wire.source not in seen:
            seen.add(wire.source)
            waiting += earlier
    return tuple(inlets)


def _without_model(graph: Graph, key: str, before: Sampler | None) -> Sampler | None:
    """For a node that could sample, but that no ComfyUI model is wired to."""
    kind = graph.kinds[key]
    if kind.model_sockets:
        if before and kind.model_sockets <= kind.optional:  # one of a chain, whose latent brings the model
            return Sampler(key, before.inlets, before.obstacle)
        return Sampler(key, obstacle="no model is wired to it")
    if any(graph.kinds[wire.source].model_sockets for wire in graph.wires(key) if wire.type not in WITHOUT_MODEL):
        return Sampler(key, obstacle="no model is wired to the node that it samples with")
    if kind.has_settings and any(FOREIGN_MODEL.search(one) for one in set(kind.takes.values()) - WITHOUT_MODEL):
        return Sampler(key, obstacle="it runs a model of its own pack's kind, not ComfyUI's")
    if unwired := kind.object_sockets - graph.inputs(key).keys():
        return Sampler(key, obstacle=f"nothing is wired to its {min(unwired)}")
    return None


def _not_installed(graph: Graph, key: str) -> Sampler | None:
    """Only the names of the node and of its wired inputs are known."""
    names = " ".join(graph.links[key]).lower()
    has_model, has_picture = re.search("model|guider|pipe|tuple", names), re.search("latent|image|pipe|tuple", names)
    looks_like_one = has_model and has_picture and re.search("sampler|detailer|upscale", graph.kinds[key].name, re.I)
    return Sampler(key, obstacle="its node pack is not installed") if looks_like_one else None


def _sampler(graph: Graph, key: str, before: Sampler | None) -> Sampler | None:
    if not graph.kinds[key].installed:
        return _not_installed(graph, key)
    if not graph.kinds[key].may_sample:
        return None
    if not (inlets := _inlets(graph, key)):
        return _without_model(graph, key, before)
    unreached = [wire for wire in inlets if wire.type == GUIDER and not graph.kinds[wire.source].loads_model]
    if len(unreached) == len(inlets):
        maker = graph.kinds[unreached[0].source]
        reason = "no model is wired to its guider" if maker.installed else "its guider's node pack is not installed"
        return Sampler(key, obstacle=reason)
    return Sampler(key, tuple(wire for wire in inlets if wire not in unreached))


def find_samplers(graph: Graph) -> list[Sampler]:
    """Each after those that feed it. The pack's own FramePack samplers have a cache inside, and are left out."""
    samplers = []
    made_by: dict[str, Sampler | None] = {}  # the last sampler behind each node's latent
    for key in graph.order:
        kind = graph.kinds[key]
        latents = [link[0] for name, link in graph.links[key].items() if kind.takes.get(name, "*") in ("LATENT", "*")]
        before = next(filter(None, map(made_by.get, latents)), None)
        sampler = _sampler(graph, key, before)
        made_by[key] = sampler or before
        if sampler:
            samplers.append(sampler)
    return samplers
