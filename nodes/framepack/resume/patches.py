"""Keeps what a stock guidance patch remembers, such as APG's momentum, from outliving a section."""

import copy
from types import CellType, FunctionType
from typing import Any

from ...host.neighbours.objects import EMPTY_CELL, is_stock

_GUIDANCE_PATCHES = ("sampler_pre_cfg_function", "sampler_post_cfg_function")


def with_fresh_state(model_options: dict[str, Any]) -> dict[str, Any]:
    """Options whose patches are copies. The node's own never run, so each section and each run starts alike."""
    patches = {kind: list(map(_copied, model_options[kind])) for kind in _GUIDANCE_PATCHES if kind in model_options}
    return model_options | patches


def _copied(patch: Any) -> Any:
    if not (isinstance(patch, FunctionType) and is_stock(patch) and patch.__closure__):
        return patch
    cells = tuple(map(_copied_cell, patch.__closure__))
    fresh = FunctionType(patch.__code__, patch.__globals__, patch.__name__, patch.__defaults__, cells)
    fresh.__kwdefaults__ = patch.__kwdefaults__
    return fresh


def _copied_cell(cell: CellType) -> CellType:
    if cell == EMPTY_CELL:
        return CellType()
    held = cell.cell_contents
    return CellType(copy.copy(held) if isinstance(held, dict | list) else held)
