"""All that the editor needs to know of a prompt's samplers and caches, as plain data."""

from typing import Any

from ..host.neighbours.names import STOCK_CACHES
from .graph import Graph, Wire
from .samplers import Sampler, find_samplers
from .steps import too_few_steps
from .variants import patch_for

Json = dict[str, Any]


def _inlet(graph: Graph, inlet: Wire) -> Json:
    earlier = min(graph.cover([inlet]).acting, default=None)
    return inlet._asdict() | {"patch": patch_for(inlet)[0], "earlier": earlier}


def _sampler(graph: Graph, sampler: Sampler) -> Json:
    cover = graph.cover(list(sampler.inlets))
    return {
        "id": sampler.id,
        "obstacle": sampler.obstacle,
        "bare": [_inlet(graph, inlet) for inlet in sampler.inlets if graph.cover([inlet]).bare],
        "acting": sorted(cover.acting),
        "overridden": sorted(cover.overridden),
        "too_few_steps": too_few_steps(graph, sampler.id),
    }


def survey(graph: Graph) -> Json:
    others = {key: kind for key, kind in graph.kinds.items() if kind.is_other_cache}
    ends = [key for key, kind in graph.kinds.items() if kind.installed and not (kind.gives or kind.is_output)]
    unwired = (
        (kind.model_sockets | kind.object_sockets) - graph.links[key].keys() for key, kind in graph.kinds.items()
    )
    return {
        # Some packs wire inputs only as the editor queues a prompt, from nodes that seem to lead nowhere.
        "may_lack_wires": any(unwired),
        "broadcast": sorted(graph.cover([wire for key in ends for wire in graph.model_wires[key]]).acting),
        "samplers": [_sampler(graph, sampler) for sampler in find_samplers(graph)],
        "other_caches": [{"id": key, "gives_way": kind.name in STOCK_CACHES.values()} for key, kind in others.items()],
    }
