"""What a class of node takes and gives, and what that says of it. No pack is known by name."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import nodes as host
from comfy_api.latest import io

from ..host.neighbours.names import other_packs_caches
from ..reporting.prompt import PATCH_NODES

MODEL, GUIDER, ANY = "MODEL", "GUIDER", "*"
RESULTS = {"LATENT", "IMAGE", "VIDEO", "AUDIO", "SEGS"}
PIPE = re.compile(r"PIPE(?!LINE)|(TUPLE|CONTEXT|BUS|BUNDLE)$", re.I)
FOREIGN_MODEL = re.compile(r".MODEL$|PIPELINE$", re.I)  # of a pack that samples by itself

_STOCK_TYPES = {one.io_type for one in vars(io).values() if isinstance(getattr(one, "io_type", None), str)}
WITHOUT_MODEL = _STOCK_TYPES - {MODEL, GUIDER, ANY}

_WIDGETS = {"INT", "FLOAT", "STRING", "BOOLEAN", "COMBO"}
_SETTING = re.compile(r"(.*_)?steps|steps_.*|sampler(_name)?", re.I)
_MODEL_FILE = re.compile(r"ckpt|checkpoint|unet", re.I)
_CACHE = re.compile(other_packs_caches(".?") + "|(easy|lazy).?cache", re.I)


@dataclass(frozen=True)
class Kind:
    name: str
    installed: bool = False
    takes: dict[str, str] = field(default_factory=dict)  # the type of each input and widget
    optional: frozenset[str] = frozenset()
    gives: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    is_output: bool = False

    @functools.cached_property
    def is_ours(self) -> bool:
        return self.name.startswith(("OriCache", "ARCache"))

    @functools.cached_property
    def is_patch(self) -> bool:
        return self.name in PATCH_NODES

    @functools.cached_property
    def is_other_cache(self) -> bool:
        gives_one = any(MODEL in one or "CACHE" in one for one in self.gives)
        return gives_one and not self.is_ours and bool(_CACHE.search(self.name))

    @functools.cached_property
    def loads_model(self) -> bool:
        return MODEL in self.gives or any(map(_MODEL_FILE.search, self.takes))

    @functools.cached_property
    def model_sockets(self) -> frozenset[str]:
        return frozenset(name for name, taken in self.takes.items() if taken in (MODEL, GUIDER) or PIPE.search(taken))

    @functools.cached_property
    def object_sockets(self) -> frozenset[str]:
        """A sampler's required inputs of its own pack's types, in which a model may come."""
        own = {name for name, taken in self.takes.items() if taken not in _STOCK_TYPES}
        return frozenset(own - self.optional if self.may_sample else ())

    @functools.cached_property
    def has_settings(self) -> bool:
        """Steps or a solver of its own. A node that also gives them out only hands them on."""
        return any(map(_SETTING.fullmatch, self.takes)) and not any(map(_SETTING.fullmatch, self.output_names))

    @functools.cached_property
    def may_sample(self) -> bool:
        """Whether it samples, given a model."""
        if self.is_ours:
            return False
        takes = set(self.takes.values())
        pipes = set(filter(PIPE.search, takes))
        if not (RESULTS.intersection(self.gives) or self.is_output):
            return "sampler" in self.name.lower() and bool(pipes.intersection(self.gives))  # its result is in the pipe
        seeded = any("seed" in name for name in self.takes)
        if self.has_settings:  # a plot of a schedule has them too, but nothing to sample from
            return seeded or "LATENT" in self.gives or bool(takes - _WIDGETS - {MODEL, "SIGMAS"})
        if GUIDER in takes:
            return True
        if MODEL in self.gives:  # it loads, patches or unpacks one
            return False
        makes_latent = "LATENT" in self.gives and ("CONDITIONING" in takes or seeded)
        named = bool(re.search("sampler|detailer", self.name, re.I))
        return named or (MODEL in takes and (makes_latent or bool(pipes)))


def _type_name(declared: Any) -> str:
    """A plain string, as some packs' wildcards are strings that equal everything."""
    if not isinstance(declared, str):
        return io.Combo.io_type
    name = "".join(declared)
    return ANY if name in ("", io.MatchType.io_type) or "," in name else name


@functools.lru_cache(maxsize=4096)  # asking a loader for its inputs lists a folder
def _read(name: str, node: Any) -> Kind:
    try:
        declared = node.INPUT_TYPES()
        optional = dict(declared.get("optional") or {})
        inputs = dict(declared.get("required") or {}) | optional
        return Kind(
            name,
            installed=True,
            takes={key: _type_name(spec[0]) for key, spec in inputs.items()},
            optional=frozenset(optional),
            gives=tuple(map(_type_name, node.RETURN_TYPES)),
            output_names=tuple(map(str, getattr(node, "RETURN_NAMES", None) or ())),
            is_output=bool(getattr(node, "OUTPUT_NODE", False)),
        )
    except Exception:  # a node that is missing or broken must not hide the others
        return Kind(name, installed=node is not None)


def kind_of(name: str) -> Kind:
    return _read(name, host.NODE_CLASS_MAPPINGS.get(name))
