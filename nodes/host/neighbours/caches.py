"""Other things that skip. Two at once forecast from each other's forecasts, so only one may act."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from comfy.patcher_extension import WrappersMP
from torch import nn

from ...caching.engine import Branch
from ..calls import AROUND_THE_NETWORK, COMPILE_KEY, Executor, Guider, ModelOptions, Wrap, network_of, uncompiled
from .names import STOCK_CACHES, other_packs_caches
from .objects import file_of, is_foreign, short_name
from .widgets import Widget

_KNOWN = re.compile(other_packs_caches("_?"), re.I)
_THRESHOLD = re.compile(r"cache_threshold|residual_diff_threshold")  # of a loader's own cache
_MOST_BLOCKS = 0.85  # a call that runs fewer of them than this share of another call's has skipped some


def remove_stock_caches(options: ModelOptions) -> list[str]:
    """The names of those that were there."""
    wrappers = options["transformer_options"]["wrappers"].values()
    return [name for key, name in STOCK_CACHES.items() if [keyed.pop(key) for keyed in wrappers if key in keyed]]


def _in_pack(function: Any) -> str:
    """Its pack's folder, and its file within."""
    return file_of(function).partition("custom_nodes")[2] or str(getattr(function, "__module__", ""))


def _cache_note(name: str) -> str:
    return f"Another cache ({name}) is on this model, and acted alone. Remove it to use this one."


def _left_behind(name: str) -> str:
    return f"{_cache_note(name)} If its node is gone already, restart ComfyUI: it stays on a loaded model."


def sampler_note(sampler: Any) -> str:
    name = short_name(getattr(sampler, "sampler_function", sampler))
    return f"The sampler ({name}) skips steps by itself, and acted alone. Choose another sampler to use this cache."


def guider_note(guider: Guider) -> str:
    """For an evaluation that came through no guidance pass, when earlier ones did."""
    if not is_foreign(guider):
        return _cache_note("among its patches")
    name = short_name(guider)
    return f"The guider ({name}) skips steps by itself, and acted alone. Choose another guider to use this cache."


def _blocks(module: nn.Module) -> list[nn.Module]:
    """The members of the network's outermost lists of modules."""
    if isinstance(module, nn.ModuleList):
        return list(module)
    return [block for child in module.children() for block in _blocks(child)]


class Rivals:
    """Finds them by name before a run, and by what they do during it. Each finding is a note for the record."""

    def __init__(self, patcher: Any, options: ModelOptions, widgets: Sequence[Widget]) -> None:
        self._network = uncompiled(patcher.get_model_object("diffusion_model"))
        self._blocks = _blocks(self._network)
        modules = [(module, name) for module in (self._network, *self._blocks) for name in ("forward", "forward_orig")]
        methods = [getattr(module, name) for module, name in modules if hasattr(module, name)]
        methods += [one for key, one in patcher.object_patches.items() if key.endswith(("forward", "forward_orig"))]
        self._replaced = [method for method in methods if is_foreign(method)]
        self.known = self._by_name(options, widgets)

        self._suspects: dict[str, str] = {}  # by the innermost type of wrapper that would show them
        self._reached: set[str] = set()  # the types that this pass came through
        self._ever_reached: set[str] = set()
        self._inside = ""  # the suspects within the network
        self._ran: set[int] = set()  # the blocks that have done work in this call of the network
        self._calls: list[int] = []  # how many ran, in each call of this pass
        self._extremes: dict[tuple[Branch, ...], tuple[int, int]] = {}  # the fewest and the most, for each pass

    def _by_name(self, options: ModelOptions, widgets: Sequence[Widget]) -> str | None:
        transformer = options["transformer_options"]
        names = [short_name(options.get("model_function_wrapper")), *transformer]
        names += [key for keyed in transformer.get("wrappers", {}).values() for key, listed in keyed.items() if listed]
        loaders = [one.owner for one in widgets if _THRESHOLD.fullmatch(one.name) and one.value > 0]
        for note, candidates in (
            (_cache_note, names),
            (_left_behind, [f"{_in_pack(method)} {short_name(method)}" for method in self._replaced]),
        ):
            if found := _KNOWN.search(" ".join(map(str, candidates))):
                return note(found[0])
        return _cache_note(f"in {loaders[0]}") if loaders else None

    @contextmanager
    def watching(self, options: ModelOptions, wrap: Wrap) -> Iterator[None]:
        transformer = options["transformer_options"]
        wrappers = {kind: transformer["wrappers"].get(kind, {}) for kind in AROUND_THE_NETWORK}
        found = {kind: [str(key) for key in keyed if key != COMPILE_KEY] for kind, keyed in wrappers.items()}
        if "model_function_wrapper" in options:
            found[WrappersMP.APPLY_MODEL].append(short_name(options["model_function_wrapper"]))
        self._suspects = {kind: " or ".join(names) for kind, names in found.items() if names}
        for kind in self._suspects:
            wrap(kind, partial(self._note_reached, kind))

        hooks = transformer.get("patches_replace", {}).get("dit", {}).values()
        names = {*map(short_name, [*self._replaced, *hooks]), *self._suspects.values()}
        if not names:  # a wrapper around the sampler may yet replace a forward
            around_the_sampler = transformer["wrappers"].get(WrappersMP.SAMPLER_SAMPLE, {})
            names = {str(key) for key, listed in around_the_sampler.items() if listed}
        self._inside = " or ".join(sorted(names))
        with ExitStack() as handles:
            if self._inside and COMPILE_KEY not in wrappers[WrappersMP.APPLY_MODEL]:  # hooks would break its graph
                wrap(WrappersMP.APPLY_MODEL, self._count_blocks)
                stock = [block for block in self._blocks if not is_foreign(block)]  # not an adapter's added ones
                for index, block in enumerate(stock or self._blocks):
                    for layer in block.modules():
                        if hasattr(layer, "in_features"):
                            handles.enter_context(layer.register_forward_hook(partial(self._note_ran, index)))
            yield

    def _note_reached(self, kind: str, executor: Executor, *args: Any, **kwargs: Any) -> Any:
        self._reached.add(kind)
        return executor(*args, **kwargs)

    def _note_ran(self, block: int, *_: Any) -> None:
        self._ran.add(block)

    def _count_blocks(self, executor: Executor, *args: Any, **kwargs: Any) -> Any:
        if network_of(executor.class_obj) is not self._network:  # a second model, or another device's copy
            return executor(*args, **kwargs)
        self._ran = set()
        prediction = executor(*args, **kwargs)
        self._calls.append(len(self._ran))
        return prediction

    def in_pass(self, computed: Sequence[Branch]) -> str | None:
        """After each guidance pass, with its branches if it was meant to be computed."""
        reached, calls, self._reached, self._calls = self._reached, self._calls, set(), []
        if not computed:
            return None
        if bypassed := self._ever_reached - reached:
            return _cache_note(self._suspects[min(bypassed, key=AROUND_THE_NETWORK.index)])
        self._ever_reached |= reached
        if calls:
            calls += self._extremes.get(tuple(computed), ())
            self._extremes[tuple(computed)] = min(calls), max(calls)
            if min(calls) < _MOST_BLOCKS * max(calls):
                return (_left_behind if self._replaced else _cache_note)(self._inside)
        return None
