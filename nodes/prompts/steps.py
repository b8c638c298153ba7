"""How many steps a sampler will run, where the graph shows it."""

import re
from typing import Any, NamedTuple

from ..caching.tuned.budget import ALWAYS, SHORTEST_PART
from .graph import Graph
from .kinds import MODEL

_ONE_CALL_A_STEP = re.compile(
    r"(euler|lcm|lms|ddim|ddpm|uni_pc|dpmpp_[23]m|res_multistep|ipndm|deis|er_sde|gradient_estimation).*|sa_solver"
)
_LONGEST_DETOUR = 32  # nodes between a value and its use


class Span(NamedTuple):
    steps: int
    whole: float  # the steps of the schedule that they are part of


def _origin(graph: Graph, key: str, name: str, detour: int = _LONGEST_DETOUR) -> Any:
    """An input's value or link, past primitives and switches whose position shows."""
    value: Any = graph.inputs(key).get(name)
    if name not in graph.links[key] or not detour:
        return value
    source = graph.inputs(value[0])
    if graph.kinds[value[0]].name.startswith("Primitive") and "value" in source:
        return _origin(graph, value[0], "value", detour - 1)
    if graph.kinds[value[0]].name == "ComfySwitchNode":
        switch = _origin(graph, value[0], "switch", detour // 2)
        if isinstance(switch, bool):
            return _origin(graph, value[0], "on_true" if switch else "on_false", detour - 1)
    return value


def _number(graph: Graph, key: str, name: str, default: float | None = None) -> float:
    value = _origin(graph, key, name) if name in graph.inputs(key) else default
    if not isinstance(value, int | float):
        raise LookupError(name)
    return value


def _source(graph: Graph, key: str, name: str) -> tuple[str, int]:
    link = _origin(graph, key, name)
    if not isinstance(link, list) or link[0] not in graph.nodes:
        raise LookupError(name)
    return link[0], link[1]


def _of_widgets(graph: Graph, key: str) -> Span:
    steps = _number(graph, key, "steps")
    first, last = _number(graph, key, "start_at_step", 0), min(_number(graph, key, "end_at_step", steps), steps)
    return Span(int(last - first), steps / _number(graph, key, "denoise", 1))


def _of_sigmas(graph: Graph, key: str, slot: int) -> Span:
    kind = graph.kinds[key]
    if kind.name == "ManualSigmas":
        if not isinstance(text := _origin(graph, key, "sigmas"), str):
            raise LookupError("sigmas")
        levels = [float(one) for one in re.findall(r"\d*\.?\d+", text)]
        return Span(len(levels) - 1, len(levels) - 1 if levels[0] >= 1 and levels[-1] == 0 else float("inf"))
    if kind.name == "SplitSigmas":
        steps, whole = _of_sigmas(graph, *_source(graph, key, "sigmas"))
        high = min(int(_number(graph, key, "step")), steps)
        return Span(steps - high if slot else high, whole)
    if "SIGMAS" in kind.takes.values():  # it changes them in a way that we do not know
        raise LookupError("sigmas")
    return _of_widgets(graph, key)


def _with_settings(graph: Graph, key: str) -> str:
    """The sampler, or else the node before it that put the settings in its pipe."""
    for _ in range(_LONGEST_DETOUR):
        if graph.kinds[key].has_settings:
            return key
        (pipe,) = (wire for wire in graph.model_wires[key] if wire.type != MODEL)
        key = pipe.source
    raise LookupError("steps")


def too_few_steps(graph: Graph, sampler: str) -> int | None:
    """The sampler's steps, if the graph shows for certain that none of them can be skipped."""
    try:
        key = _with_settings(graph, sampler)
        chooser = _source(graph, key, "sampler")[0] if "sampler" in graph.links[key] else key
        solver = _origin(graph, chooser, "sampler_name") or graph.kinds[chooser].name.removeprefix("Sampler").lower()
        has_sigmas = "sigmas" in graph.links[key]
        span = _of_sigmas(graph, *_source(graph, key, "sigmas")) if has_sigmas else _of_widgets(graph, key)
    except (LookupError, ArithmeticError, ValueError, RecursionError):  # the graph does not show it
        return None
    is_short = span.steps <= SHORTEST_PART or span.whole <= ALWAYS
    return span.steps if span.steps > 0 and is_short and _ONE_CALL_A_STEP.fullmatch(str(solver)) else None
